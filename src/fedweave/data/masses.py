"""What each party tells of its sample weights, and the unit that follows from that for all."""

import math
from decimal import ROUND_CEILING, Context
from typing import Self

import numpy as np
from pydantic import BaseModel

MOST_REPEATS = 100
"""Whole weights that average no more stand for so many rows. Any others are in a unit of their own, as money is."""
_DIGITS = 3


def _told(weights: np.ndarray, least: int, *, exact: bool) -> float:
    """Their sum, rounded up, so that it bounds what the party can add on shares."""
    total = math.fsum(weights)
    if exact and len(weights) >= least:
        return total
    digits = _DIGITS if len(weights) >= least else 1
    return float(Context(digits, ROUND_CEILING).create_decimal(f"{total:.12g}"))


def _are_repeats(weights: np.ndarray) -> bool:
    return not np.any(weights % 1) and weights.sum() <= MOST_REPEATS * len(weights)


class Mass(BaseModel, frozen=True):
    """The summed weights, as they are written, of the rows that train and of those that validate."""

    train: float
    val: float
    whole: bool = True
    """Whether each weight is a number of repeats."""

    @classmethod
    def of(cls, train: np.ndarray, val: np.ndarray, least: int) -> Self:
        """Repeats add up to a count of rows. Other weights are told to three digits, and those of a few rows to one."""
        whole = _are_repeats(train) and _are_repeats(val)
        return cls(train=_told(train, least, exact=whole), val=_told(val, least, exact=whole), whole=whole)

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
