"""SecureBoost (Cheng et al., 2019), with the packing and subtraction of SecureBoost+ (Chen et al., 2021).

The holder encrypts each row's gradient and curvature, the others sum them by node and bin, and the holder chooses the
splits. It keeps the trees' shape and leaves; each split's owner keeps its column and threshold. All sums are of whole
numbers, so the trees are those of the pooled columns.

Splits are chosen on a sample of the rows and, under label DP, on randomised labels. Leaves never leave the holder, so
they are fitted to all its true labels.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from fedweave.comm import ciphers
from fedweave.comm.disclosure import Kind
from fedweave.core.vertical.members import Outputs
from fedweave.core.vertical.session import ROWS, Labels, Session
from fedweave.crypto import paillier
from fedweave.data.masses import MOST_REPEATS
from fedweave.errors import RefusalError
from fedweave.features.boosting.branches import (
    BYTES_AT_ONCE,
    MASK_BYTES,
    Follower,
    Nodes,
    Owner,
    Pairs,
    Remote,
    Side,
    descend,
    going_left,
    unpacked,
)
from fedweave.store.checkpoint import LoopState
from fedweave.store.result import Curve
from fedweave.store.snapshots import State
from fedweave.training.boosting import objective_of, targets_of
from fedweave.training.config import TrainingConfig
from fedweave.training.loop import Algorithm, EarlyStopping, Validation, curve, run_rounds
from fedweave.training.trainer import watched
from fedweave.training.validation import validate_scores
from fedweave.trees.bins import Bins
from fedweave.trees.growth import (
    HistogramSource,
    Limits,
    Objective,
    TreeBatch,
    grow_trees,
    newton_step,
    usual_leaf_rows,
    weighed,
)
from fedweave.trees.monotone import bounded


def _pairs(session: Session, rows: int) -> Pairs:
    """With room for the most rows that sample weights can stand for."""
    return Pairs(rows * MOST_REPEATS if session.is_weighted else rows)


class _Columns:
    """Several parties' columns as those of one table, with all numbers first. Of the bins only the counts are known."""

    def __init__(self, sides: Mapping[int, Side]) -> None:
        shapes = {owner: side.shape() for owner, side in sides.items()}
        columns = sorted(
            (column >= numbers, owner, column, width)
            for owner, (widths, numbers) in shapes.items()
            for column, width in enumerate(widths.tolist())
        )
        is_category, self.owner, self.column, widths = np.array(columns).T
        self.bins = Bins(
            [np.zeros(n - 2) for n in widths[is_category == 0]], [np.zeros(n - 1) for n in widths[is_category == 1]]
        )
        self.signs = np.array([sides[owner].signs[column] for _, owner, column, _ in columns])
        self.sides = sides
        self._cell_owner = np.repeat(self.owner, widths)

    def histograms(self, trees: np.ndarray, sets: np.ndarray) -> np.ndarray:
        answers = {owner: side.histograms(trees, sets) for owner, side in self.sides.items()}
        found = np.zeros((len(trees), 3, self.bins.size), np.int64)
        for owner, answer in answers.items():
            found[:, :, self._cell_owner == owner] = answer()
        return found


class _Margins:
    """Of all common rows, as fitted to one set of labels."""

    def __init__(self, config: TrainingConfig, objective: Objective, y: np.ndarray, train: np.ndarray) -> None:
        self._objective = objective
        self._targets = targets_of(config, y)
        self._train = train
        self._weights = config.task.apart(y)[1]
        weights = np.ones(len(train)) if self._weights is None else self._weights[train]
        classes = config.schema.labels.classes
        labels = self._targets[: config.task.label_count, train]
        if classes:
            counts = np.array([(labels == number) @ weights for number in range(len(classes[0]))]).T
            self.base = objective.base(len(labels), counts)
        else:
            self.base = np.nansum(labels * weights, axis=1) / weights.sum()
        self.margins = np.repeat(self.base[:, None], len(y), axis=1)

    def terms(self, rows: np.ndarray) -> np.ndarray:
        terms = self._objective.terms(self.margins[:, rows], self._targets[:, rows])
        return terms if self._weights is None else weighed(terms, self._weights[rows], as_repeats=False)

    def fit_leaves(self, nodes: Nodes, signs: np.ndarray, leaves: Mapping[int, np.ndarray], limits: Limits) -> None:
        """`signs` are those of the nodes' splits."""
        terms = self.terms(self._train)
        count = self.margins.shape[1]
        sums = np.zeros((3, len(nodes.child)))
        for leaf, bits in leaves.items():
            sums[:, leaf] = terms[:, nodes.output[leaf], unpacked(bits, count)[self._train]].sum(axis=1)
        for node in np.flatnonzero(nodes.child)[::-1]:
            sums[:, node] = sums[:, nodes.child[node] : nodes.child[node] + 2].sum(axis=1)
        values = bounded(-limits.rate * newton_step(sums, limits.l2), nodes.child, signs)
        nodes.value = np.where(nodes.child, 0, values)
        nodes.rows = sums[2]
        for leaf, bits in leaves.items():
            self.margins[nodes.output[leaf], unpacked(bits, count)] += values[leaf]


