"""Finds in a party's tables what describes its rows in the alerts and the model card."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.node_views import NodeGraph
from fedweave.data.notation import NUMBER, matching
from fedweave.data.party import PartyData
from fedweave.data.tables import Table
from fedweave.data.time_units import DATES, LOCAL, PER_SECOND, ZONED
from fedweave.errors import Problems
from fedweave.names import folded
from fedweave.settings.base import Settings
from fedweave.settings.messages import suggestion
from fedweave.store.predictions import key_columns

_OF_ROWS = ("labels", "table", "images", "graphs", "nodes")
_SECONDS_IN_A_DAY = 86_400


def _joined(columns: list[pa.Array]) -> pa.Array:
    texts = [one.cast(pa.large_string()) for one in columns]
    return pc.binary_join_element_wise(*texts, pa.scalar(cells.ID_JOINER, pa.large_string()))


def _places(data: PartyData, table: Table) -> np.ndarray | None:
    """For each of the party's rows, that of the table, or -1."""
    keys = data.keys
    if not all(name in table.columns for name in keys.id):
        return np.arange(len(table)) if len(table) == len(data.ids) else None
    ids, _ = cells.as_ids(table, keys.id, "data.id")
    if data.moments is None:
        return cells.positions(data.ids, ids)
    *own, moments = key_columns(data).values()
    if keys.as_of not in table.columns:
        return cells.positions(_joined(own), ids)
    return cells.positions(_joined([*own, moments]), _joined([ids, cells.as_text(table, str(keys.as_of))]))


def column_of_rows(data: PartyData, tables: Mapping[str, Table], name: str) -> Words | None:
    """From whichever table has it, with a gap for a row that is not there."""
    gaps = cells.gap_words(data.keys)
    if "row" in (data.key_columns or ()):
        edges = [table for key, table in tables.items() if key.partition(".")[0] == "edges"]
        if not all(name in table.columns for table in edges):
            return None
        texts = pa.concat_arrays([cells.as_text(table, name) for table in edges])
        return cells.as_words(Table(name, pa.table({name: texts}), []), name, gaps)
    for table in (table for kind in _OF_ROWS for key, table in tables.items() if key.partition(".")[0] == kind):
        places = _places(data, table) if name in table.columns else None
        if places is not None and np.any(places >= 0):
            words = cells.as_words(table, name, gaps)
            return Words(np.append(words.codes, -1)[places], words.names)
    return None


def _times(data: PartyData, tables: Mapping[str, Table]) -> tuple[np.ndarray | None, bool]:
    """And whether they are days since 1970."""
    if data.moments is not None and data.key_columns:
        return data.moments, not matching(data.key_columns["as_of"][:1].cast(pa.large_string()), NUMBER).all()
    name = data.keys.time
    if not name:
        return None, False
    if isinstance(data.content, NodeGraph) and data.content.network.time is not None:
        times = data.content.network.time[: len(data.ids)]
    else:
        words = column_of_rows(data, tables, name)
        if words is None:
            return None, False
        times = words.translate(cells.word_values(words), np.nan)
    form = data.times.get(folded(name), "")
    if form in PER_SECOND:
        return times / PER_SECOND[form] / _SECONDS_IN_A_DAY, True
    return times, form in (DATES, LOCAL, ZONED)


def with_asides(
    job: Settings, data: PartyData, tables: Mapping[str, Table], problems: Problems, *, labelled: bool
) -> PartyData:
    """The model card's are only for rows that are read with their labels."""
    asides = data.asides
    if getattr(data.content, "chemistry", None) is not None:
        asides = replace(asides, smiles=pc.utf8_trim_whitespace(cells.as_text(tables["table"], data.keys.smiles)))
    if not (labelled and data.labels and job.spec.labels_rows):
        return replace(data, asides=asides)
    name = job.report.by
    groups = column_of_rows(data, tables, name) if name else None
    if name and groups is None:
        hint = suggestion(name, data.column_names - {name})
        problems.error(f"report.by: no table of the {job.spec.rows} of {data.name} has a column {name!r}; add it{hint}")
    times, is_dated = _times(data, tables)
    return replace(data, asides=replace(asides, groups=groups, times=times, is_dated=is_dated))
