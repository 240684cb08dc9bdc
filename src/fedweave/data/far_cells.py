"""Outliers among the numbers of edges. These reach a model without passing through the columns' shared scaling."""

import numpy as np

from fedweave.data.outliers import far_out, own_fences
from fedweave.data.tables import Table
from fedweave.errors import Problems


def name_outliers(table: Table, column: str, values: np.ndarray, far: np.ndarray, then: str) -> list[str]:
    """Messages for a mask of rows. `then` gives the effect and the remedy."""
    return table.locate.each(np.flatnonzero(far), lambda row: f"{far_out(values[row], column)}{then}")


def _pulled_in(
    table: Table, column: str, values: np.ndarray, far: np.ndarray, problems: Problems, *, bounded: bool
) -> np.ndarray:
    if not far.any():
        return values
    effect = "so it counts as the nearest of them" if bounded else "and this model takes it as it is"
    for message in name_outliers(table, column, values, far, f", {effect}; correct it if it is wrong"):
        problems.warn(message)
    if not bounded:
        return values
    usual = values[~far]
    return np.where(far, values.clip(np.nanmin(usual), np.nanmax(usual)), values)


def bounded_numbers(table: Table, column: str, values: np.ndarray, problems: Problems, *, bounded: bool) -> np.ndarray:
    """With each outlier at the nearest usual value. Unless `bounded`, they are only named."""
    return _pulled_in(table, column, values, own_fences(values).outside(values), problems, bounded=bounded)


def bounded_weights(table: Table, column: str, values: np.ndarray, problems: Problems, *, bounded: bool) -> np.ndarray:
    """As `bounded_numbers`, but a small weight does no harm, and zero has a meaning."""
    far = values > own_fences(values[values > 0]).high
    return _pulled_in(table, column, values, far, problems, bounded=bounded)
