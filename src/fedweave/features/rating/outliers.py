"""Ratings that are off the scale, such as 99 for "none" among stars."""

from collections.abc import Sequence

import numpy as np

from fedweave.data.outliers import FEW, Fences, own_fences

_SHOWS_ITS_SCALE = 100
"""So many ratings need no model to tell what is usual."""


def _around(low: float, high: float) -> Fences:
    """A party may have seen only the top of the scale, which may begin at zero."""
    margin = 2 * max(high - low, abs(low), abs(high))
    return Fences(low - margin, high + margin) if margin else Fences()


def off_the_scale(values: np.ndarray, trained: Sequence[float] | None = None) -> np.ndarray:
    """A mask. `trained` are the lowest and the highest rating that a model knows."""
    rated = np.sort(values[~np.isnan(values)])
    if trained and len(rated) < _SHOWS_ITS_SCALE:
        return _around(*trained).outside(values)
    odd = own_fences(rated).outside(values)
    if len(rated) >= 4 * FEW:
        low = rated[FEW - 1]
        high = rated[-FEW]
        # Stars crowd at the top of their scale, and counts of plays thin out.
        if low < high == rated[-max(2 * FEW, len(rated) // 50)]:
            odd |= _around(low, high).outside(values)
    return odd & Fences(*trained).outside(values) if trained else odd
