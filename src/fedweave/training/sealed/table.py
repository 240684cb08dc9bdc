"""The rows of a sealed tree, where no party can follow a split: their side of every candidate is shared.

That table of zeros and ones is masked once. A level's sums are then one product with the rows' terms, whose gradient,
curvature and count lie in one word.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedweave.mpc import Masked, Mpc, Shared, concatenate, stack
from fedweave.mpc.base import inner
from fedweave.mpc.functions import FRACTION, ONE
from fedweave.training.sealed.growth import Scale, SealedRows, Sums
from fedweave.training.sealed.objective import LARGEST_TARGET, SealedObjective, brier_sum, hidden_from_each, open_loss
from fedweave.training.sealed.sample import Sample
from fedweave.trees.growth import Limits

MOST_CELLS = 2**25
"""Of the table. Each takes 16 bytes at a computing party."""
MOST_ROWS = 2**16 - 2**12
"""That train. More would leave a gradient under five bits."""
GROUPS = 8
"""A large table has this many groups of columns, of which each round uses a few."""
_DRAWN = 3
_SMALL = 200
"""Candidates."""


def sample_limits(candidates: int) -> tuple[int, int]:
    """The most rows that train, and that validate."""
    rows = MOST_CELLS // max(candidates, 1)
    return min(MOST_ROWS, rows * 4 // 5), min(MOST_ROWS // 4, rows // 5)


def groups_of(widths: Sequence[int]) -> list[list[int]]:
    """The columns of each group, given how many candidates each column has."""
    columns = [column for column, width in enumerate(widths) if width]
    count = GROUPS if sum(widths) > _SMALL and len(columns) >= 2 * GROUPS else 1
    return [columns[start::count] for start in range(count)]


def drawn_groups(count: int, seed: int) -> list[int]:
    """Every role draws the same, since the raw stream is alike in every release of numpy."""
    return sorted(np.argsort(np.random.PCG64(seed).random_raw(count), kind="stable")[:_DRAWN].tolist())


def table_scale(sample: Sample, objective: SealedObjective, limits: Limits, least: int) -> Scale:
    count_width = (sample.train_rows + limits.leaf_rows).bit_length() + 1
    count_width += count_width % 2
    bits = 30 - count_width // 2
    per_row = min(bits - sample.train_bits, FRACTION)
    unit = 2**per_row / (objective.reach * objective.heaviest * objective.mean_weight * sample.heaviest)
    return Scale(per_row + sample.train_bits, unit, count_width, limits, least)


@dataclass(frozen=True)
class Labels:
    """Of the sample, each `[outputs, rows]`."""

    targets: Masked
    weights: Masked
    counts: Shared
    """1 for a training row that has the label, and else 0."""

    def at(self, rows: slice) -> "Labels":
        return Labels(self.targets[:, rows], self.weights[:, rows], self.counts[:, rows])


class TableRows(SealedRows):
    """A subclass opens the splits and keeps the model."""

    def __init__(
        self,
        mpc: Mpc,
        sample: Sample,
        objective: SealedObjective,
        scale: Scale,
        labels: Labels,
        margins: Shared,
        rounds: int,
        blocks: Sequence[slice],
    ) -> None:
        """`rounds` bounds the trees of each output. `blocks` cut the training rows by the parties that see leaves."""
        self.mpc = mpc
        self.margins = margins
        self._sample = sample
        self._objective = objective
        self._scale = scale
        self._labels = labels
        self._blocks = blocks
        largest = rounds * scale.largest_leaf + (32 if objective.has_classes else LARGEST_TARGET)
        self._width = math.ceil(largest * ONE).bit_length() + 2
        self._terms: tuple[Masked, Masked, Masked | None] | None = None
        self._carried: dict[int, Masked] = {}
        """By node, `[2, rows]`: the terms of the rows that reach it, and a 1 for each."""
        self._pending: list[tuple[int, Masked]] = []
        """The newest splits: the node, and which rows would go left."""

    @abstractmethod
    def tables(self, number: int) -> Sequence[Masked]:
        """Start the round's trees. Returns its candidates, each `[candidates, rows]` with 1 where a row goes left."""

    def flags(self) -> Shared | None:
        """`[2, candidates]` for the round's tables, if some columns are monotone."""
        return None

    @abstractmethod
    def sides(self, nodes: np.ndarray, chosen: Shared) -> list[Masked | None]:
        """For each node, its chosen row of the tables; None if it is not split."""

    @abstractmethod
    def weigh(self, leaves: np.ndarray, values: Shared, reached: Shared) -> Shared:
        """Keep the leaves. Returns `reached`, which is `[leaves, rows]`, times their values."""

    def _weighted_errors(self) -> tuple[Masked, Masked, Masked | None]:
        """The errors, those times the weights, and the curvatures before they are weighted."""
        if self._terms is None:
            mpc = self.mpc
            labels = self._labels
            errors = self._objective.errors(mpc, self.margins, labels.targets, self._width)
            products = [mpc.product(errors, labels.weights)]
            if self._objective.has_classes:
                chance = errors + labels.targets
                products.append(mpc.product(chance, ONE - chance))
            (found,) = mpc.mask(mpc.rescale(stack(products), FRACTION))
            self._terms = errors, found[0], found[1] if len(found) > 1 else None
        return self._terms

    def loss(self) -> float:
        errors, weighted, _ = self._weighted_errors()
        val = slice(self._sample.train_rows, None)
        summed = brier_sum(self.mpc, errors[:, val], weighted[:, val])
        return float(open_loss(self.mpc, summed, 2 * FRACTION, self._sample.val_rows)[0])

    def _packed_terms(self) -> Shared:
        mpc = self.mpc
        scale = self._scale
        train = slice(self._sample.train_rows)
        _, weighted, spread = self._weighted_errors()
        weights = self._labels.weights[:, train]
        curvatures = weights.shared << FRACTION if spread is None else mpc.product(spread[:, train], weights)
        per_row = scale.bits - self._sample.train_bits
        shift = 2 * FRACTION - per_row + self._objective.reach.bit_length() - 1
        terms = mpc.rescale(stack([weighted.shared[:, train] << FRACTION, curvatures]), shift)
        packed = (terms[0] << self._top) + (terms[1] << scale.count_width) + self._labels.counts[:, train]
        return concatenate([packed, mpc.zeros(len(packed), self._sample.val_rows)], 1)

    @property
    def _top(self) -> int:
        """Where the gradient starts. The curvature starts there too once the gradient is shifted out."""
        return 32 + self._scale.count_width // 2

    def _left_sums(self, terms: Masked) -> Shared:
        """`[blocks, nodes, candidates]`, still packed."""

        def of(block: slice) -> Shared:
            own = terms[:, block]
            sums = [self.mpc.product(own, table[:, block], inner) for table in self._tables]
            return concatenate([own.shared.sum(1)[:, None], *sums], 1)

        return stack([of(block) for block in self._blocks])

    def _unpacked(self, packed: Shared) -> Sums:
        total = packed.sum(0)
        fields = self.mpc.rescale(stack([total, total << 64 - self._top]), self._top)
        flags = self.flags()
        if flags is not None:
            flags = concatenate([self.mpc.zeros(2, 1), flags], 1)[:, None].broadcast_to(*fields.shape)
        return Sums(fields[0], fields[1], packed, flags)

    def is_allowed(self, counts: Shared) -> Shared:
        """`counts` are those of each block."""
        mpc = self.mpc
        scale = self._scale
        sides = stack([counts, counts[..., :1] - counts], 1)
        holds = hidden_from_each(mpc, sides, scale.limits.leaf_rows, scale.least, scale.count_width)
        return mpc.numbers(mpc.all_of(holds.reshape(2 * len(holds), *counts.shape[1:])))

    def roots(self, number: int) -> Sums:
        self._tables = self.tables(number)
        (terms,) = self.mpc.mask(self._packed_terms())
        carried = stack([terms, terms * 0 + 1], 1)
        self._carried = {output: carried[output] for output in range(len(terms))}
        self._outputs = list(self._carried)
        self._pending = []
        self._level = self._left_sums(terms)
        return self._unpacked(self._level)

    def split(self, nodes: np.ndarray, chosen: Shared) -> np.ndarray:
        sides = self.sides(nodes, chosen)
        is_split = np.array([side is not None for side in sides])
        self._pending = [(node, side) for node, side in zip(nodes.tolist(), sides, strict=True) if side is not None]
        self._outputs += [self._outputs[node] for node, _ in self._pending for _ in range(2)]
        self._level = self._level[:, is_split]
        return is_split

    def _parents(self) -> tuple[Masked, Masked, range]:
        """Of the newest splits: what they carry, their sides, and their children."""
        carried = stack([self._carried.pop(node) for node, _ in self._pending])
        sides = stack([side[None] for _, side in self._pending])
        return carried, sides, range(len(self._outputs) - 2 * len(sides), len(self._outputs))

    def children(self) -> Sums:
        carried, sides, nodes = self._parents()
        (left,) = self.mpc.mask(self.mpc.product(carried, sides))
        both = stack([left, carried - left], 1).reshape(len(nodes), *left.shape[1:])
        self._carried |= {node: both[place] for place, node in enumerate(nodes)}
        sums = self._left_sums(left[:, 0])
        self._level = stack([sums, self._level - sums], 2).reshape(len(sums), len(nodes), -1)
        return self._unpacked(self._level)

    def finish(self, leaves: np.ndarray, values: Shared) -> None:
        self._terms = None
        reached = {}
        if self._pending:
            carried, sides, nodes = self._parents()
            left = self.mpc.product(carried[:, 1], sides[:, 0])
            both = stack([left, carried[:, 1].shared - left], 1).reshape(len(nodes), -1)
            reached = {node: both[place] for place, node in enumerate(nodes)}
        reached |= {node: one[1].shared for node, one in self._carried.items()}
        rows = self.margins.shape[1]
        weighed = self.weigh(
            leaves, values, concatenate([self.mpc.zeros(0, rows), *(reached[leaf][None] for leaf in leaves)])
        )
        outputs = np.array(self._outputs)[leaves]
        self.margins = self.margins + stack([weighed[outputs == output].sum(0) for output in range(len(self.margins))])
