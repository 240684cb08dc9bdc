"""Functions of shared numbers, built from comparisons and products."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from fedweave.mpc.base import LARGEST_BITS, Mpc, dot
from fedweave.mpc.values import WORD, Shared, concatenate, stack

FRACTION = 16
"""The bits of fraction of margins and probabilities."""
ONE = 2**FRACTION

_ONE_STAGE = 17
"""Up to this many values are all compared with each other."""


class Line(NamedTuple):
    """A function that is straight between its knots, and flat outside them."""

    knots: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    """Like `slopes`, one for each piece, as words with `bits` bits of fraction."""
    bits: int
    skip: int
    """The low bits that hardly matter in choosing a piece."""

    @classmethod
    def through(cls, knots: np.ndarray, heights: np.ndarray, skip: int = 0) -> "Line":
        xs = [int(knot) for knot in knots]
        bits = LARGEST_BITS - 2 - round(np.abs(heights).max()).bit_length()
        # Roles must agree on every bit, and their libraries may differ in the last ones of a height.
        ys = [round(float(np.float32(height)) * 2**bits) for height in heights]
        slopes = [(ys[at + 1] - ys[at]) // (xs[at + 1] - xs[at]) for at in range(len(xs) - 1)]
        offsets = [y - slope * x for x, y, slope in zip(xs, ys, slopes, strict=False)]
        pieces = np.array(
            [[one % 2**64 for one in part] for part in ([0, *slopes, 0], [ys[0], *offsets, ys[-1]])], WORD
        )
        return cls(np.array(xs), pieces[0], pieces[1], bits, skip)

    @classmethod
    def near(cls, function: Callable[[np.ndarray], np.ndarray], knots: np.ndarray, skip: int = 0) -> "Line":
        """With each knot moved so that the error has both signs."""
        knots = np.unique(np.rint(knots))
        heights = function(knots)
        errors = (heights[1:] + heights[:-1]) / 2 - function((knots[1:] + knots[:-1]) / 2)
        errors[np.diff(knots) == 1] = 0
        sides = np.pad(errors, 1, "edge")
        return cls.through(knots, heights - (sides[1:] + sides[:-1]) / 4, skip)


def follow(mpc: Mpc, line: Line, x: Shared, width: int, *, exact: bool = False) -> Shared:
    """`width` bits hold the difference of x and each knot, with its sign."""
    before = mpc.numbers(mpc.roughly_below(x, line.knots, width, line.skip))

    def piece(values: np.ndarray) -> Shared:
        steps = values[:-1] - values[1:]
        return before.each(lambda part: np.einsum("k,zk...->z...", steps, part)) + values[-1]

    return mpc.rescale(mpc.multiply(piece(line.slopes), x) + piece(line.offsets), line.bits, exact=exact)


@cache
def power_line(power: float, low: int, high: int, top: float, per_octave: int) -> Line:
    """`top` times (x / low)^power, from `low` to `high`."""
    steps = max(1, math.ceil(per_octave * math.log2(high / low)))
    return Line.near(lambda x: top * (x / low) ** power, low * 2.0 ** (np.arange(steps + 1) / per_octave))


@cache
def _sigmoid_line() -> Line:
    half = np.array([0.7, 1.4, 2.1, 2.8, 3.6, 4.5, 5.5, 6.7, 8.5])
    return Line.near(lambda x: ONE / (1 + np.exp(-x / ONE)), ONE * np.append(-half[::-1], half), FRACTION - 7)


@cache
def _exponential_line() -> Line:
    knots = -ONE * np.array([9, 7, 5.7, 4.7, 3.9, 3.2, 2.6, 2.1, 1.65, 1.25, 0.9, 0.57, 0.27, 0])
    return Line.near(lambda x: ONE * np.exp(x / ONE), knots, FRACTION - 7)


def sigmoid(mpc: Mpc, x: Shared, width: int) -> Shared:
    """To within 0.008."""
    return follow(mpc, _sigmoid_line(), x, width)


def clip(mpc: Mpc, x: Shared, bound: int, width: int) -> Shared:
    return follow(mpc, Line.through(np.array([-bound, bound]), np.array([-bound, bound])), x, width)


def softmax(mpc: Mpc, x: Shared, width: int, *, exact: bool = False) -> Shared:
    """Along the first axis, to within 0.01. `width` bits hold the difference of any two values, with its sign."""
    classes = len(x)
    largest = best(mpc, x.moved(0, -1)[None], width)
    powers = follow(mpc, _exponential_line(), x - largest, width, exact=exact)
    line = power_line(-1, ONE * 7 // 8, ONE * classes, ONE * 8 / 7, 6)
    scale = follow(mpc, line, powers.sum(0)[None], FRACTION + classes.bit_length() + 2, exact=exact)
    return mpc.rescale(mpc.multiply(powers, scale), FRACTION, exact=exact)


@cache
def _pairings(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The two sides of each duel; and, `[rivals, count]`, each entry's duels and whether it is the earlier side."""
    earlier, later = np.triu_indices(count, 1)
    duel = np.zeros((count, count), int)
    duel[earlier, later] = np.arange(len(earlier))
    duel[later, earlier] = np.arange(len(earlier))
    rivals = (np.arange(count) + np.arange(1, count)[:, None]) % count
    return earlier, later, duel[np.arange(count), rivals], np.arange(count) < rivals


