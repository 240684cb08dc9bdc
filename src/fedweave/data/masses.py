"""What each party tells of its sample weights, and the unit that follows from that for all."""

import math
from decimal import ROUND_CEILING, Context
from typing import Self

import numpy as np
from pydantic import BaseModel

from fedweave.errors import InputError

MOST_REPEATS = 100
"""Whole weights that average no more stand for so many rows. Any others are in a unit of their own, as money is."""
_DIGITS = 3


def _rounded_up(total: float) -> float:
    """So that it bounds what the party can add on shares."""
    return float(Context(_DIGITS, ROUND_CEILING).create_decimal(f"{total:.12g}"))


def _are_repeats(weights: np.ndarray) -> bool:
    return not np.any(weights % 1) and weights.sum() <= MOST_REPEATS * len(weights)


def _usual(weights: np.ndarray) -> float:
    """Their mean, and a whole number if they are repeats."""
    mean = float(weights.mean()) if len(weights) else 1.0
    return math.ceil(mean) if _are_repeats(weights) else mean


class Mass(BaseModel, frozen=True):
    """The summed weights, as they are written, of the rows that train and of those that validate."""

    train: float
    val: float
    whole: bool = True
    """Whether each weight is a number of repeats."""

    @classmethod
    def of(cls, train: np.ndarray, val: np.ndarray, least: int) -> Self:
        """Repeats add up to a count of rows, and other weights are told to three digits.

        Nothing is told of fewer than `least` validation rows: each counts as the mean training row.
        """
        if 0 < len(train) < least:
            raise InputError(
                f"data.sample_weight: a party has fewer than privacy.min_count = {least} training rows, so the sum of "
                "their weights would show each; add rows, or leave that party out"
            )
        if len(val) < least:
            val = np.full(len(val), _usual(train))
        whole = _are_repeats(train) and _are_repeats(val)
        told = float if whole else _rounded_up
        return cls(train=told(math.fsum(train)), val=told(math.fsum(val)), whole=whole)

    def __add__(self, other: "Mass") -> "Mass":
        return Mass(train=self.train + other.train, val=self.val + other.val, whole=self.whole and other.whole)


class Weighing(BaseModel, frozen=True):
    """How a model counts its sample weights. Those that are no repeats are divided by their mean."""

    unit: float = 1.0
    mean: float = 1.0
    """Of the training rows' weights, in that unit."""
    whole: bool = False
    pooled: bool = False
    """Whether the rows are those of several parties."""
    classes: list[list[int]] | None = None
    """The weight of each class in the training rows, in that unit."""

    @classmethod
    def of(cls, mean: float, *, whole: bool, pooled: bool) -> Self:
        """`mean` is of the training rows' weights as they are written."""
        return cls(mean=mean, whole=True, pooled=pooled) if whole else cls(unit=mean, pooled=pooled)
