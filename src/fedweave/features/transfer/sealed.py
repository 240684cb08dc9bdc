"""The learner's last layer, fitted on shares. Neither party sees it, and the learner is not told which rows teach.

Every role makes the same calls. The learner whitens its codes over all shared rows, so the Gram matrix of those that
teach is near a multiple of the identity, and a few steps of Newton's method invert it.
"""

import math
from dataclasses import dataclass

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.features.transfer import learner as lessons
from fedweave.features.transfer.holder import NOISE, Syllabus
from fedweave.features.transfer.messages import SETS
from fedweave.features.transfer.moments import Moments, Pick, pick
from fedweave.mpc import Masked, Mpc, Shared, concatenate, decode, encode, stack
from fedweave.mpc.base import dot, inner
from fedweave.mpc.functions import FRACTION, ONE, clip, follow, power_line, softmax

MOMENTS = "sums over the rows on trial"
LOSSES = "the loss of the rows on trial, for each scale"
_SIZES = "the numbers of rows that teach, classes and components"

MOST_ROWS = 10_000
HEAVIEST = 3
"""Times the mean, a teaching row's weight. A heavier row would show in the layer."""
MARGIN_WIDTH = 48
FLOOR = 1 / 32
"""A further penalty, as a share of the whitened Gram matrix. It bounds the inverse."""
_BITS = 20
_SHARE_BITS = 26
_FACTOR_BITS = 12
_SCORE_WIDTH = 40
_LARGEST_SCORE = 4
_SCALES = np.array([0.2, 0.3, 0.45, 0.7, 1.0, 1.4])


def capped_weights(weights: np.ndarray) -> np.ndarray:
    """The heaviest are cut to `HEAVIEST` times the mean that remains. Those above zero then have a mean of 1."""
    falling = -np.sort(-weights[weights > 0])
    if not len(falling):
        return weights
    cut = np.arange(math.ceil(len(falling) / HEAVIEST))
    rest = np.cumsum(falling[::-1])[::-1][cut]
    capped = np.minimum(weights, (HEAVIEST * rest / (len(falling) - HEAVIEST * cut)).min())
    return capped * len(falling) / capped.sum()


@dataclass(frozen=True)
class Teaching:
    """What the holder brings, for each of the shared rows."""

    weights: np.ndarray
    """Zero where a row does not teach."""
    targets: np.ndarray
    """`[sets, classes, rows]`."""
    marked: np.ndarray
    """Each row's share in the trials. They add up to 1, or are all zero."""
    marks: np.ndarray
    """`[classes, rows]`, one-hot."""
    prior: np.ndarray
    noise: np.ndarray
    """As `targets`, to which it is added once they are weighed. Rows that do not teach have it too."""
    labels_count: bool

    @classmethod
    def of(
        cls, syllabus: Syllabus, weights: np.ndarray, prior: np.ndarray, least: int, rng: np.random.Generator
    ) -> "Teaching":
        """The syllabus is of the rows whose weight is not zero. A class with under `least` marks is not on trial."""
        teaches = weights > 0
        capped = capped_weights(weights)
        targets = np.zeros((len(weights), SETS, len(prior)))
        targets[teaches] = syllabus.targets
        marks = np.full(len(weights), -1)
        marks[teaches] = syllabus.marks
        marks[np.bincount(marks + 1)[marks + 1] < least] = -1
        known = marks >= 0
        marked = np.zeros(len(weights))
        if len(set(marks[known])) > 1:
            marked[known] = capped[known] / capped[known].sum()
        drawn = (
            NOISE * np.sqrt(np.square(capped[:, None, None] * targets).mean(axis=0)) * rng.normal(size=targets.shape)
        )
        targets, noise = (np.moveaxis(one, 0, -1) for one in (targets, drawn - drawn.mean(axis=2, keepdims=True)))
        one_hot = np.arange(len(prior))[:, None] == marks
        return cls(capped, targets, marked, one_hot, prior, noise, syllabus.labels_count)

    @property
    def shares(self) -> np.ndarray:
        return self.marks @ self.marked


@dataclass(frozen=True)
class Whitened:
    """What the learner brings to one lesson. The first axis of each is a component."""

    whitener: np.ndarray
    codes: np.ndarray
    basis: np.ndarray
    """As `Lesson.basis`, filled up with zeros."""
    weights: np.ndarray
    """Of the rows."""

    @classmethod
    def of(cls, leading: np.ndarray) -> "Whitened":
        width = leading.shape[1]
        weights = lessons.row_weights(leading)
        weighed = leading * weights[:, None]
        whitener = np.linalg.inv(np.linalg.cholesky(weighed.T @ leading + lessons.PENALTY * np.eye(width)))
        basis = lessons.orthonormal(weighed).T
        return cls(whitener, whitener @ leading.T, np.pad(basis, ((0, width - len(basis)), (0, 0))), weights)