class PaillierHistograms(HistogramSource):
    """Each party sums the holder's encrypted terms over its own columns, and is told the splits of those.

    Attributes:
        nodes: of the round's trees, with the owner of each split.
        split_signs: of the column that each of those splits.
        reached: by leaf, the set of its training and validation rows.
        told: the arguments of each `tell` so far.
    """

    def __init__(self, session: Session, sides: Sequence[Side], labels: Labels, margins: _Margins) -> None:
        self._session = session
        self._sides = sides
        self._labels = labels
        self._margins = margins
        self._pairs = _pairs(session, len(labels.train))
        self._splits = np.zeros(len(sides), np.int64)
        self.told: list[tuple[int, np.ndarray, np.ndarray]] = []
        if session.others:
            self._key = ciphers.publish_key(session.link, session.others, session.job.privacy.key_bits)
        for side in sides:
            if isinstance(side, Remote):
                side.start(self._key, self._pairs)

    def _drawn(self, number: int) -> np.ndarray:
        train = self._labels.train
        most = self._session.job.model.tree_rows
        if len(train) <= most:
            return train
        return np.sort(np.random.default_rng(self._session.config.seed_for(number)).choice(train, most, replace=False))

    def start(self, number: int) -> Bins:
        session = self._session
        self._sample = self._drawn(number)
        self._terms = self._margins.terms(self._sample)
        sides = dict(enumerate(self._sides))
        if number < session.job.model.own_trees:
            own = session.owners.index(session.holder)
            sides = {own: sides[own]}
        if any(isinstance(side, Remote) for side in sides.values()):
            ciphertexts = paillier.encrypt_all(self._key, self._pairs.join(self._terms), session.cores)
        for side in sides.values():
            if isinstance(side, Remote):
                side.begin(self._sample, ciphertexts)
            else:
                side.begin(self._sample, self._terms)
        self._columns = _Columns(sides)
        outputs = len(self._margins.base)
        rows = np.isin(np.arange(session.count), np.concatenate([self._labels.train, self._labels.val]))
        self.nodes = Nodes.of_leaves(np.arange(outputs))
        self.reached = dict.fromkeys(range(outputs), np.packbits(rows))
        return self._columns.bins

    def signs(self) -> np.ndarray | None:
        return self._columns.signs if self._session.job.model.monotone else None

    def histograms(self, nodes: np.ndarray) -> np.ndarray:
        sets = np.stack([self.reached[node] for node in nodes.tolist()])
        members = unpacked(sets, self._session.count)[:, self._sample]
        trees = self.nodes.output[nodes]
        return self._columns.histograms(trees, np.packbits(members & (self._terms[2, trees] > 0), axis=1))

    def tell(self, owner: int, columns: np.ndarray, left: np.ndarray) -> None:
        """Give a party its new splits."""
        self._splits[owner] += len(columns)
        self._sides[owner].add(columns, left)
        self.told.append((owner, columns, left))

    def apply_splits(self, trees: TreeBatch, next_nodes: np.ndarray) -> None:
        columns = self._columns
        new = np.flatnonzero(trees.child[: len(self.nodes.child)] != self.nodes.child)
        nodes = self.nodes + Nodes.of_leaves(np.repeat(self.nodes.output[new], 2))
        nodes.child[new] = trees.child[new]
        nodes.owner[new] = columns.owner[trees.column[new]]
        for owner in np.unique(nodes.owner[new]).tolist():
            own = new[nodes.owner[new] == owner]
            nodes.split[own] = self._splits[owner] + np.arange(len(own))
            left = np.pad(trees.left[own], ((0, 0), (0, MASK_BYTES - trees.left.shape[1])))
            self.tell(owner, columns.column[trees.column[own]], left)
        self.nodes = nodes
        self.split_signs = columns.signs[trees.column]
        descend(self._sides, nodes, self.reached)


