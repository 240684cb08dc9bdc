"""Ridge regression on shares by LSQR (Paige and Saunders, 1982), which needs only products with the inputs.

Every vector is kept at length 1, so none can overflow. Those lengths and the validation losses are all that is opened.
Several forms of the inputs are fitted side by side, and validation picks the form, the step and how sharp a score is.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy

from fedweave.mpc import Masked, Mpc, Shared, decode, encode, stack
from fedweave.mpc.base import dot
from fedweave.mpc.functions import FRACTION, ONE
from fedweave.progress import Progress
from fedweave.settings.sealed import LEAST_RIDGE
from fedweave.store.checkpoint import LoopState
from fedweave.training.config import TrainingConfig
from fedweave.training.loop import Algorithm, EarlyStopping, Validation, run_rounds
from fedweave.training.resuming import attributes, set_attributes
from fedweave.training.sealed.boosting import stopping_of
from fedweave.training.sealed.objective import LARGEST_TARGET, SealedObjective, fixed, open_loss
from fedweave.training.sealed.saving import SavedShares
from fedweave.training.sealed.table import Labels

LENGTHS = "the solver's step lengths"
WEIGHTS = "the model's weights"
VECTOR_BITS = 24
"""Of fraction."""
LONGEST_ROW = 1.5
"""No row of the inputs, in any form, is longer."""
_TITLE = "solving on shares"
_LARGEST_TARGET = 16
_SHORTEST = 2.0**-10
"""A shorter vector is only rounding."""


class Inputs(ABC):
    """Matrices of `rows` by `width`, one for each form. Vectors are `[forms, outputs, length]`."""

    forms: int
    rows: int
    width: int
    sharpness: tuple[float, ...] = (2, 2.8, 4, 5.6, 8, 11, 16, 22, 32)
    """Least squares gives about a probability, and one of these factors turns it into a margin."""
    least_gain = 1e-4
    """As `EarlyStopping` has it."""

    @abstractmethod
    def scores(self, weights: Shared, *, exact: bool = False) -> Shared: ...

    @abstractmethod
    def transposed(self, scores: Shared) -> Shared: ...


def own_targets(config: TrainingConfig, y: np.ndarray, train: np.ndarray, train_rows: int) -> np.ndarray:
    """A party's `[2, outputs, rows]`: the root of each row's weight, and its target times that, to be shared.

    Args:
        train: each row's weight in the sample, which is 0 if it does not train. All add up to `train_rows` at most.
    """
    objective = SealedObjective.of(config)
    targets, weights = objective.own_rows(config, y)
    roots = np.sqrt(weights * train)
    if objective.has_classes:
        squash = scipy.special.softmax if objective.plain.loss == "softmax" else scipy.special.expit
        targets = targets - squash(objective.base)[:, None]
    targets = np.clip(targets, -_LARGEST_TARGET, _LARGEST_TARGET) / _target_bound(objective, train_rows)
    return encode([roots, roots * targets], VECTOR_BITS)


def _target_bound(objective: SealedObjective, train_rows: int) -> float:
    return (1 if objective.has_classes else _LARGEST_TARGET) * math.sqrt(train_rows * objective.outputs)


@dataclass(frozen=True)
class Solution:
    form: int
    weights: Shared
    """`[outputs, width]`, with `VECTOR_BITS`."""
    gain: float
    """Times this, they give margins."""
    state: LoopState

    def opened(self, mpc: Mpc) -> np.ndarray:
        """The weights that give margins, at every role."""
        return (decode(mpc.publish(self.weights, WEIGHTS), VECTOR_BITS) * self.gain).astype(np.float32)


class Lsqr(Algorithm):
    """Its scalars have an entry for each form.

    Args:
        roots, targets: the two halves of `own_targets`, for all rows.
        validation: the labels of the validation rows, and what picks those out of `[columns, rows]`.
    """

    _SHARED = ("_u", "_basis", "_val_scores")
    _OPEN = ("_alpha", "_beta", "_rho", "_rho_bar", "_phi_bar", "_sine", "_cosine", "_w", "_x", "_picked", "_best")
    """Like `_SHARED`, the attributes that a step changes."""

    def __init__(
        self,
        mpc: Mpc,
        config: TrainingConfig,
        inputs: Inputs,
        roots: Masked,
        targets: Shared,
        train_rows: int,
        validation: tuple[Labels, Callable[[Shared], Shared]] | None,
    ) -> None:
        self._mpc = mpc
        self._config = config
        self._inputs = inputs
        self._roots = roots[None]
        self._validation = validation
        self._objective = SealedObjective.of(config)
        self._sharpness = inputs.sharpness if self._objective.has_classes else (1,)
        self._ridge = float(config.model.l2 or LEAST_RIDGE)
        self._length_bits = min(VECTOR_BITS, 30 - math.ceil(LONGEST_ROW * math.sqrt(inputs.rows)).bit_length())
        self._u, self._beta = self._normalised(stack([targets] * inputs.forms))
        self._gain = float(self._beta[0]) * _target_bound(self._objective, train_rows)
        self._basis: list[Shared] = []
        self._val_scores: list[Shared] = []
        self._x = np.zeros((inputs.forms, 0))
        """The weights, as a combination of the basis."""
        self._picked = inputs.forms - 1, self._sharpness[len(self._sharpness) // 3]
        self._best = self._x, self._picked

    def _times(self, x: Shared, factors: np.ndarray) -> Shared:
        return x * encode(factors, VECTOR_BITS)[:, None, None]

    def _normalised(self, x: Shared) -> tuple[Shared, np.ndarray]:
        mpc = self._mpc
        (flat,) = mpc.mask(mpc.rescale(x, VECTOR_BITS - self._length_bits).reshape(len(x), -1))
        squares = mpc.product(flat, flat, dot)
        lengths = np.sqrt(decode(mpc.publish(squares, LENGTHS), 2 * self._length_bits))
        lengths = np.where(lengths < _SHORTEST, 0, lengths)
        return mpc.rescale(self._times(x, 1 / np.where(lengths, lengths, np.inf)), VECTOR_BITS), lengths

    def _weighted(self, scores: Shared) -> Shared:
        return self._mpc.multiply(scores, self._roots)

    def _next_direction(self) -> Shared:
        mpc = self._mpc
        pulled = self._inputs.transposed(mpc.rescale(self._weighted(self._u), VECTOR_BITS))
        if not self._basis:
            v, self._alpha = self._normalised(pulled)
            self._w = np.ones((len(v), 1))
            self._rho_bar = self._alpha
            self._phi_bar = np.ones(len(v))
            return v
        v, self._alpha = self._normalised(pulled - mpc.rescale(self._times(self._basis[-1], self._beta), VECTOR_BITS))
        self._w = np.hstack([-(self._sine * self._alpha / self._rho)[:, None] * self._w, np.ones((len(v), 1))])
        self._rho_bar = -self._cosine * self._alpha
        return v

    def _step(self) -> None:
        mpc = self._mpc
        v = self._next_direction()
        scores = self._inputs.scores(v)
        self._basis.append(v)
        if self._validation:
            picked = self._validation[1](scores.reshape(-1, scores.shape[-1]))
            self._val_scores.append(picked.reshape(*scores.shape[:2], -1))
        residual = mpc.rescale(self._weighted(scores) - self._times(self._u, self._alpha), VECTOR_BITS)
        self._u, self._beta = self._normalised(residual)
        damped = np.sqrt(self._rho_bar * self._rho_bar + self._ridge)
        self._rho = np.sqrt(damped * damped + self._beta * self._beta)
        self._cosine = damped / self._rho
        self._sine = self._beta / self._rho
        self._phi_bar = self._phi_bar * self._rho_bar / damped
        self._x = np.pad(self._x, ((0, 0), (0, 1))) + (self._cosine * self._phi_bar / self._rho)[:, None] * self._w
        self._phi_bar = self._phi_bar * self._sine

    def _combined(self, vectors: list[Shared], x: np.ndarray, like: Shared) -> Shared:
        terms = (self._times(vector, x[:, place]) for place, vector in enumerate(vectors[: x.shape[1]]))
        return self._mpc.rescale(sum(terms, like * 0), VECTOR_BITS)

    def validate(self, number: int) -> Validation | None:
        if not self._validation:
            return None
        mpc = self._mpc
        labels = self._validation[0]
        outputs, rows = labels.targets.shape
        scores = self._combined(self._val_scores, self._x, mpc.zeros(self._inputs.forms, outputs, rows))
        gains = encode(np.multiply(self._gain, self._sharpness), 8)[:, None]
        margins = mpc.rescale(scores.moved(0, 1)[:, :, None] * gains, VECTOR_BITS + 8 - FRACTION)
        margins = margins + fixed(self._objective.base)[:, None, None, None]
        largest = LONGEST_ROW * self._gain * self._sharpness[-1] / math.sqrt(self._ridge) + LARGEST_TARGET
        width = math.ceil(largest * ONE).bit_length() + 2
        errors = self._objective.errors(mpc, margins, labels.targets[:, None, None], width)
        (weighted,) = mpc.mask(mpc.rescale(mpc.product(errors, labels.weights[:, None, None]), FRACTION))
        summed = mpc.product(errors, weighted, lambda one, two: (one * two).sum((1, 4), dtype=np.uint64))
        losses = open_loss(mpc, summed, 2 * FRACTION, rows)
        form, sharpness = np.unravel_index(losses.argmin(), losses.shape)
        self._picked = int(form), self._sharpness[sharpness]
        return Validation(None, float(losses.min()))

    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        if best:
            self._best = self._x, self._picked
        if not stop:
            self._step()
        return None

    def _saved_steps(self, stopping: EarlyStopping, progress: Progress, saved: SavedShares) -> LoopState:
        state, snapshot = saved.restored() or (LoopState({}, []), {})
        set_attributes(self, snapshot)
        save = partial(saved.save, state=lambda: attributes(self, (*self._SHARED, *self._OPEN)))
        save(run_rounds(self, stopping, progress, _TITLE, state, save))
        return state

    def solve(self, progress: Progress, saved: SavedShares | None = None) -> Solution:
        stopping = stopping_of(self._config, has_validation=bool(self._validation))
        stopping = replace(stopping, first_candidate=1, least_gain=self._inputs.least_gain)
        state = self._saved_steps(stopping, progress, saved) if saved else run_rounds(self, stopping, progress, _TITLE)
        x, (form, sharpness) = self._best
        return Solution(form, self._combined(self._basis, x, self._basis[0])[form], self._gain * sharpness, state)
