"""Guesses a job from a table with a row for each step and a column for each sensor, and the sensors' edges."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.surveys.base import (
    Found,
    Survey,
    Surveyor,
    called,
    find_tables,
    is_unique,
    label_candidates,
    named_ends,
    with_word,
)
from fedweave.data.surveys.rows import holds_edges
from fedweave.data.tables import INDEX_COLUMN, Table
from fedweave.errors import InputError
from fedweave.features.forecasting.clock import is_dated
from fedweave.features.forecasting.settings import STEP, TASK
from fedweave.settings.tables import Party

_TIMES = (STEP, "time", "timestamp", "datetime", "date", "day", "hour", "t")


def _time_column(table: Table, given: Party) -> str | None:
    if given.time is not None:
        return given.time if given.time in table.columns else None
    first = list(table.columns)[:1]
    names = [*called(table.columns, _TIMES), *with_word(first, _TIMES)]
    names += [name for name in first if INDEX_COLUMN.fullmatch(name) or is_dated(table, name)]
    return next((name for name in names if is_unique(table, name)), None)


def _holds_numbers(table: Table, name: str, given: Party) -> bool:
    try:
        cells.as_numbers(table, name, cells.gap_words(given), "")
    except InputError:
        return False
    return True


def _ends(found: Found, sensors: list[str], given: Party) -> tuple[str, str] | None:
    """The two columns in which a table names these sensors, if it is their edges."""
    table = found.table
    named = named_ends(found.table, given)
    ends = (named[0][0], named[1][0]) if named else tuple(table.columns)[:2]
    if len(ends) < 2 or not (named or len(table.columns) <= 3):
        return None
    ids = pa.array(sensors, pa.large_string())
    touches = np.any([cells.positions(cells.as_text(table, name), ids) >= 0 for name in ends], axis=0)
    return (ends[0], ends[1]) if 2 * touches.sum() > len(table) or (named and not len(table)) else None


def _survey(series: Found, column: str, others: list[Found], given: Party) -> Survey:
    table = series.table
    result = Survey({"series": series.paths}, TASK, {"time": column})
    names = [name for name in table.columns if name != column and name not in given.ignore]
    for one in others:
        ends = None if "edges" in result.files else _ends(one, names, given)
        if ends:
            result.files["edges"] = one.paths
            result.keys |= {"source": ends[0], "target": ends[1]}
            weights = called(one.table.columns, ("weight",))
            if weights:
                result.keys["weight"] = weights[0]
            unused = [name for name in one.table.columns if name not in result.keys.values()]
            if unused:
                result.notes.append(
                    f"{', '.join(unused[:5])} could be data.weight, if it is larger for closer sensors."
                )
        else:
            result.notes.append(f"{one.paths[0]} is left out: it looks like neither the series nor their edges")
    return result


class SeriesTable(Surveyor):
    tasks = (TASK,)
    rank = 30
    looks_vertical = True

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        """Unasked, it claims times and numbers if edges name their columns, or if nothing could be a label."""
        try:
            found = find_tables(folder, given)
        except InputError:
            if task:
                raise
            return None  # Whoever claims the folder says what is wrong with it.
        for one in sorted(found, key=lambda one: len(one.table.columns), reverse=True):
            column = _time_column(one.table, given)
            if column is None or len(one.table.columns) < 2 or (not task and holds_edges(one.table, given)):
                continue
            result = _survey(one, column, [other for other in found if other is not one], given)
            sensors = [name for name in one.table.columns if name != column]
            unlabelled = len(found) == 1 and not label_candidates(sensors, given) and not INDEX_COLUMN.fullmatch(column)
            if task or ("edges" in result.files and len(one.table)):
                return result
            if unlabelled and all(_holds_numbers(one.table, name, given) for name in sensors):
                result.notes.append("No table of edges names the sensors, so each is forecast from its own past.")
                return result
        if task:
            raise InputError(
                f"{folder}: found no table with a row for each step and a column for each sensor; "
                "name its column of times with --set data.time=COLUMN"
            )
        return None

    def usual_keys(self, task: str, *, has_edges: bool) -> dict[str, Any]:
        return {"source": "src", "target": "dst"} if has_edges else {}


SURVEYORS = (SeriesTable(),)
