"""Classification and regression of rows that do not depend on each other: tables, pictures and texts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.core.advice import about_periods
from fedweave.core.feature import Feature
from fedweave.core.moments import period_keys, strata_by_id
from fedweave.core.partition import Partition, Partitioner
from fedweave.core.standard_inputs import StandardInputs, table_inputs
from fedweave.data import cells
from fedweave.data.depth import RANGES, about_ranges
from fedweave.data.independent import open_rows, picture_column, read_rows, with_ids
from fedweave.data.layout import Layout, Summary
from fedweave.data.leakage import Copies, find_copies
from fedweave.data.network import first_rows
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.pictures import SHAPES, Pictures, agreed_shape, embedded, shape_name
from fedweave.data.pooling import Holders
from fedweave.data.schema import Schema
from fedweave.data.splits import TEST
from fedweave.data.tables import Table
from fedweave.data.text import Texts
from fedweave.errors import InputError, Problems
from fedweave.settings.rows import form_of


def _with_few_labels(table: pa.Table, data: PartyData, kept: np.ndarray) -> pa.Table:
    """The split is written out, since the test rows could not be drawn again from the labels that are left."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    (label,) = data.keys.label
    columns[data.keys.split or "split"] = pa.array(np.where(data.split == TEST, "test", "train"))
    if label in columns:
        columns[label] = pc.if_else(kept, columns[label], None)
    return pa.table(columns)


class Rows(Feature):
    @property
    def unit(self) -> str:  # type: ignore[override]
        return "pictures" if form_of(self.job) == "images" else "rows"

    def open(self, name: str, problems: Problems) -> PartyFiles:
        keys = self.job.party(name)
        with problems.gathering():
            return PartyFiles(name, keys, open_rows(keys, name))
        return PartyFiles(name, keys, {})

    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        return read_rows(self.job, files, problems, known, labelled=labelled) if files.tables else None

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(parties, summaries, layout)
        if form_of(self.job) == "table" and not (layout.numbers or layout.categories):
            yield "no feature column is left, so every row gets the same prediction; name any text as data.text"
        yield from about_periods(parties)
        yield from about_ranges(layout.facts)
        shapes = layout.facts.get(SHAPES, ())
        if len(shapes) > 1:
            agreed = shape_name(agreed_shape(layout.facts))
            yield f"the parties' pictures differ in shape ({', '.join(shapes[:5])}), so all are converted to {agreed}"

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        whole = super().pool(parties, matches)
        contents = [data.content for data in parties.values()]
        if isinstance(contents[0], Pictures):
            facts = {
                name: [one for data in parties.values() for one in data.facts.get(name, ())]
                for name in (SHAPES, RANGES)
            }
            return replace(whole, content=Pictures(np.concatenate([pictures.under(facts) for pictures in contents])))
        return replace(whole, content=Texts.joined(contents)) if isinstance(contents[0], Texts) else whole

    def standard_inputs(self, data: PartyData, schema: Schema) -> StandardInputs | None:
        return table_inputs(data, schema) if form_of(self.job) == "table" else None

    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        key = "images" if "images" in tables else "table"
        keys = data.keys
        table, _ = with_ids(tables[key], keys)
        ids = (data.history or data).ids
        if data.history and partitioner.labels:
            raise InputError("--labels: cannot go with data.as_of, since an id keeps its labels at all its moments")
        of_ids, names = partitioner.deal(first_rows(table, keys) if data.history else table, strata_by_id(data))
        owner = of_ids[cells.positions(cells.as_ids(table, keys.id, "data.id")[0], ids)]
        whole = table.arrow
        kept = np.ones(len(table), bool)
        labels = tables.get("labels")
        if partitioner.labels:
            kept, owner = partitioner.labels.apply(data, owner, names, partitioner.seed)
            whole = _with_few_labels(whole, data, kept)
        if labels:
            places = cells.positions(cells.as_ids(labels, keys.id, "data.id")[0], ids)
            listed = np.append(of_ids if data.history else np.where(kept, owner, -1), -1)[places]

        def share(party: int) -> dict[str, pa.Table]:
            rows = whole.take(np.flatnonzero(owner == party))
            if key == "images":
                name = picture_column(table, keys)
                rows = rows.set_column(rows.column_names.index(name), name, embedded(rows[name]))
            return {key: rows} | ({"labels": labels.arrow.filter(listed == party)} if labels else {})

        # An id column that was found under another name is now called "id".
        renamed = tables[key].columns.keys() - table.columns.keys()
        data_keys = (
            {"ignore": [name for name in keys.ignore if name not in renamed]} if renamed & {*keys.ignore} else {}
        )
        counts = dict(zip(names, np.bincount(owner, minlength=len(names)).tolist(), strict=True))
        return Partition(counts, share, data_keys | (period_keys(data) if data.history else {}))

    def copies(self, parties: Mapping[str, PartyData]) -> dict[str, Copies]:
        return find_copies(data for data in parties.values() if data.labels)
