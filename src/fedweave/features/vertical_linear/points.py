"""A scorecard's points, as each party writes them for its own bins."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from fedweave.core.vertical.session import Holding
from fedweave.features.vertical_linear.evidence import Evidence
from fedweave.settings.tables import Model

SLOPE = "the scale of the points"


def points_scale(model: Model) -> tuple[float, float]:
    """The points at even odds, and those that each unit of the log odds of being bad takes away."""
    factor = model.points_to_double / math.log(2)
    return model.base_points - factor * math.log(model.base_odds), factor


def _points(
    holding: Holding, found: Evidence, mean: np.ndarray, weights: np.ndarray, scale: float
) -> list[dict[str, Any]]:
    """A column that is not selected has one row, without points."""
    features = holding.features
    rows = list[dict[str, Any]]()
    categories = list(features.categories.values())
    columns = found.coarse.columns
    names = [*features.numbers, *features.sparse, *features.categories]
    for column, place in enumerate(found.coarse.kept.tolist()[: len(names)]):
        name = names[place]
        groups = np.flatnonzero(columns == column)
        row = {"column": name, "bin": "(not selected)", "rows": int(found.sizes[groups].sum()), "woe": None}
        row |= {"iv": float(found.information[column]), "points": None}
        if not found.weights[groups].any():
            rows.append(row)
            continue
        bins = [
            (found.coarse.describe(one, categories), found.sizes[one], found.weights[one]) for one in groups.tolist()
        ]
        if found.coarse.groups[found.coarse.bins.starts[place]] < 0:
            bins.append(("(missing or other)", 0, 0.0))
        for title, size, woe in bins:
            points = scale * weights[column, 0] * (woe - mean[column])
            rows.append(row | {"bin": title, "rows": int(size), "woe": float(woe), "points": float(points)})
    return rows


def scorecard(model: Model, cards: Iterable[Any], slope: float, intercept: float | None) -> list[dict[str, Any]]:
    """A card is a holding, its evidence, and each column's mean and weight. Only the holder has the `intercept`."""
    even, factor = points_scale(model)
    rows = [
        row
        for holding, found, mean, weights in cards
        for row in _points(holding, found, mean, weights, -factor * slope)
    ]
    if intercept is None:
        return rows
    base = dict.fromkeys(("column", "bin", "rows", "woe", "iv"))
    return [base | {"bin": "(every row)", "points": even - factor * intercept}, *rows]
