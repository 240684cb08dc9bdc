"""A party's feature columns, before any are scaled or encoded."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.notation import ANY_DATE, DRESSED
from fedweave.data.special import code_column, read_codes, special_codes, with_codes_as_gaps
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.names import ByName
from fedweave.settings.tables import DataKeys

ColumnKind = Literal["number", "category", "empty"]

LISTED = ""
"""Stands among the names of columns for the values of the long `features` table."""

WIDE = 64
"""A table is wide and sparse if this many of its columns are at least nine tenths zero."""

_DRESSED_NUMBER = r"^[(+-]?\s?[$€£¥]?\s?[+-]?\d[\d.,'\s\x{a0}\x{202f}]*[%$€£¥]?[)-]?$"
_REMEDY = ", list a word for gaps under data.missing, or list the column under data.categorical or data.ignore"


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


@dataclass(frozen=True)
class Numbers:
    """A column of numbers, NaN for a gap. If it is mostly zero, only the other `rows` are kept."""

    values: np.ndarray
    rows: np.ndarray | None = None

    @classmethod
    def of(cls, values: np.ndarray) -> "Numbers":
        if np.count_nonzero(values) * 4 > len(values):
            return cls(values)
        rows = np.flatnonzero(values)
        return cls(values[rows], rows)

    def dense(self, count: int) -> np.ndarray:
        values = np.zeros(count)
        values[slice(None) if self.rows is None else self.rows] = self.values
        return values

    def stored(self, chosen: np.ndarray) -> np.ndarray:
        """The values kept for the rows of a mask; any others there are zero."""
        return self.values[chosen if self.rows is None else chosen[self.rows]].astype(np.float64)

    def nonzero(self) -> tuple[np.ndarray, np.ndarray]:
        if self.rows is not None:
            return self.rows, self.values
        rows = np.flatnonzero(self.values)
        return rows, self.values[rows]


@dataclass(frozen=True)
class Listed:
    """The long `features` table, as a CSC matrix `[num_nodes, len(names)]`."""

    names: pa.Array
    matrix: Any

    def select(self, names: list[str]) -> Any:
        """These features as a CSC matrix; one that is not held is zero."""
        padded = scipy.sparse.hstack([self.matrix, scipy.sparse.csc_array((self.matrix.shape[0], 1))], "csc")
        return padded[:, cells.positions(pa.array(names, self.names.type), self.names)]


@dataclass
class Columns:
    """By name. A column that holds nothing is in both, since others decide which it is."""

    count: int
    """Of rows."""
    numbers: dict[str, Numbers] = field(default_factory=dict)
    categories: dict[str, Words] = field(default_factory=dict)
    listed: Listed | None = None
    subjects: np.ndarray | None = field(default=None, compare=False)
    """Where one id can have several rows: for each row, a number that stands for its id."""

    def __post_init__(self) -> None:
        self.numbers = ByName(self.numbers)
        self.categories = ByName(self.categories)

    def kinds(self) -> dict[str, ColumnKind]:
        kinds: dict[str, ColumnKind] = dict.fromkeys(self.numbers, "number")
        for name in self.categories:
            kinds[name] = "empty" if name in self.numbers else "category"
        return kinds

    def add_empty(self, name: str) -> None:
        self.numbers[name] = Numbers(np.full(self.count, np.nan, np.float32))
        self.categories[name] = Words(np.full(self.count, -1, np.int32), pa.array([], pa.large_string()))


def _guess(table: Table, name: str, keys: DataKeys) -> Numbers | Words:
    """Numbers, if most cells or nearly all distinct values are. A stray word among numbers is an error."""
    gaps = cells.gap_words(keys)
    if name in keys.categorical:
        return cells.as_words(table, name, gaps)
    values = cells.quick_numbers(table, name)
    if values is not None:
        return Numbers.of(cells.checked_numbers(table, name, values, gaps))
    words = cells.as_plain_words(table, name, gaps)
    counts = words.counts()
    readable = ~np.isnan(cells.word_values(words))
    # "yes", "no" and "maybe" are three categories, not a boolean with a stray word.
    numeric = (readable & words.matching(r"\d")) | words.matching(f"{_DRESSED_NUMBER}|{DRESSED}|{ANY_DATE}")
    if readable.all() or counts[numeric].sum() > counts[~numeric].sum() or numeric.sum() > 10 * (~numeric).sum():
        return Numbers.of(cells.as_numbers(table, name, gaps, _REMEDY))
    return cells.as_words(table, name, gaps)


def _warn_of_codes(table: Table, name: str, problems: Problems) -> None:
    """Leading zeros give away a postcode or branch number, which is no quantity."""
    start = table.columns[name].slice(0, 200)
    if cells.is_text(start):
        row = pc.index(pc.match_substring_regex(start.cast(pa.large_string()), r"^0\d+$"), True).as_py()
        if row >= 0:
            problems.warn(
                f"{table.locate(row)}: {start[row].as_py()!r:.60} in column {name!r} is read as a number; "
                "if it is a code, list the column under data.categorical"
            )


def read_columns(
    table: Table,
    names: Collection[str],
    keys: DataKeys,
    problems: Problems,
    kinds: Mapping[str, str] | None = None,
) -> Columns:
    """Read feature columns, as the given `kinds` if a model has fixed them, else as they look."""
    columns = Columns(len(table))
    gaps = cells.gap_words(keys)
    for name in names:
        codes = special_codes(keys, name)
        coded = with_codes_as_gaps(keys, name)
        try:
            if kinds is None:
                column = _guess(table, name, coded)
                if codes and isinstance(column, Words):
                    column = cells.as_words(table, name, gaps)
                if isinstance(column, Numbers):
                    _warn_of_codes(table, name, problems)
                else:
                    column = cells.spelt_alike(table, name, column, problems)
            elif kinds[name] == "number":
                column = Numbers.of(cells.as_numbers(table, name, cells.gap_words(coded), ", as it was in training"))
            else:
                # In a model of 0.2.0, data.missing replaced the usual words, so that "NA" can be a category.
                column = cells.as_words(table, name, keys.missing or gaps)
            if codes and isinstance(column, Numbers):
                columns.categories[code_column(name)] = read_codes(table, name, codes, gaps)
        except InputError as error:
            problems.errors += error.problems
            columns.add_empty(name)
            continue
        if isinstance(column, Words):
            columns.categories[name] = column
        elif column.rows is None and np.isnan(column.values).all():
            columns.add_empty(name)
        else:
            columns.numbers[name] = column
    return columns


def listed_node_columns(table: Table, keys: DataKeys) -> list[str]:
    """The long table names its nodes under "node", or as the node table does."""
    as_in_nodes = len(keys.id) > 1 or ("node" not in table.columns and keys.id[0] in table.columns)
    return keys.id if as_in_nodes else ["node"]


def read_listed(table: Table, ids: pa.Array, keys: DataKeys, problems: Problems) -> Listed:
    """Read rows of node, feature and optional value. Values listed twice add up."""
    node_columns = listed_node_columns(table, keys)
    unknown = set(table.columns) - {*node_columns, "feature", "value", "", *keys.ignore}
    if unknown:
        problems.error(
            f"{table.name}: expected the columns node, feature and value; rename or remove {sorted(unknown)}"
        )
    nodes, node_errors = cells.as_ids(table, node_columns, "the node column")
    features, feature_errors = cells.as_ids(table, ["feature"], "the feature column")
    problems.errors += node_errors + feature_errors
    values = np.ones(len(table))
    if "value" in table.columns:
        values = np.nan_to_num(cells.as_numbers(table, "value", cells.gap_words(keys), "").astype(np.float64))
    rows = rows_of(table, nodes, ids, problems)
    kept = (rows >= 0) & (values != 0)
    encoded = features.filter(kept).dictionary_encode()
    shape = (len(ids), len(encoded.dictionary))
    return Listed(encoded.dictionary, scipy.sparse.csc_array((values[kept], (rows[kept], encoded.indices)), shape))


def rows_of(table: Table, named: pa.Array, ids: pa.Array, problems: Problems) -> np.ndarray:
    """For each row of a side table, the row of its node, or -1. Warns of ids that are no node."""
    rows = cells.positions(named, ids)
    strangers = np.flatnonzero(rows < 0)
    if len(strangers):
        first = f"{table.locate(strangers[0])}: the node table has no id {cells.show_id(named, strangers[0])}"
        if len(strangers) == len(rows):
            problems.error(f"{first}, nor any other listed here; write the ids alike in both, as 7 is not 007 or 7.0")
        else:
            problems.warn(f"{first}; {len(strangers):,} such rows are left out")
    return rows