@dataclass(frozen=True)
class _Fit:
    layer: Shared
    """`[sets x classes, components + 1]`. The last is the weight of a constant, which centres the scores."""
    left_out: Shared
    """`[sets x classes, rows]`, centred."""
    moments: Shared


def inverse(mpc: Mpc, gram: Shared, floor: float) -> Shared:
    """Of `gram` plus `floor` times the identity. No eigenvalue of `gram` is below 0 or above `HEAVIEST`."""
    identity = np.eye(len(gram))
    (matrix,) = mpc.mask(gram + encode(floor * identity, _BITS))
    found = mpc.public(encode(identity / (HEAVIEST + 1), _BITS))
    for _ in range(math.ceil(math.log2(12 * (HEAVIEST + 1) / floor))):
        (factor,) = mpc.mask(found)
        product = mpc.rescale(mpc.product(factor.moved(0, 1), matrix, inner), _BITS)
        (correction,) = mpc.mask(encode(2 * identity, _BITS) - product)
        found = mpc.rescale(mpc.product(factor, correction, inner), _BITS)
    return found


class Lessons:
    """One role's part in teaching. The holder gives `teaching`, and the learner the `codes` of the same rows."""

    def __init__(
        self, mpc: Mpc, holder: str, learner: str, teaching: Teaching | None = None, codes: np.ndarray | None = None
    ) -> None:
        self.mpc = mpc
        self.holder = holder
        self.learner = learner
        self.teaching = teaching
        self.codes = codes
        self.picked: Pick | None = None
        """The holder's choice, which it keeps to itself."""
        own = None if codes is None else codes.shape
        told = mpc.announce(_SIZES, [int(np.count_nonzero(teaching.weights)), len(teaching.prior)] if teaching else own)
        self.taught, self.classes = told[holder]
        self.rows, self.components = told[learner]
        self.widths = lessons.widths(self.taught, self.components)

    def _holders(self, shape: tuple[int, ...], values: np.ndarray | None, bits: int) -> Shared:
        return self.mpc.share(self.holder, shape, None if values is None else encode(values, bits))

    def _learners(self, shape: tuple[int, ...], values: np.ndarray | None) -> Shared:
        return self.mpc.share(self.learner, shape, None if values is None else encode(values, _BITS))

    def _times(self, x: Shared | Masked, y: Shared | Masked, bits: int = _BITS) -> Shared:
        return self.mpc.rescale(self.mpc.multiply(x, y), bits)

    def _inner(self, x: Shared, matrix: Masked) -> Shared:
        return self.mpc.rescale(self.mpc.matmul(matrix, x), _BITS)

    def _share_teaching(self) -> None:
        mpc = self.mpc
        own = self.teaching
        width = SETS * self.classes
        self._weights, self._targets, self._marked, self._centred_marks = mpc.mask(
            self._holders((1, self.rows), own.weights if own else None, _BITS),
            self._holders((width, self.rows), own.targets * own.weights + own.noise if own else None, _BITS),
            self._holders((1, self.rows), own.marked if own else None, _SHARE_BITS),
            self._holders(
                (1, self.classes * self.rows),
                (own.marks - own.shares[:, None]) * own.marked if own else None,
                _SHARE_BITS,
            ),
        )

    def _on_trial(self, scores: Shared) -> tuple[Shared, Shared, Shared]:
        """Scores with `FRACTION` bits give their mean, themselves less that, and their moments."""
        mpc = self.mpc
        bounded = clip(mpc, scores, _LARGEST_SCORE * ONE, _SCORE_WIDTH)
        mean = mpc.rescale(mpc.matmul(self._marked, bounded), _SHARE_BITS)
        (centred,) = mpc.mask(bounded - mean)
        (weighed,) = mpc.mask(self._times(centred, self._marked, FRACTION - 4))
        by_set = centred.reshape(SETS, -1)
        products = mpc.product(by_set, self._centred_marks, inner) << 4
        squares = mpc.product(by_set, weighed.reshape(SETS, -1), inner)
        return mean, centred.shared, concatenate([products, squares], 1)

    def _fit(self, width: int) -> _Fit:
        mpc = self.mpc
        own = None if self.codes is None else Whitened.of(self.codes[:, :width])
        whitener, codes, basis, row_weights = mpc.mask(
            self._learners((width, width), own.whitener if own else None),
            self._learners((width, self.rows), own.codes if own else None),
            self._learners((width, self.rows), own.basis if own else None),
            self._learners((1, self.rows), own.weights if own else None),
        )
        penalty = self._learners((width, width), lessons.PENALTY * own.whitener @ own.whitener.T if own else None)

        weights, targets = mpc.mask(self._times(self._weights, row_weights), self._times(self._targets, row_weights))
        gram = self._inner(self._times(codes, weights), codes) + penalty
        (inverted,) = mpc.mask(inverse(mpc, gram, FLOOR * self.taught / self.rows))
        sums = mpc.rescale(mpc.product(targets, codes, inner), _BITS)
        solution = self._inner(sums, inverted)

        # A row's score is what the others' targets give it, plus its own weighed target times its code's reach.
        by_row = codes.moved(0, 1)
        (reached,) = mpc.mask(mpc.rescale(mpc.product(by_row, inverted, inner), _BITS))
        (reach,) = mpc.mask(mpc.rescale(mpc.product(reached, by_row, dot), _BITS)[None])
        others = mpc.rescale(self._inner(solution, by_row) - self._times(targets, reach), _BITS - FRACTION)
        rest = ONE - self._times(weights, reach, 2 * _BITS - FRACTION)
        stretch = follow(mpc, power_line(-1, ONE // 16, ONE, 16 * ONE, 4), rest, _SCORE_WIDTH)
        mean, left_out, tried = self._on_trial(self._times(others, stretch, FRACTION))

        plain_sums = mpc.rescale(mpc.product(self._targets, basis, inner), _BITS)
        solved = mpc.rescale(self._inner(plain_sums, basis.moved(0, 1)), _BITS - FRACTION)

        layer = mpc.rescale(self._inner(solution, whitener.moved(0, 1)), _BITS - FRACTION)
        unused = mpc.zeros(len(layer), self.components - width)
        return _Fit(concatenate([layer, unused, -mean], 1), left_out, stack([tried, self._on_trial(solved)[2]]))

    def _pick(self, fits: list[_Fit]) -> Pick | None:
        opened = self.mpc.open(stack([fit.moments for fit in fits], 1), [self.holder], Kind.TOTALS, MOMENTS)
        own = self.teaching
        if opened is None or own is None or not own.marked.any():
            return None
        left_out, solved = (
            [Moments.of(one[:, 0], one[:, 1:], own.shares) for one in trials]
            for trials in decode(opened, FRACTION + _SHARE_BITS + 4)
        )
        rows = int(np.count_nonzero(own.marked))
        return pick(left_out, solved, own.shares, own.prior, rows, labels_count=own.labels_count)

    def _blended(self, factors: Masked, scores: list[Shared]) -> Shared:
        by_class = stack(scores).reshape(-1, self.classes, scores[0].shape[1])
        return self.mpc.rescale(self.mpc.multiply(factors, by_class).sum(0), _FACTOR_BITS)

    def _scale(self, evidence: Shared, log_prior: Shared) -> Shared:
        """Scores are not quite normal, so the evidence is scaled by whatever gives the least Brier score."""
        mpc = self.mpc
        own = self.teaching
        scaled = mpc.rescale(evidence[:, None] * encode(_SCALES[:, None], _FACTOR_BITS), _FACTOR_BITS)
        marks = self._holders((self.classes, 1, self.rows), own.marks if own else None, FRACTION)
        (errors,) = mpc.mask(softmax(mpc, scaled + log_prior[:, None], MARGIN_WIDTH) - marks)
        squares = mpc.rescale(mpc.product(errors, errors).sum(0), FRACTION)
        losses = mpc.open(mpc.matmul(self._marked, squares), [self.holder], Kind.TOTALS, LOSSES)
        return self._holders((1, 1), None if losses is None else _SCALES[losses.argmin()], _FACTOR_BITS)

    def layer(self) -> Shared:
        """`[classes, components + 1]`: what takes a code and a constant 1 to the margins."""
        mpc = self.mpc
        own = self.teaching
        nothing = mpc.zeros(self.classes, self.components)
        log_prior = self._holders((self.classes, 1), np.log(own.prior) if own else None, FRACTION)
        if not self.widths:
            return concatenate([nothing, log_prior], 1)
        self._share_teaching()
        fits = [self._fit(width) for width in self.widths]
        self.picked = self._pick(fits)

        chosen = np.zeros((len(fits), SETS, self.classes))
        shifts = np.zeros(self.classes)
        if self.picked:
            chosen[self.picked.lesson] = self.picked.factors
            shifts = self.picked.offsets
        (factors,) = mpc.mask(self._holders((len(fits) * SETS, self.classes, 1), chosen, _FACTOR_BITS))
        offsets = self._holders((self.classes, 1), shifts, FRACTION)
        scale = self._scale(self._blended(factors, [fit.left_out for fit in fits]) + offsets, log_prior)
        evidence = self._blended(factors, [fit.layer for fit in fits]) + concatenate([nothing, offsets], 1)
        return self._times(evidence, scale, _FACTOR_BITS) + concatenate([nothing, log_prior], 1)
