"""An interval around each predicted number, by split conformal calibration (Lei et al., 2018).

Each party calibrates on its own validation rows. So the coverage holds for that party's rows, however those of the
others differ, and no residual is sent.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.data.party import PartyData
from fedweave.data.splits import VAL
from fedweave.store.model import StoredModel
from fedweave.store.reference import Intervals

_PREDICTION = "prediction"
_ROUNDING = 1e-9


def fewest_rows(coverage: float) -> int:
    return math.ceil(coverage / (1 - coverage) - _ROUNDING)


def half_width(residuals: np.ndarray, coverage: float) -> float | None:
    rank = math.ceil((len(residuals) + 1) * coverage - _ROUNDING)
    return float(np.sort(residuals)[rank - 1]) if rank <= len(residuals) else None


def residuals(columns: Mapping[str, Any], data: PartyData) -> dict[str, np.ndarray]:
    """By column of predicted numbers, each row's error. NaN where it has no score, no label or only a bound."""
    found = {}
    for place, (name, label) in enumerate(zip(data.keys.label, data.labels, strict=False)):
        column = f"{_PREDICTION}_{name}" if len(data.labels) > 1 else _PREDICTION
        if isinstance(label, np.ndarray) and column in columns:
            errors = np.abs(np.asarray(columns[column], float) - label)
            found[column] = errors if data.sides is None else np.where(data.sides[:, place], np.nan, errors)
    return found


def calibrated(columns: Mapping[str, Any], data: PartyData, coverage: float) -> Intervals | None:
    """From the columns of `predictions.csv`. None if they predict no number."""
    held_out = {name: one[(data.split == VAL) & ~np.isnan(one)] for name, one in residuals(columns, data).items()}
    if not held_out:
        return None
    widths = {name: half_width(one, coverage) for name, one in held_out.items()}
    return Intervals(coverage=coverage, half_widths=widths, rows={name: len(one) for name, one in held_out.items()})


def covered(columns: Mapping[str, Any], data: PartyData, intervals: Intervals | None) -> np.ndarray:
    """For each row, the share of its exact labels that lie in their intervals. NaN where none has one."""
    inside = np.zeros(len(data.ids))
    known = np.zeros(len(data.ids))
    for name, errors in residuals(columns, data).items() if intervals else ():
        width = intervals.half_widths.get(name) if intervals else None
        if width is not None:
            inside += errors <= width
            known += ~np.isnan(errors)
    return inside / np.where(known, known, np.nan)


def with_intervals(columns: Mapping[str, Any], model: StoredModel) -> dict[str, Any]:
    """The columns of `predictions.csv`, and then `lower` and `upper` for each predicted number."""
    intervals = model.reference.intervals
    found = dict(columns)
    for name, width in intervals.half_widths.items() if intervals else ():
        predicted = np.asarray(columns[name], float)
        reach = np.nan if width is None else width
        found[name.replace(_PREDICTION, "lower", 1)] = pa.array(predicted - reach, from_pandas=True)
        found[name.replace(_PREDICTION, "upper", 1)] = pa.array(predicted + reach, from_pandas=True)
    return found
