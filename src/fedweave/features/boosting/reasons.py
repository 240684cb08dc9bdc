"""The part of each of the holder's columns in the margin of a vertical job's trees."""

from collections.abc import Iterator, Sequence

import numpy as np

from fedweave.core.alerts import alert_column
from fedweave.core.attribution.base import OTHER_PARTIES
from fedweave.core.vertical.parts import Additive
from fedweave.core.vertical.sealed.reasons import Asked, ReasonedPart
from fedweave.core.vertical.sealed.sources import Hidden, all_sides, written_columns
from fedweave.features.boosting.branches import Nodes, unpacked
from fedweave.features.boosting.on_shares import SealedTrees
from fedweave.features.boosting.secureboost import SharedTrees
from fedweave.mpc import Shared, concatenate
from fedweave.mpc.base import inner
from fedweave.mpc.functions import FRACTION
from fedweave.training.sealed.open_trees import Paths
from fedweave.training.sealed.reasons import Picked, split_matrices, times
from fedweave.trees.bins import Bins

_EMPTY = 1e-9


class ReasonedTrees(ReasonedPart, SealedTrees):
    def input_names(self) -> Sequence[str]:
        assert self.own
        names = self.own.names
        return [names[column] for column in written_columns(Bins.from_arrays(self.kept))]

    def _picked_sources(self, picked: Picked, asked: Asked | None) -> list[Hidden]:
        """No owner knows which rows these are, so it can no longer compare its columns in the clear."""
        mpc = self.mpc
        select = picked.selector(mpc, {self.holder: self.count}, asked.places if asked else None)
        sources = []
        for source in self._sources(self.own):
            pieces = [select(source.shared(block)) for block in mpc.blocks(source.width, self.count, 2**21)]
            sources.append(Hidden(mpc, source.owner, concatenate([mpc.zeros(0, picked.count), *pieces])))
        return sources

    def parts(self, picked: Picked, asked: Asked | None) -> tuple[Shared, int]:
        mpc = self.mpc
        children = [np.array(one) for one in self.shape["children"]]
        paths = Paths.of(children, 1)
        if not len(paths.leaves):
            return mpc.zeros(0, picked.count), FRACTION
        sources = self._picked_sources(picked, asked)
        whose = np.array(self.shape["whose"])
        choices = self.kept.get("choices", np.zeros((2, len(whose)), int))
        is_own = whose == list(self.shape["widths"]).index(self.holder)
        by_name = self.by_name(np.where(is_own, choices[0], -1), len(whose), asked)
        sides, halves = split_matrices(paths)
        gaps = times(halves, self.kept_share("leaves", sum(map(len, children)))[paths.leaves])
        (weights,) = mpc.mask(mpc.multiply(by_name, gaps[None]))
        pieces = []
        for block in mpc.blocks(picked.count, len(paths.leaves), 2**21):
            (taken,) = mpc.mask(times(sides, paths.reached(mpc, all_sides(sources, whose, choices, block))))
            pieces.append(mpc.product(weights, taken.moved(0, 1), inner))
        return concatenate(pieces, 1), FRACTION + len(paths.steps)


def _means(nodes: Nodes) -> np.ndarray:
    """For each node, the mean leaf of the training rows that reach it."""
    means = nodes.value.copy()
    for node in np.flatnonzero(nodes.child)[::-1]:
        sides = slice(nodes.child[node], nodes.child[node] + 2)
        means[node] = np.average(means[sides], weights=np.maximum(nodes.rows[sides], _EMPTY))
    return means


class AdditiveTrees(SharedTrees, Additive):
    """Under Paillier the holder learns each row's leaves. Each split on the way counts by how it moves the mean."""

    def _split_names(self) -> dict[int, str]:
        names = dict.fromkeys(np.flatnonzero(self._nodes.child).tolist(), OTHER_PARTIES)
        for holding in self._session.holdings:
            features = holding.features
            own = (*features.numbers, *features.sparse, *features.categories)
            columns = self._own[holding.party].column
            number = self._session.owners.index(holding.party)
            names |= {
                node: own[columns[self._nodes.split[node]]] for node in names if self._nodes.owner[node] == number
            }
        return names

    def _leaves(self) -> Iterator[tuple[int, np.ndarray]]:
        if alert_column(self._session.config) is None:
            yield from super()._leaves()
            return
        names = self._split_names()
        means = _means(self._nodes)
        parents = {self._nodes.child[node] + side: node for node in names for side in range(2)}
        self._parts = {name: np.zeros(self._session.count) for name in names.values()}
        for leaf, rows in super()._leaves():
            reach = np.flatnonzero(unpacked(rows, self._session.count))
            node = leaf
            while node in parents:
                self._parts[names[parents[node]]][reach] += means[node] - means[parents[node]]
                node = parents[node]
            yield leaf, rows

    def margin_parts(self, places: np.ndarray) -> tuple[Sequence[str], np.ndarray]:
        parts = np.array([one[places] for one in self._parts.values()])
        return list(self._parts), parts.reshape(len(self._parts), len(places)).T
