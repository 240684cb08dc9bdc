"""Trees whose output only rises, or only falls, with some columns.

A split on such a column puts a wall between its sides, halfway between their values, which no leaf below it may pass.
"""

import numpy as np

BARRED = 2
"""As a column's sign, beside 1, -1 and 0 for a free one: no tree may split it."""

Bounds = tuple[float, float]
UNBOUNDED: Bounds = -np.inf, np.inf


def goes_wrong_way(signs: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For splits on columns with these signs, whose sides have these values."""
    return (signs == BARRED) | (signs * (right - left) < 0)


def child_bounds(bounds: Bounds, sign: int, values: np.ndarray) -> tuple[Bounds, Bounds]:
    """Of the left and the right child, which have these `values`."""
    if not sign:
        return bounds, bounds
    wall = float(np.clip(values, *bounds).mean())
    lower = bounds[0], wall
    upper = wall, bounds[1]
    return (lower, upper) if sign > 0 else (upper, lower)


def bounded(values: np.ndarray, child: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Each node's value, moved inside the walls above it. `signs` are by node, and a child comes after its parent."""
    bounds = np.tile(UNBOUNDED, (len(values), 1))
    for node in np.flatnonzero(child):
        children = slice(child[node], child[node] + 2)
        bounds[children] = child_bounds(tuple(bounds[node]), signs[node], values[children])
    return np.clip(values, *bounds.T)
