"""The part of each of the holder's columns in the margin of trees on shares."""

from collections.abc import Sequence

import numpy as np

from fedweave.core.vertical.sealed.reasons import Asked, ReasonedPart
from fedweave.core.vertical.sealed.sources import Hidden, all_sides, written_columns
from fedweave.features.boosting.on_shares import SealedTrees
from fedweave.mpc import Shared, concatenate
from fedweave.mpc.base import inner
from fedweave.mpc.functions import FRACTION
from fedweave.training.sealed.open_trees import Paths
from fedweave.training.sealed.reasons import Picked, split_matrices, times
from fedweave.trees.bins import Bins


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
