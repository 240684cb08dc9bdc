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
import torch
from torch import Tensor

from fedweave.comm import ciphers
from fedweave.comm.disclosure import Kind
from fedweave.core.margins import as_outputs
from fedweave.core.vertical.contributions import Outputs
from fedweave.core.vertical.session import ROWS, Labels, Session
from fedweave.crypto import paillier
from fedweave.errors import RefusalError
from fedweave.features.boosting.branches import MASK_BYTES, Follower, Owner, Pairs, Remote, unpacked
from fedweave.features.boosting.descent import BYTES_AT_ONCE, Nodes, Side, descend, going_left
from fedweave.features.boosting.horizontal import objective_of
from fedweave.store.checkpoint import LoopState
from fedweave.store.result import Curve
from fedweave.training.stages import curve
from fedweave.training.validation import is_best
from fedweave.training.worker import watched
from fedweave.trees.bins import Bins
from fedweave.trees.gradients import Objective
from fedweave.trees.growth import Growth, Limits, newton_step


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
        self.sides = sides
        self._cell_owner = np.repeat(self.owner, widths)

    def histograms(self, trees: np.ndarray, sets: np.ndarray) -> np.ndarray:
        answers = {owner: side.histograms(trees, sets) for owner, side in self.sides.items()}
        found = np.zeros((len(trees), 3, self.bins.size), np.int64)
        for owner, answer in answers.items():
            found[:, :, self._cell_owner == owner] = answer()
        return found


class _Course:
    """Margins of all common rows, as fitted to one set of labels."""

    def __init__(self, objective: Objective, targets: np.ndarray, base: np.ndarray, train: np.ndarray) -> None:
        self._objective = objective
        self._targets = targets
        self._train = train
        self.base = base
        self.margins = np.repeat(base[:, None], targets.shape[1], axis=1)

    def terms(self, rows: np.ndarray) -> np.ndarray:
        return self._objective.terms(self.margins[:, rows], self._targets[:, rows])

    def fit_leaves(self, nodes: Nodes, leaves: Mapping[int, np.ndarray], limits: Limits) -> None:
        terms = self.terms(self._train)
        for leaf, bits in leaves.items():
            rows = unpacked(bits, self.margins.shape[1])
            output = nodes.output[leaf]
            sums = terms[:, output, rows[self._train]].sum(axis=1)
            nodes.value[leaf] = -limits.rate * newton_step(sums, limits.l2)
            nodes.rows[leaf] = sums[2]
            self.margins[output, rows] += nodes.value[leaf]
        for node in np.flatnonzero(nodes.child)[::-1]:
            nodes.rows[node] = nodes.rows[nodes.child[node] : nodes.child[node] + 2].sum()


