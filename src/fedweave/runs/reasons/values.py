"""A feature's value as the user wrote it, before any scale or bound."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.columns import Columns
from fedweave.data.derived import is_derived
from fedweave.data.notation import ANY_DATE
from fedweave.data.tables import Table
from fedweave.names import folded
from fedweave.store.explanation import FeatureReason


class Row(NamedTuple):
    columns: Columns
    number: int

    def value(self, name: str) -> float:
        """Of a column of numbers, or of a feature of the long table."""
        columns = self.columns
        if name not in columns.numbers:
            assert columns.listed is not None
            return float(columns.listed.select([name])[self.number, 0])
        numbers = columns.numbers[name]
        value = numbers.dense(columns.count)[self.number]
        if is_derived(name):
            # The last digits are only the rounding of the logarithm.
            return float(f"{np.sign(value) * np.expm1(abs(value)):.13g}")
        # By way of its text, a 32-bit 0.1 stays 0.1.
        return float(str(numbers.values.dtype.type(value)))


def date_columns(tables: Iterable[Table]) -> set[str]:
    """The folded names of those that hold dates, if they are read as numbers at all."""

    def has_dates(column: pa.ChunkedArray) -> bool:
        if cells.is_text(column):
            texts = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
            return bool(pc.any(pc.match_substring_regex(texts, ANY_DATE)).as_py())
        return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))

    return {folded(name) for table in tables for name, column in table.columns.items() if has_dates(column)}


def with_date(reason: FeatureReason, dates: set[str]) -> FeatureReason:
    """A date is read as days since 1970, and so are the mean, the first and the last of several."""
    column = re.sub(r"^derived: (?:mean|least|most) of (.*?)(?: in| out)?$", r"\1", reason.feature)
    if reason.value is None or folded(column) not in dates:
        return reason
    moment = datetime(1970, 1, 1) + timedelta(seconds=round(reason.value * 86_400))
    return reason.model_copy(update={"date": str(moment).removesuffix(" 00:00:00")})
