"""Proposes names for the columns of files that have no header, from what they hold and what they are called."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedweave.data import cells
from fedweave.data.surveys.base import (
    NODE_FILES,
    distinct_cells,
    first_columns,
    is_unique,
    look_alike,
    name_words,
    tables_in,
    with_word,
)
from fedweave.data.tables import Table, lacks_header, open_table
from fedweave.data.time_units import NUMBERS, forms_in
from fedweave.errors import InputError
from fedweave.settings.tables import OTHER_COLUMNS, Party

_EDGE_FILES = ("edges", "edge", "edgelist", "links", "cites")
_LABEL_FILES = ("labels", "label", "classes", "target", "targets")
_RATING_FILES = ("ratings", "rating")
_WIDEST_EDGES = 6
_FEW_VALUES = 20
_SPELT_OUT = 12


def _is_whole(table: Table, name: str) -> bool:
    """Whether the column can hold ids: any text, but no fractions."""
    values = cells.plain_numbers(table.columns[name])
    return values is None or not np.any(values % 1)


def _rest(table: Table, start: int) -> list[str]:
    """By their place, except that the first to hold times is called so."""
    names = list(table.columns)[start:]
    timed = [name for name in names[:_SPELT_OUT] if forms_in(table.columns[name]) - {NUMBERS}]
    return ["time" if [name] == timed[:1] else name for name in names]


def _holds_stars(table: Table, name: str) -> bool:
    values = cells.plain_numbers(table.columns[name])
    return values is not None and 2 < len(np.unique(values)) <= 10 and values.min() > 0 and values.max() in (4, 5, 10)


def _id_name(table: Table, others: Sequence[Table]) -> str | None:
    """What another table calls the ids in this one's first column, if one lists them."""
    ids = distinct_cells(table, next(iter(table.columns)))
    for other in others:
        for name in first_columns(other)[:3]:
            if (
                not name.startswith("column_")
                and is_unique(other, name)
                and np.mean(cells.positions(distinct_cells(other, name), ids) >= 0) > 0.5
            ):
                return name
    return None


def _names_nodes(table: Table, name: str, others: Sequence[Table]) -> bool:
    ends = distinct_cells(table, name)
    lists = (distinct_cells(other, one) for other in others for one in first_columns(other)[:1])
    return any(len(ends) > 2 and np.mean(cells.positions(ends, ids) >= 0) > 0.5 for ids in lists)


def _proposed(path: Path, table: Table, others: Sequence[Table], given: Party, *, rates: bool | None) -> list[str]:
    """`others` are the folder's other tables. `rates` says whether the task is one of ratings, if that is known."""
    words = name_words(path.name)
    first, *rest = table.columns
    is_id = is_unique(table, first) and _is_whole(table, first)
    could_join = 0 < len(rest) < _WIDEST_EDGES and _is_whole(table, first) and _is_whole(table, rest[0])
    is_called_edges = bool(set(words) & set(_EDGE_FILES))
    is_called_otherwise = bool(set(words) & {*NODE_FILES, *_LABEL_FILES}) and not is_called_edges
    if could_join and len(rest) > 1 and rates is not False and not is_called_edges:
        are_stars = not is_id and _holds_stars(table, rest[1]) and not _names_nodes(table, rest[0], others)
        if rates or are_stars or set(words) & set(_RATING_FILES):
            return ["user", "item", "rating", *_rest(table, 3)]
    if could_join and not is_called_otherwise:
        has_many = len(distinct_cells(table, rest[0])) > min(_FEW_VALUES, len(table) // 4)
        joins = look_alike(table, first, rest[0]) or _names_nodes(table, rest[0], others)
        if is_called_edges or (has_many and (joins if len(rest) > 1 else not is_id or joins)):
            return [given.source[0], given.target[0], *_rest(table, 2)]
    if set(words) & {"feat", "features"} and len(rest) in (1, 2) and could_join and not is_id:
        return ["node", "feature", "value"][: len(table.columns)]
    names = _rest(table, 0)
    values = cells.plain_numbers(table.columns[first])
    if is_id and (others or values is None or np.all(np.diff(values) == 1)):
        names[0] = _id_name(table, others) or given.id[0]
    is_labelled_elsewhere = any(with_word([Path(other.name).name], _LABEL_FILES) for other in others)
    is_few = rest and len(distinct_cells(table, rest[-1])) <= min(_FEW_VALUES, len(table) // 2)
    if rest and (set(words) & set(_LABEL_FILES) or (is_few and not is_labelled_elsewhere)):
        names[-1] = given.label[0]
    return names


def _as_given(path: Path, width: int, columns: Mapping[str, list[str]]) -> list[str] | None:
    """Of the names that the user has set, those that fit this file, going by its width and else by its name."""
    fitting = {
        key: names
        for key, names in columns.items()
        if len(names) == width or (OTHER_COLUMNS in names and len(names) <= width + 1)
    }
    return max(fitting.items(), key=lambda item: item[0].rstrip("s") in path.name.lower(), default=("", None))[1]


def _shortened(names: list[str]) -> list[str]:
    """With the longest run of names by place left to `OTHER_COLUMNS`."""
    if len(names) <= _SPELT_OUT:
        return names
    own = [-1, *(place for place, name in enumerate(names) if name != f"column_{place + 1}"), len(names)]
    longest = int(np.argmax(np.diff(own)))
    return [*names[: own[longest] + 1], OTHER_COLUMNS, *names[own[longest + 1] :]]


def _starts_with_nodes(table: Table, others: Sequence[Table]) -> bool:
    """Whether its first two names are ids in another table, as in a list of edges between people."""
    top = set(list(table.columns)[:2])
    lists = (distinct_cells(other, one) for other in others for one in first_columns(other)[:1])
    return 1 < len(table.columns) <= _WIDEST_EDGES and any(top <= set(ids.to_pylist()) for ids in lists)


def with_proposed_names(folder: Path, given: Party, *, rates: bool | None) -> Party:
    """The keys, with `columns` also by the path of each file that has no header."""
    paths = tables_in(folder) if folder.is_dir() else []
    bare = [path for path in paths if lacks_header(path, given)]
    if not bare and len(paths) < 2:
        return given

    def opened(path: Path, *, is_bare: bool) -> Table:
        columns = {str(path): [OTHER_COLUMNS]} if is_bare else {}
        return open_table(path, str(path), given.model_copy(update={"columns": columns}))

    tables = {}
    for path in paths:
        with suppress(InputError):  # Whoever claims the folder says what is wrong with it.
            tables[path] = opened(path, is_bare=path in bare)
    proposed = {}
    for path, table in tables.items():
        others = [other for other in tables.values() if other is not table]
        if path in bare or _starts_with_nodes(table, others):
            table = table if path in bare else opened(path, is_bare=True)
            # Files with the same columns are parts of one table, and no evidence for each other.
            apart = [other for other in others if list(other.columns) != list(table.columns) or len(table.columns) < 3]
            names = _as_given(path, len(table.columns), given.columns)
            proposed[str(path)] = names or _shortened(_proposed(path, table, apart, given, rates=rates))
    return given.model_copy(update={"columns": given.columns | proposed}) if proposed else given
