"""Boosted trees over the columns of several parties. All learn their shape and whose each split is, and no more."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.core.vertical.sealed import sources as owned
from fedweave.core.vertical.sealed.own import Own, mean_over_all_edges
from fedweave.core.vertical.sealed.part import SealedPart
from fedweave.core.vertical.sealed.sources import Hidden, Known, Source, all_sides
from fedweave.data.layout import Sizes
from fedweave.mpc import Masked, Shared, concatenate
from fedweave.mpc.base import inner
from fedweave.store.checkpoint import LoopState
from fedweave.store.snapshots import State
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import TrainingConfig
from fedweave.training.sealed.boosting import SealedBoosting
from fedweave.training.sealed.growth import Scale
from fedweave.training.sealed.means import SHARE_BITS
from fedweave.training.sealed.monotone import flags_of
from fedweave.training.sealed.objective import SealedObjective, fixed
from fedweave.training.sealed.open_trees import Paths
from fedweave.training.sealed.sample import Sample, Selector
from fedweave.training.sealed.shared_columns import CODE_BITS, limits_of, sample_bins, shared_labels, side_table
from fedweave.training.sealed.table import Labels, TableRows, drawn_groups, groups_of, sample_limits, table_scale
from fedweave.trees.bins import Bins
from fedweave.trees.growth import usual_leaf_rows

WHOSE = "whose each split is"
OWN_SPLITS = "the splits on its own columns"
_BINS = "the numbers of bins of nameless columns"
_FEW_COLUMNS = 20
"""Up to this many, the means of both ends of each column are taken too."""


@dataclass
class _Round:
    """One round's trees, with an entry for each node."""

    child: list[int]
    whose: list[int] = field(default_factory=list)
    """Like `choices`, for each split."""
    choices: list[tuple[int, int]] = field(default_factory=list)
    values: Shared | None = None


def _by_source(
    sources: Sequence[Source], columns: Shared, cuts: Sequence[np.ndarray], group: Sequence[int]
) -> Iterator[tuple[Masked, list[tuple[int, int]]]]:
    """For each source, the rows' sides under every cut of its columns in the group, and what each cut is to it."""
    start = 0
    for source in sources:
        own = [column for column in group if start <= column < start + source.width]
        highest = max((int(cuts[column].max()) for column in own), default=0)
        bits = CODE_BITS if isinstance(source, Hidden) else highest.bit_length()
        choices = [(column - start, int(cut)) for column in own for cut in cuts[column]]
        yield side_table(source.mpc, columns, cuts, own, bits), choices
        start += source.width


class _Rows(TableRows):
    """`columns` are the sample's, one source's after another's, with their `cuts` and the `flags` of their signs."""

    def __init__(
        self,
        config: TrainingConfig,
        sample: Sample,
        scale: Scale,
        labels: Labels,
        select: Selector,
        sources: Sequence[Source],
        columns: Shared,
        cuts: Sequence[np.ndarray],
        flags: Shared | None,
    ) -> None:
        mpc = sources[0].mpc
        objective = SealedObjective.of(config)
        margins = mpc.zeros(objective.outputs, columns.shape[1]) + fixed(objective.base)[:, None]
        super().__init__(mpc, sample, objective, scale, labels, margins, config.training.rounds, sample.blocks)
        self._config = config
        self._select = select
        self._sources = sources
        self._flags = flags
        self.rounds: list[_Round] = []
        groups = groups_of([len(one) for one in cuts])
        self._groups = [list(_by_source(sources, columns, cuts, group)) for group in groups]

    def snapshot(self) -> State:
        return {"margins": self.margins, "rounds": list(map(vars, self.rounds))}

    def restore(self, snapshot: State) -> None:
        self.margins = snapshot["margins"]
        self.rounds = [_Round(**one) for one in snapshot["rounds"]]

    def tables(self, number: int) -> Sequence[Masked]:
        drawn = [self._groups[one] for one in drawn_groups(len(self._groups), self._config.seed_for(number))]
        by_source = list(zip(*drawn, strict=True))
        self._choices = [choice for parts in by_source for _, choices in parts for choice in choices]
        self._starts = np.cumsum([1, *(sum(len(choices) for _, choices in parts) for parts in by_source)])[:-1]
        self.rounds.append(_Round([0] * len(self.margins)))
        return [table for parts in by_source for table, _ in parts]

    def flags(self) -> Shared | None:
        """A cut at 1 of an own column takes only the gaps away, and has no sign. A mean of real values can be 0."""
        if self._flags is None:
            return None
        columns, cuts = np.array(self._choices, int).reshape(-1, 2).T
        firsts = np.cumsum([0, *(source.width for source in self._sources)])
        sources = np.searchsorted(self._starts, 1 + np.arange(len(cuts)), "right") - 1
        is_mean = np.array([isinstance(source, Hidden) for source in self._sources])[sources]
        return self._flags[:, firsts[sources] + columns] * ((cuts > 1) | is_mean)

    def _opened(self, chosen: Shared) -> tuple[np.ndarray, np.ndarray]:
        """Each node's source or -1, and the choices that are this role's."""
        mpc = self.mpc
        reached = ~mpc.below(chosen, self._starts, len(self._choices).bit_length() + 2)
        whose = mpc.publish(mpc.numbers(reached).sum(0), WHOSE) - 1
        choices = np.zeros((2, len(whose)), int)
        for number in np.unique(whose[whose >= 0]).tolist():
            own = mpc.open(chosen[whose == number], [self._sources[number].owner], Kind.TOTALS, OWN_SPLITS)
            if own is not None:
                choices[:, whose == number] = np.transpose([self._choices[one - 1] for one in own])
        return whose, choices

    def sides(self, nodes: np.ndarray, chosen: Shared) -> list[Masked | None]:
        whose, choices = self._opened(chosen)
        is_split = whose >= 0
        if not is_split.any():
            return [None] * len(nodes)
        trees = self.rounds[-1]
        for node in nodes[is_split].tolist():
            trees.child[node] = len(trees.child)
            trees.child += [0, 0]
        trees.whose += whose[is_split].tolist()
        trees.choices += choices[:, is_split].T.tolist()
        bits = all_sides(self._sources, whose[is_split], choices[:, is_split], slice(0, self._sources[0].rows))
        (sides,) = self.mpc.mask(self._select(self.mpc.numbers(bits)))
        return [
            sides[place] if splits else None
            for splits, place in zip(is_split, (is_split.cumsum() - 1).tolist(), strict=True)
        ]

    def weigh(self, leaves: np.ndarray, values: Shared, reached: Shared) -> Shared:
        trees = self.rounds[-1]
        place = np.full(len(trees.child), len(leaves))
        place[leaves] = np.arange(len(leaves))
        trees.values = concatenate([values, self.mpc.zeros(1)])[place]
        return self.mpc.multiply(reached, values[:, None])