def _winners(mpc: Mpc, entries: Shared, width: int, *, last: bool) -> Shared:
    """`best`, by comparing every pair."""
    count = entries.shape[-1]
    if count == 1:
        return entries[..., 0]
    scores = entries[0].moved(-1, 0)
    earlier, later, duels, is_earlier = _pairings(count)
    loses = mpc.below(scores[earlier] - scores[later], [0], width)[0]
    beats = loses[duels] ^ is_earlier.reshape(count - 1, count, *[1] * (len(scores.shape) - 1))
    wins = mpc.numbers(mpc.all_of(beats)).moved(0, -1)
    values, chosen = mpc.mask(entries[1:] if last else entries, wins[None])
    return mpc.product(values, chosen, dot)


def best(mpc: Mpc, entries: Shared, width: int, *, without_score: bool = False) -> Shared:
    """Along the last axis, the first entry with the highest score. `entries[0]` are the scores, and the rest go along.

    Two stages of comparing every pair take fewer rounds than a tournament.
    """
    count = entries.shape[-1]
    if count > _ONE_STAGE:
        size = max(2, round((2 * count) ** (1 / 3)))
        filled = concatenate([entries, entries[..., [count - 1] * (-count % size)]], -1) if count % size else entries
        entries = _winners(mpc, filled.reshape(*entries.shape[:-1], -(-count // size), size), width, last=False)
    elif count == 1 and without_score:
        return entries[1:, ..., 0]
    return _winners(mpc, entries, width, last=without_score)


def argmax(mpc: Mpc, x: Shared, width: int) -> Shared:
    """Shares of the place of the first largest value along the last axis."""
    places = mpc.public(np.broadcast_to(np.arange(x.shape[-1]), x.shape))
    return best(mpc, stack([x, places]), width, without_score=True)[0]


def reciprocal(mpc: Mpc, x: Shared, bits: int) -> Shared:
    """For 0 <= x < 2^bits: 2^(bits + FRACTION) / x to within one part in 10,000, or 0 where x is.

    The same x always gives the same result.
    """
    powers = 1 << np.arange(bits)
    reached = mpc.numbers(~mpc.below(x, powers, bits + 1))
    steps = np.diff(powers[::-1], prepend=0).astype(WORD)
    scale, whole = mpc.mask(reached.each(lambda part: np.einsum("k,zk...->z...", steps, part)), x)
    # Between a half and one, where a line is a good start for Newton's method.
    (mantissa,) = mpc.mask(mpc.rescale(mpc.product(scale, whole) << FRACTION, bits, exact=True))
    guess = mpc.rescale(round(48 / 17 * ONE**2) - mantissa.shared * round(32 / 17 * ONE), FRACTION, exact=True)
    for _ in range(2):
        (factor,) = mpc.mask(guess)
        guess = mpc.rescale(mpc.multiply(factor, 2 * ONE**2 - mpc.product(mantissa, factor)), 2 * FRACTION, exact=True)
    return mpc.multiply(guess, scale)
