"""The way in which a party's training tables wrote numbers and dates. One row alone cannot show it."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.notation import notation_in
from fedweave.data.party import PartyData
from fedweave.data.tables import Table
from fedweave.settings.tables import NOTATION_KEYS, Party

_SAMPLE = 500


def _dressed_columns(data: PartyData, tables: Collection[Table]) -> Iterator[pa.Array]:
    """A sample of each column of quantities that holds more than plain numerals."""
    every = (data.columns, *(part.columns for part in data.parts.values()))
    names = {name for columns in every for name in columns.numbers} | {data.keys.time, data.keys.as_of}
    for table in tables:
        rows = np.arange(0, len(table), len(table) // _SAMPLE + 1)
        for column in (table.columns[name] for name in names if name and name in table.columns):
            if column.type in (pa.string(), pa.large_string()):
                sample = column.take(rows)
                yield from [sample.combine_chunks()] if cells.plain_numbers(sample) is None else []


def with_shown_notation(data: PartyData, tables: Collection[Table]) -> Party:
    """The party's keys, with what all its tables agree on in place of an open `decimal` or `dates`."""
    shown = [part.usual for table in tables for part in table.parts]
    shown.append(notation_in(list(_dressed_columns(data, tables))))
    found = {key: {getattr(one, key) for one in shown} - {None} for key in NOTATION_KEYS}
    settled = {key: values.pop() for key, values in found.items() if len(values) == 1 and not getattr(data.keys, key)}
    return data.keys.model_copy(update=settled)
