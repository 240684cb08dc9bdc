"""A short cut past the readers for a few rows, whose cost there is nearly all by column.

It takes only the columns in which every cell is beyond doubt: usual numbers, categories as the model spells them, and
nulls. Any other column, and so every error and warning, is left to the readers.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.columns import Columns, Numbers
from fedweave.data.outliers import Fences
from fedweave.data.schema import Schema
from fedweave.data.special import special_codes
from fedweave.names import folded
from fedweave.settings.tables import DataKeys

FEW_ROWS = 32
_WHOLE = 2**53
"""Up to here a float holds every whole number."""
_NUMERAL = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,20})?")


def _is_frame(table: Any) -> bool:
    return hasattr(table, "iloc") and hasattr(table, "columns")


def column_names(table: Any) -> list[Any] | None:
    """Of a pandas or Arrow table, without an index. None for any other source."""
    if isinstance(table, pa.Table):
        return table.column_names
    return table.columns.tolist() if _is_frame(table) else None


def _is_null(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _is_simple(kind: pa.DataType) -> bool:
    is_number = pa.types.is_integer(kind) or kind in (pa.float64(), pa.float32())
    return is_number or kind in (pa.string(), pa.large_string(), pa.null())


class PlainCells:
    def __init__(self, schema: Schema, keys: DataKeys) -> None:
        features = schema.features
        gaps = cells.gap_words(keys)
        left = {*map(folded, keys.named_columns()), *(schema.times or ())} - {*map(folded, keys.categorical)}
        free = {name for name in features.kinds if folded(name) not in left and not special_codes(keys, name)}
        has_gap_codes = any(re.search(r"\d", word) for word in gaps)
        self._has_point = keys.decimal != ","
        self._fences = {name: one for name, one in features.fences.items() if name in free and not has_gap_codes}
        self._categories = {
            name: (
                {word: code for code, word in enumerate(words) if word not in gaps},
                pa.array(words, pa.large_string()),
            )
            for name, words in features.categories.items()
            if name in free
        }

    def _numbers(self, column: Sequence[Any], fences: Fences) -> Numbers | None:
        values = []
        for cell in column:
            is_numeral = isinstance(cell, str) and self._has_point and _NUMERAL.fullmatch(cell)
            value = float(cell) if is_numeral else cell
            if _is_null(value):
                values.append(math.nan)
            elif isinstance(value, int | float) and abs(value) < _WHOLE and fences.low <= value <= fences.high:
                values.append(value)
            else:
                return None
        return Numbers(np.array(values, np.float64))

    def _words(self, column: Sequence[Any], name: str) -> Words | None:
        known, names = self._categories[name]
        codes = []
        for cell in column:
            word = str(cell) if type(cell) is int else cell
            if _is_null(word):
                codes.append(-1)
            elif isinstance(word, str) and word in known:
                codes.append(known[word])
            else:
                return None
        return Words(np.array(codes, np.int32), names)

    def take(self, table: Any) -> tuple[Any, Columns]:
        """The table without its plain columns, and those columns. One is always left, to count the rows."""
        names = column_names(table)
        if not names or not 0 < len(table) <= FEW_ROWS or max(Counter(names).values()) > 1:
            return table, Columns(0)
        if _is_frame(table):
            held = dict(zip(names, table.to_numpy(object).T.tolist(), strict=True))
        else:
            typed = zip(names, table.columns, strict=True)
            held = {name: column.to_pylist() for name, column in typed if _is_simple(column.type)}
        plain = Columns(len(table))
        rest: list[int] = []
        for place, name in enumerate(names):
            column: Numbers | Words | None = None
            if name in held and (rest or place < len(names) - 1):
                column = self._numbers(held[name], self._fences[name]) if name in self._fences else None
                column = self._words(held[name], name) if name in self._categories else column
            if isinstance(column, Numbers):
                plain.numbers[name] = column
            elif isinstance(column, Words):
                plain.categories[name] = column
            else:
                rest.append(place)
        return (table.take(rest, axis=1) if _is_frame(table) else table.select(rest)), plain
