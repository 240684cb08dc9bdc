"""Finds a party's outliers as its files are read, names their rows, and keeps those rows out of a regression."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells, splits
from fedweave.data.bounds import without_signs
from fedweave.data.columns import LISTED, WIDE, Columns
from fedweave.data.derived import is_derived
from fedweave.data.entities import Entities
from fedweave.data.node_views import take_columns
from fedweave.data.outliers import ABSURD_LABEL, Fences, far_out, own_fences, pooled_fences
from fedweave.data.party import Known, PartyData
from fedweave.data.special import with_codes_as_gaps
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.settings.base import Settings

_REMEDY = "correct it, or list it under data.missing"
_MOST_COLUMNS = 10
"""Of one party, whose outliers are named."""

Outliers = dict[str, tuple[np.ndarray, np.ndarray]]
"""By column, rows and their values."""


def _own_fences(columns: Columns, seen: np.ndarray | None = None) -> dict[str, Fences]:
    """From the rows of a mask, or from all."""
    if seen is not None and not seen.all():
        columns = take_columns(columns, np.flatnonzero(seen))
    mostly_zero = [name for name, numbers in columns.numbers.items() if numbers.rows is not None]
    fences = {}
    if len(mostly_zero) >= WIDE:
        values = np.concatenate([columns.numbers[name].values for name in mostly_zero])
        fences = dict.fromkeys(mostly_zero, pooled_fences(values, np.asarray))
    for name, numbers in columns.numbers.items():
        if name not in fences and not is_derived(name):
            fences[name] = own_fences(numbers.dense(columns.count))
    if columns.listed:
        fences[LISTED] = pooled_fences(columns.listed.matrix.data, np.asarray)
    return fences


def _beyond(columns: Columns, fences: Mapping[str, Fences]) -> Outliers:
    found: Outliers = {}
    for name in (name for name in fences if name in columns.numbers):
        numbers = columns.numbers[name]
        far = np.flatnonzero(fences[name].outside(numbers.values))
        found[name] = (far if numbers.rows is None else numbers.rows[far], numbers.values[far])
    if columns.listed and LISTED in fences:
        matrix = columns.listed.matrix
        far = np.flatnonzero(fences[LISTED].outside(matrix.data))
        found[LISTED] = (matrix.indices[far], matrix.data[far])
    return {name: one for name, one in found.items() if len(one[0]) and not is_derived(name)}


def _located(data: PartyData, tables: Mapping[str, Table], name: str, values: np.ndarray, then: str) -> Iterator[str]:
    """Messages with the file and row of each such value in a column of this name."""
    name = "value" if name == LISTED else name
    gaps = cells.gap_words(with_codes_as_gaps(data.keys, name))
    for table in tables.values():
        if name in table.columns:
            with suppress(InputError):  # Another table may have words under the same name.
                written = cells.as_numbers(without_signs(table, name)[0], name, gaps, "")
                rows = np.flatnonzero(np.isin(written, values))
                yield from table.locate.each(rows, lambda row, written=written: f"{far_out(written[row], name)}{then}")


def _warn(data: PartyData, tables: Mapping[str, Table], found: Outliers, effect: str, problems: Problems) -> None:
    furthest_first = sorted(found, key=lambda name: -np.abs(found[name][1]).max())
    for name in furthest_first[:_MOST_COLUMNS]:
        for message in _located(data, tables, name, found[name][1], f"{effect}; {_REMEDY}"):
            problems.warn(message)
    if len(found) > _MOST_COLUMNS:
        problems.warn(
            f"{data.source}: {len(found) - _MOST_COLUMNS:,} more columns hold values far outside their others"
        )


def _label_outliers(data: PartyData, tables: Mapping[str, Table], problems: Problems) -> Outliers:
    """Adds an error for a label that is past belief."""
    found: Outliers = {}
    for name, label in zip(data.keys.label, data.labels, strict=False):
        if not isinstance(label, np.ndarray) or label.ndim > 1:
            continue
        fences = own_fences(np.where((data.split == splits.NONE) | ~data.until_testing(), np.nan, label))
        far = fences.outside(label) & (data.split != splits.NONE)
        absurd = far & fences.outside(label, ABSURD_LABEL)
        if absurd.any():
            problems.errors += _located(data, tables, name, label[absurd], f"; {_REMEDY}")
        elif far.any():
            found[name] = (np.flatnonzero(far), label[far])
    return found


def _rows(found: Outliers, count: int) -> np.ndarray:
    mask = np.zeros(count, bool)
    for rows, _ in found.values():
        mask[rows] = True
    return mask


def _set_aside(data: PartyData, rows: np.ndarray) -> PartyData:
    """A label holder takes these rows out of its split. Any other party of a vertical job does not align them."""
    if not rows.any():
        return data
    if data.labels:
        return replace(data, split=np.where(rows, splits.NONE, data.split).astype(data.split.dtype))
    keys = data.content.keys
    unmatched = pc.binary_join_element_wise(keys, pa.scalar(data.name, keys.type), pa.scalar("\0", keys.type))
    return replace(data, content=replace(data.content, keys=pc.if_else(rows, unmatched, keys)))


def _sets_rows_aside(job: Settings, data: PartyData) -> bool:
    """One row can outweigh all others in a squared error, but not in a count of hits or a rank.

    Under differential privacy no row may decide whether another trains.
    """
    if job.privacy.unit:
        return False
    if data.labels:
        return isinstance(data.labels[0], np.ndarray)
    return job.is_regression and isinstance(data.content, Entities) and data.history is None


def screened(job: Settings, data: PartyData, tables: Mapping[str, Table], problems: Problems) -> PartyData:
    """The data to train on. Its outliers become warnings, or errors where they are absurd labels."""
    bounded = ", so a model may bound it"
    for part in data.parts.values():
        _warn(data, tables, _beyond(part.columns, _own_fences(part.columns)), bounded, problems)
    inputs = _beyond(data.columns, _own_fences(data.columns, data.until_testing()))
    labels = _label_outliers(data, tables, problems)
    if not _sets_rows_aside(job, data):
        _warn(data, tables, inputs, bounded, problems)
        _warn(data, tables, labels, "", problems)
        return data
    _warn(data, tables, inputs, ", so its row neither trains nor is measured", problems)
    _warn(data, tables, labels, ", so its row neither trains nor validates", problems)
    # Leaving out a test row for its label would flatter the model.
    by_label = _rows(labels, len(data.ids)) & (data.split != splits.TEST)
    return _set_aside(data, _rows(inputs, len(data.ids)) | by_label)


def warn_at_prediction(data: PartyData, tables: Mapping[str, Table], known: Known, problems: Problems) -> None:
    """Names the values that lie beyond the model's fences."""
    effect = " in training, so the model does not take it at face value"
    _warn(data, tables, _beyond(data.columns, known.fences.get(None, {})), effect, problems)
    for name, part in data.parts.items():
        _warn(data, tables, _beyond(part.columns, known.fences.get(name, {})), effect, problems)
