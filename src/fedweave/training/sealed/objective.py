"""The errors of shared margins against shared labels."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fedweave.mpc import Bits, Masked, Mpc, Shared, concatenate, decode, encode, functions
from fedweave.mpc.base import inner
from fedweave.mpc.functions import FRACTION, ONE
from fedweave.training.boosting import objective_of, targets_of
from fedweave.training.config import TrainingConfig
from fedweave.trees.growth import Objective

LOSS = "the summed validation loss"
LOSS_BITS = 8
"""Of fraction, in a loss that is opened."""
LARGEST_TARGET = 2**10
"""In deviations from the mean."""
_REACH = 8
"""A larger error of a standardised number counts as one of this size."""


@dataclass(frozen=True)
class SealedObjective:
    plain: Objective
    base: np.ndarray
    """The margin of each output before any training."""
    mean_weight: float = 1.0
    """How many rows a training row stands for, on average."""

    @classmethod
    def of(cls, config: TrainingConfig) -> "SealedObjective":
        objective = objective_of(config)
        counts = config.schema.labels.weighed_counts
        base = objective.base(config.task.label_count, np.array(counts) if counts else None)
        weighing = config.schema.labels.weighing
        return cls(objective, np.round(base * 256) / 256, weighing.mean if weighing else 1.0)

    @property
    def outputs(self) -> int:
        return len(self.base)

    @property
    def has_classes(self) -> bool:
        return self.plain.class_weights is not None

    @property
    def reach(self) -> int:
        """No error is larger."""
        return 1 if self.has_classes else _REACH

    @property
    def heaviest(self) -> float:
        weights = self.plain.class_weights
        return 1.0 if weights is None else float(np.float32(weights.max()))

    def own_rows(self, config: TrainingConfig, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Targets and weights, each `[outputs, num_rows]`. A weight is its class's: at most 1, and 0 for a gap."""
        labels = targets_of(config, y)[: config.task.label_count]
        known = ~np.isnan(labels)
        labels = np.nan_to_num(labels)
        if self.plain.class_weights is None:
            return np.clip(labels, -LARGEST_TARGET, LARGEST_TARGET), known.astype(float)
        known &= labels < self.plain.class_weights.shape[1]
        weights = np.take_along_axis(self.plain.class_weights, np.where(known, labels, 0).astype(int), axis=1)
        targets = labels == np.arange(self.outputs)[:, None] if self.plain.loss == "softmax" else labels == 1
        return targets.astype(float), np.broadcast_to(np.where(known, weights / self.heaviest, 0), targets.shape)

    def errors(self, mpc: Mpc, margins: Shared, targets: Masked, width: int) -> Masked:
        """Scores less targets. `width` bits hold the difference of any two margins or targets, with its sign."""
        if not self.has_classes:
            return mpc.mask(functions.clip(mpc, margins - targets.shared, _REACH * ONE, width))[0]
        squash = functions.softmax if self.plain.loss == "softmax" else functions.sigmoid
        return mpc.mask(squash(mpc, margins, width))[0] - targets


def hides_each(counts: Mapping[str, int], least: int) -> bool:
    """Whether a total over these parties' rows stands for none, or for `least`, outside each party."""
    total = sum(counts.values())
    return total >= least and not any(0 < total - own < least for own in counts.values())


def hidden_from_each(mpc: Mpc, counts: Shared, fewest: int, least: int, width: int) -> Bits:
    """`hides_each` on shares, as conditions along the first axis, which in `counts` is that of the parties.

    Args:
        fewest: the rows that all parties must have together.
    """
    every = counts.sum(0)[None]
    outside = every - counts if len(counts) > 1 else counts[:0]
    below = mpc.below(concatenate([every - (fewest - least), outside]), [1, least], width)
    return ~concatenate([below[1, :1], below[1, 1:] ^ below[0, 1:]])


def open_loss(mpc: Mpc, summed: Shared, bits: int, rows: int) -> np.ndarray:
    """The mean over the validation rows, from a sum with `bits` bits of fraction."""
    return decode(mpc.publish(mpc.rescale(summed, bits - LOSS_BITS), LOSS), LOSS_BITS) / rows


def brier_sum(mpc: Mpc, errors: Masked, weighted: Masked) -> Shared:
    """Of the squared errors, with `2 * FRACTION` bits."""
    return mpc.product(errors.reshape(1, -1), weighted.reshape(1, -1), inner)[0]


def fixed(values: np.ndarray) -> np.ndarray:
    return encode(values, FRACTION)