class _SecureBoost(Algorithm):
    """The holder's side. `rounds` gets each round's trees."""

    def __init__(self, session: Session, sides: Sequence[Side], labels: Labels) -> None:
        self._session = session
        self._labels = labels
        config = session.config
        model = session.job.model
        assert model.l2 is not None and config.training.learning_rate
        # Only the holder knows how many rows train, so these defaults are resolved here.
        depth = model.depth or (3 if len(labels.train) < 2000 else 4)
        leaf_rows = model.leaf_rows or usual_leaf_rows(len(labels.train))
        self._limits = Limits(depth=depth, leaf_rows=leaf_rows, l2=model.l2, rate=config.training.learning_rate)
        objective = objective_of(config)
        self.true = _Margins(config, objective, labels.y, labels.train)
        self._randomised = self.true
        if labels.randomised is not labels.y:  # Class weights come from the true labels.
            unweighted = Objective(objective.loss, np.ones_like(objective.class_weights))
            self._randomised = _Margins(config, unweighted, labels.randomised, labels.train)
        self._source = PaillierHistograms(session, sides, labels, self._randomised)
        self.rounds = list[Nodes]()

    def snapshot(self) -> State:
        margins = [self.true.margins, self._randomised.margins]
        return {"rounds": list(map(vars, self.rounds)), "margins": margins, "told": self._source.told}

    def restore(self, snapshot: State) -> None:
        """The others have saved nothing: they are told their splits again."""
        self.rounds = [Nodes(**one) for one in snapshot["rounds"]]
        self.true.margins, self._randomised.margins = snapshot["margins"]
        for told in snapshot["told"]:
            self._source.tell(*told)

    def note_progress(self, title: str, done: int, total: int) -> None:
        """It takes a message, which is sent only if trees are then grown."""
        self._progress = (title, done, total)

    def _measured(self, rows: np.ndarray) -> Validation:
        config = self._session.config
        task = config.margin_task
        outputs = config.outputs_of(self.true.margins[:, rows])
        y = self._labels.y[rows]
        return validate_scores(task, task.scores_of(outputs), y, task.loss_of(outputs, y))

    def validate(self, number: int) -> Validation | None:
        return self._measured(self._labels.val) if len(self._labels.val) else None

    def advance(self, number: int, *, best: bool, stop: bool) -> float:
        train_loss = self._measured(self._labels.train).loss
        if not stop:
            self._session.report(*self._progress)
            source = self._source
            with watched(self._session.holder, number + 1):
                grow_trees(source, number, len(self.true.base), self._limits)
                # The true labels come last, so the leaves keep their values.
                for margins in dict.fromkeys([self._randomised, self.true]):
                    margins.fit_leaves(source.nodes, source.split_signs, source.reached, self._limits)
            self.rounds.append(source.nodes)
        return train_loss


def _saved_rounds(session: Session, boosting: _SecureBoost, stopping: EarlyStopping) -> LoopState:
    holder = session.holder
    every = session.job.training.checkpoint_every
    saved = session.config.resumption.loop(holder, f"model of {holder}", [holder], every, stopping.max_rounds)
    snapshot = saved.restored()
    if snapshot:
        boosting.restore(snapshot)

    def save(state: LoopState) -> None:
        saved.save_if_due(state.round, lambda: {"loop": state, **boosting.snapshot()})

    state = snapshot["loop"] if snapshot else None
    return run_rounds(boosting, stopping, boosting.note_progress, "growing trees", state, save)