def _powers(ranks: np.ndarray, *, with_ends: bool) -> np.ndarray:
    """The mean of a high power of a rank stands in for an extreme."""
    if not with_ends:
        return ranks
    share = ranks / 2**CODE_BITS
    return np.vstack([ranks, *(np.rint(one**6 * (2**CODE_BITS - 64)).astype(np.int64) for one in (share, 1 - share))])


class SealedTrees(SealedPart):
    @property
    def _with_ends(self) -> bool:
        return sum(self.shape["widths"].values()) <= _FEW_COLUMNS

    def _hidden(self, own: Own | None, codes: np.ndarray | None) -> Iterator[Source]:
        mpc = self.mpc
        widths = self.shape["widths"]
        with_ends = self._with_ends
        mean = mean_over_all_edges(mpc, self.count, own)
        ranks = None if codes is None else _powers(owned.ranks(codes, Bins.from_arrays(self.kept)), with_ends=with_ends)
        for party, width in widths.items():
            near = mpc.share(party, (width * (1 + 2 * with_ends), self.count), ranks)
            if width:
                near = mpc.rescale(mean.of(near), SHARE_BITS, exact=True)
            if width and self.shape["layers"] > 1:
                near = concatenate([near, mpc.rescale(mean.of(near[:width]), SHARE_BITS, exact=True)])
            yield Hidden(mpc, party, near)

    def _sources(self, own: Own | None) -> list[Source]:
        codes = owned.own_codes(own.values(), Bins.from_arrays(self.kept)) if own else None
        known = [Known(self.mpc, party, width, self.count, codes) for party, width in self.shape["widths"].items()]
        return [*known, *(self._hidden(own, codes) if self.on_graph else ())]

    def _shared_signs(self, sources: Sequence[Source]) -> Shared:
        """Each owner shares those of its columns. A node is its neighbours' neighbour, so means have signs too."""
        own = np.zeros(0, int)
        if self.own:
            own = self.own.signs(self.job.model.monotone)[owned.written_columns(Bins.from_arrays(self.kept))]
        of_means = np.concatenate([own, own, -own] if self._with_ends else [own])
        of_means = np.append(of_means, own) if self.shape["layers"] > 1 else of_means
        flags = (
            self.mpc.share(one.owner, (2, one.width), flags_of(of_means if isinstance(one, Hidden) else own))
            for one in sources
        )
        return concatenate(list(flags), 1)

    def _own_cuts(self, most: int, least: int) -> dict[str, list[np.ndarray]]:
        """By party, for each of its columns: the codes below which a split can send rows left."""
        ranges = None
        if self.own:
            values = self.own.values()
            bins = owned.own_bins(values, most, least)
            self.kept |= bins.arrays()
            has_gaps = np.count_nonzero(owned.own_codes(values, bins) == 0, axis=1) >= least
            ranges = np.column_stack([2 - has_gaps, owned.highest_codes(bins) + 1]).ravel().tolist()
        told = self.mpc.announce(_BINS, ranges)
        return {party: [np.arange(*ends) for ends in np.reshape(one, (-1, 2))] for party, one in told.items()}

    def fit(self, config: TrainingConfig, sizes: Sizes) -> LoopState:
        mpc = self.mpc
        least = config.privacy.min_count
        leaf_rows = config.model.leaf_rows or usual_leaf_rows(sizes.train)
        config = replace(config, job=config.job.changed({"model.leaf_rows": leaf_rows}))
        most = config.model.bins
        assert most is not None
        self.progress("sharing the columns", 0, 1)
        by_party = self._own_cuts(most, least)
        self.shape |= {"widths": {party: len(one) for party, one in by_party.items()}, "layers": config.model.layers}
        cuts = [one for columns in by_party.values() for one in columns]
        sources = self._sources(self.own)
        hidden_bins = [max(2, most // 2)] * (sum(source.width for source in sources) - len(cuts))
        most_train, most_val = sample_limits(sum(map(len, cuts)) + sum(hidden_bins))
        if "tree_rows" in config.model.model_fields_set:
            most_train = min(most_train, config.model.tree_rows)
        sample = Sample.of({self.holder: sizes}, most_train, most_val, least)
        select, y, weights = self.draw(sample)
        pieces = [select(one.shared(block)) for one in sources for block in mpc.blocks(one.width, self.count, 2**21)]
        columns = concatenate([mpc.zeros(0, sample.train_rows + sample.val_rows), *pieces])
        cuts += sample_bins(mpc, columns[len(cuts) :], sample, hidden_bins, least).cuts
        labels = shared_labels(mpc, config, sample, y, weights)
        scale = table_scale(sample, SealedObjective.of(config), limits_of(config), least)
        flags = self._shared_signs(sources) if config.model.monotone else None
        rows = _Rows(config, sample, scale, labels, select, sources, columns, cuts, flags)
        return self._boost(config, rows, scale, has_validation=sample.val_rows > 0)

    def _boost(self, config: TrainingConfig, rows: _Rows, scale: Scale, *, has_validation: bool) -> LoopState:
        saved = self.saved_shares()
        state, snapshot = saved.restored() or (LoopState({}, list(self.mpc.parties)), None)
        if snapshot:
            rows.restore(snapshot)
        boosting = SealedBoosting(self.mpc, config, rows, scale, Callbacks(self.progress), dict)
        after_the_best = boosting.run(
            state, has_validation=has_validation, save=partial(saved.save, state=rows.snapshot)
        )
        self._keep(rows.rounds[: len(rows.rounds) - after_the_best])
        return state

    def _keep(self, rounds: Sequence[_Round]) -> None:
        self.shape |= {"children": [one.child for one in rounds], "whose": [n for one in rounds for n in one.whose]}
        self.kept["choices"] = np.array([choice for one in rounds for choice in one.choices], int).reshape(-1, 2).T
        self.keep_share("leaves", concatenate([self.mpc.zeros(0), *(one.values for one in rounds if one.values)]))

    def margins(self, own: Own | None) -> Shared:
        mpc = self.mpc
        outputs = len(self.shape["base"])
        children = [np.array(one) for one in self.shape["children"]]
        paths = Paths.of(children, outputs)
        if not len(paths.leaves):
            return mpc.zeros(outputs, self.count)
        sources = self._sources(own)
        whose = np.array(self.shape["whose"])
        choices = self.kept.get("choices", np.zeros((2, len(whose)), int))
        leaves = self.kept_share("leaves", sum(map(len, children)))[paths.leaves]
        (values,) = mpc.mask(leaves[None] * (paths.outputs == np.arange(outputs)[:, None]))
        pieces = []
        for block in mpc.blocks(self.count, len(paths.leaves), 2**21):
            (reached,) = mpc.mask(paths.reached(mpc, all_sides(sources, whose, choices, block)))
            pieces.append(mpc.product(values, reached.moved(0, 1), inner))
        return concatenate(pieces, 1)

    def explanation(self) -> Mapping[str, list[dict[str, Any]]]:
        """A split on the mean of a column counts for that column."""
        assert self.own
        written = owned.written_columns(Bins.from_arrays(self.kept))
        parties = list(self.shape["widths"])
        is_own = np.array(self.shape["whose"], int) % len(parties) == parties.index(self.link.name)
        columns = written[self.kept["choices"][0, is_own] % max(len(written), 1)]
        counts = np.bincount(columns, minlength=len(self.own.names)).tolist()
        return {"splits": [{"column": name, "splits": n} for name, n in zip(self.own.names, counts, strict=True)]}