class _Grower:
    def __init__(self, session: Session, sides: Sequence[Side], labels: Labels) -> None:
        self._session = session
        self._sides = sides
        self._labels = labels
        self._pairs = Pairs(len(labels.train))
        config = session.config
        model = session.job.model
        assert model.l2 is not None and config.training.learning_rate
        # Only the holder knows how many rows train, so these defaults are settled here.
        depth = model.depth or (3 if len(labels.train) < 2000 else 4)
        leaf_rows = model.leaf_rows or min(20, max(5, len(labels.train) // 20))
        self._limits = Limits(depth=depth, leaf_rows=leaf_rows, l2=model.l2, rate=config.training.learning_rate)
        self._splits = np.zeros(len(sides), np.int64)
        self.true = self._told = self._course(objective_of(config), labels.y)
        if labels.told is not labels.y:  # Class weights come from the true labels.
            weights = np.ones_like(objective_of(config).class_weights)
            self._told = self._course(Objective(objective_of(config).loss, weights), labels.told)
        if session.others:
            self._key = ciphers.publish_key(session.link, session.others, session.job.privacy.key_bits)
        for side in (side for side in sides if isinstance(side, Remote)):
            side.start(self._key, self._pairs)

    def _course(self, objective: Objective, y: np.ndarray) -> _Course:
        schema = self._session.config.schema.labels
        train = self._labels.train
        if schema.classes:
            counts = np.array([(y[train] == number).sum(axis=0) for number in range(len(schema.classes[0]))]).T
            return _Course(objective, y.T, objective.base(y.shape[1], counts), train)
        assert schema.scalings
        y = (y - [one.mean for one in schema.scalings]) / [one.deviation or 1.0 for one in schema.scalings]
        return _Course(objective, y.T, np.nansum(y[train], axis=0) / len(train), train)

    def _begin(self, number: int, sample: np.ndarray, terms: np.ndarray) -> _Columns:
        session = self._session
        sides = dict(enumerate(self._sides))
        if number < session.job.model.own_trees:
            sides = {session.owners.index(session.holder): sides[session.owners.index(session.holder)]}
        if any(isinstance(side, Remote) for side in sides.values()):
            ciphertexts = paillier.encrypt_all(self._key, self._pairs.join(terms), session.cores)
        for side in sides.values():
            if isinstance(side, Remote):
                side.begin(sample, ciphertexts)
            else:
                side.begin(sample, terms)
        return _Columns(sides)

    def _with_splits(self, nodes: Nodes, growth: Growth, columns: _Columns) -> Nodes:
        """Tells each new split to its owner."""
        batch = growth.batch
        new = np.flatnonzero(batch.child[: len(nodes.child)] != nodes.child)
        nodes += Nodes.of_leaves(np.repeat(nodes.output[new], 2))
        nodes.child[new] = batch.child[new]
        nodes.owner[new] = columns.owner[batch.column[new]]
        for owner in np.unique(nodes.owner[new]).tolist():
            own = new[nodes.owner[new] == owner]
            nodes.split[own] = self._splits[owner] + np.arange(len(own))
            self._splits[owner] += len(own)
            left = np.pad(batch.left[own], ((0, 0), (0, MASK_BYTES - batch.left.shape[1])))
            self._sides[owner].add(columns.column[batch.column[own]], left)
        return nodes

    def grow(self, number: int) -> Nodes:
        """One tree for each output."""
        session = self._session
        labels = self._labels
        sample = self._labels.train
        most = session.job.model.tree_rows
        if most < len(sample):
            sample = np.sort(np.random.default_rng(session.config.seed_for(number)).choice(sample, most, replace=False))
        terms = self._told.terms(sample)
        columns = self._begin(number, sample, terms)
        nodes = Nodes.of_leaves(np.arange(terms.shape[1]))
        growth = Growth(columns.bins, self._limits, terms.shape[1])
        rows = np.packbits(np.isin(np.arange(session.count), np.concatenate([labels.train, labels.val])))
        reached = dict.fromkeys(range(terms.shape[1]), rows)
        while len(wanted := growth.wanted):
            members = unpacked(np.stack([reached[node] for node in wanted.tolist()]), session.count)[:, sample]
            trees = nodes.output[wanted]
            growth.grow(columns.histograms(trees, np.packbits(members & (terms[2, trees] > 0), axis=1)))
            nodes = self._with_splits(nodes, growth, columns)
            descend(self._sides, nodes, reached)
        for course in dict.fromkeys([self._told, self.true]):
            course.fit_leaves(nodes, reached, self._limits)
        return nodes


class Trees:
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

    def _judged(self, margins: np.ndarray, labels: Labels, rows: np.ndarray) -> tuple[float | None, float]:
        task = self._session.config.task
        outputs = as_outputs(self._session.config, margins[:, rows])
        loss = task.loss(outputs, torch.from_numpy(labels.y[rows])).item() / len(rows)
        return task.validation_metric(task.totals(task.scores(outputs), labels.y[rows])), loss

    def _lead(self, labels: Labels) -> Curve:
        session = self._session
        training = self._session.job.training
        if session.job.model.own_trees and session.holder not in self._own:
            raise RefusalError(f"model.own_trees: {session.holder} has no column of its own; remove the key")
        grower = _Grower(session, self._sides, labels)
        state = LoopState({}, [])
        rounds = list[Nodes]()
        while True:
            margins = grower.true.margins
            metric, loss = self._judged(margins, labels, labels.val) if len(labels.val) else (None, None)
            state.history.append([self._judged(margins, labels, labels.train)[1], loss, metric])
            if loss is None or is_best(state, session.config, metric, loss):
                state.kept_round = state.round
            waited = state.round - max(state.improved_in, session.job.model.own_trees)
            if state.round == training.rounds or (loss is not None and 0 < training.patience <= waited):
                break
            session.report("growing trees", state.round, training.rounds)
            with watched(session.holder, state.round + 1):
                rounds.append(grower.grow(state.round))
            state.round += 1
        self._nodes = sum(rounds[: state.kept_round], self._nodes)
        self._base = grower.true.base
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
        follower.start(Pairs(len(train)))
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

    def outputs(self) -> Tensor | None:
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
        return as_outputs(session.config, margins)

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

        def outputs(present: Sequence[str]) -> Tensor:
            margins = np.repeat(self._base[:, None], len(labels.val), axis=1)
            for root in nodes.roots:
                margins[nodes.output[root]] += expected(root, present)
            return as_outputs(session.config, margins)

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
