"""One party's columns, made fit for a linear model that is trained by least squares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np
import scipy.linalg

from fedweave.trees.bins import common_categories

_TAIL = 0.01
_DEPENDENT = 1e-9
"""A direction of standardised columns with less variance than this is taken to have none."""
_LONE = 0.9
"""A row with more leverage all but makes up a direction by itself."""


def _fence(values: np.ndarray, ranks: Sequence[int]) -> tuple[float, float]:
    """One range beyond the range of all but the most extreme values, by the first of the ranks that leaves one."""
    values = np.sort(values[~np.isnan(values)])
    for rank in (rank for rank in ranks if 2 * rank <= len(values)):
        low = values[rank - 1]
        high = values[-rank]
        if low < high:
            return 2 * low - high, 2 * high - low
    middle = values[len(values) // 2] if len(values) else 0.0
    return middle, middle


def _raw(
    numbers: Sequence[np.ndarray], categories: Sequence[np.ndarray], flagged: np.ndarray, hot: np.ndarray
) -> np.ndarray:
    flags = [np.isnan(numbers[index]) for index in flagged] + [categories[column] == value for column, value in hot]
    return np.column_stack([np.zeros((len([*numbers, *categories][0]), 0)), *numbers, *flags])


@dataclass(frozen=True)
class Fenced:
    """Numbers, then a flag for each of those with gaps, then one for each category. Outliers are drawn in."""

    flagged: np.ndarray
    hot: np.ndarray
    """`[count, 2]`: a column of categories, and one of its most frequent values."""
    low: np.ndarray
    high: np.ndarray
    fill: np.ndarray

    @classmethod
    def fit(
        cls, numbers: Sequence[np.ndarray], categories: Sequence[np.ndarray], *, fewest: int, tight: bool
    ) -> "Fenced":
        """A column that stands out in under `fewest` rows becomes constant. `tight` fences a hundredth at each end."""
        flagged = np.flatnonzero([np.isnan(values).any() for values in numbers])
        kept = common_categories(categories, [values.max() + 1 for values in categories], np.asarray)
        hot = np.array([(column, one) for column, some in enumerate(kept) for one in some], np.int64).reshape(-1, 2)
        raw = _raw(numbers, categories, flagged, hot)
        ranks = [max(fewest, int(_TAIL * len(raw))), fewest] if tight else [fewest]
        low, high = np.array([_fence(values, ranks) for values in raw.T]).reshape(-1, 2).T
        fill = np.nansum(raw.clip(low, high), axis=0) / np.maximum((~np.isnan(raw)).sum(axis=0), 1)
        return cls(flagged, hot, low, high, fill)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Fenced":
        return cls(*(arrays[one.name] for one in fields(cls)))

    def matrix(self, numbers: Sequence[np.ndarray], categories: Sequence[np.ndarray]) -> np.ndarray:
        raw = _raw(numbers, categories, self.flagged, self.hot)
        return np.where(np.isnan(raw), self.fill, raw.clip(self.low, self.high))


@dataclass(frozen=True)
class Whitening:
    """In the coordinates `(x - mean) @ basis`, the Hessian of a ridge fit to these columns alone is the identity."""

    mean: np.ndarray
    basis: np.ndarray
    penalty: np.ndarray
    """The ridge's part of that Hessian, a diagonal."""
    rank: int
    """How many of the columns are independent."""

    @classmethod
    def fit(cls, x: np.ndarray, l2: float, *, hide_lone_rows: bool) -> "Whitening":
        """`l2` weighs the squared weights of standardised columns against the summed squared errors.

        With `hide_lone_rows`, directions that single rows make up are left out: a sum along one is that row's term.
        """
        mean = x.mean(axis=0)
        deviation = x.std(axis=0)
        scale = np.divide(1, deviation, out=np.zeros_like(mean), where=(np.ptp(x, axis=0) > 0) & (deviation > 0))
        standard = (x - mean) * scale
        axes = np.eye(x.shape[1])
        rank = None
        covariance = standard.T @ standard / len(x)
        while True:
            variances, turned = np.linalg.eigh(axes.T @ covariance @ axes)
            axes = axes @ turned[:, variances > _DEPENDENT]
            variances = variances[variances > _DEPENDENT]
            rank = len(variances) if rank is None else rank
            along = standard @ axes
            lone = np.square(along) @ (1 / variances) > _LONE * len(x)
            if not (hide_lone_rows and lone.any()):
                break
            axes = axes @ scipy.linalg.null_space(along[lone])
        curvature = variances + l2 / len(x)
        return cls(mean, scale[:, None] * axes / np.sqrt(curvature), l2 / len(x) / curvature, rank)