class SharedTrees:
    """Every member makes the same calls. In each, one that is not the holder just answers it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._own = dict[str, Owner]()
        self._nodes = Nodes.of_leaves(np.zeros(0, np.int64))
        self._base = np.zeros(0)
        self._remote = {name: Remote(session, name) for name in session.others if session.leads}

    @property
    def _sides(self) -> list[Side]:
        return [self._own.get(name) or self._remote[name] for name in self._session.owners]

    def _end(self) -> None:
        for remote in self._remote.values():
            remote.order("end", Kind.SEALED)

    def _follower(self) -> Follower:
        return Follower(self._session, self._own[self._session.link.name])

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._own = {one.party: Owner.from_arrays(arrays, one) for one in self._session.holdings}
        self._nodes = Nodes(*(arrays[one.name] for one in fields(Nodes)))
        self._base = arrays["base"]

    def arrays(self) -> dict[str, np.ndarray]:
        own = self._own.get(self._session.link.name)
        return vars(self._nodes) | {"base": self._base} | (own.arrays() if own else {})

    def _lead(self, labels: Labels) -> Curve:
        session = self._session
        own_trees = session.job.model.own_trees
        if own_trees and session.holder not in self._own:
            raise RefusalError(f"model.own_trees: {session.holder} has no column of its own; remove the key")
        boosting = _SecureBoost(session, self._sides, labels)
        stopping = EarlyStopping.of(session.config, has_validation=len(labels.val) > 0, warm_up=own_trees)
        state = _saved_rounds(session, boosting, stopping)
        self._nodes = sum(boosting.rounds[: state.best_round], self._nodes)
        self._base = boosting.true.base
        for owner, side in enumerate(self._sides):
            side.keep(int(np.sum((self._nodes.child > 0) & (self._nodes.owner == owner))))
        self._end()
        return curve(state)

    def train(self, labels: Labels | None) -> Curve | None:
        session = self._session
        train = session.announce(Kind.OVERLAP, ROWS, labels.train if labels else None)
        self._own = {one.party: Owner.fit(session, one, train) for one in session.holdings}
        if labels:
            return self._lead(labels)
        follower = self._follower()
        follower.start(_pairs(session, len(train)))
        follower.follow()
        return None

    def _leaves(self) -> Iterator[tuple[int, np.ndarray]]:
        """With the common rows that end in each. As many trees are asked about at once as memory allows."""
        everyone = np.packbits(np.ones(self._session.count, bool))
        roots = self._nodes.roots
        step = max(1, 4 * BYTES_AT_ONCE * len(roots) // max(1, len(everyone) * len(self._nodes.child)))
        for start in range(0, len(roots), step):
            reached = dict.fromkeys(roots[start : start + step].tolist(), everyone)
            while descend(self._sides, self._nodes, reached):
                pass
            yield from sorted(reached.items())

    def outputs(self) -> np.ndarray | None:
        """For all common rows, at the holder."""
        session = self._session
        nodes = self._nodes
        if not session.leads:
            self._follower().follow()
            return None
        margins = np.repeat(self._base[:, None], session.count, axis=1)
        for leaf, rows in self._leaves():
            margins[nodes.output[leaf], unpacked(rows, session.count)] += nodes.value[leaf]
        self._end()
        return session.config.outputs_of(margins)

    def without_some(self, labels: Labels | None) -> Outputs | None:
        """At a split of an absent party a row goes both ways, as the training rows did (Lundberg et al., 2020).

        For that the holder asks about every validation row at every split.
        """
        session = self._session
        nodes = self._nodes
        if not labels:
            self._follower().follow()
            return None
        inner = np.flatnonzero(nodes.child)
        asked = np.packbits(np.isin(np.arange(session.count), labels.val))
        answers = going_left(self._sides, nodes, inner, np.tile(asked, (len(inner), 1)))
        left = {
            node: unpacked(bits, session.count)[labels.val] for node, bits in zip(inner.tolist(), answers, strict=True)
        }
        self._end()

        def expected(node: int, present: Sequence[str]) -> Any:
            child = nodes.child[node]
            if not child:
                return nodes.value[node]
            share = left[node] if session.owners[nodes.owner[node]] in present else nodes.rows[child] / nodes.rows[node]
            return share * expected(child, present) + (1 - share) * expected(child + 1, present)

        def outputs(present: Sequence[str]) -> np.ndarray:
            margins = np.repeat(self._base[:, None], len(labels.val), axis=1)
            for root in nodes.roots:
                margins[nodes.output[root]] += expected(root, present)
            return session.config.outputs_of(margins)

        return outputs

    def explanation(self) -> dict[str, list[dict[str, Any]]]:
        """What this party keeps for people to read, as the rows of a table by its name."""
        rows = []
        for holding in self._session.holdings:
            features = holding.features
            owner = self._own[holding.party]
            counts = np.bincount(owner.column, minlength=len(owner.bins.widths)).tolist()
            names = (*features.numbers, *features.sparse, *features.categories)
            rows += [{"column": name, "splits": count} for name, count in zip(names, counts, strict=True)]
        return {"splits": rows}
