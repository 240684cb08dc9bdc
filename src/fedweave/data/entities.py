"""A party's tables in a vertical job, and the keys by which its rows are matched with others'."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.columns import Numbers
from fedweave.data.derived import derive, edge_numbers, is_derived
from fedweave.data.edges import no_edges, read_edges
from fedweave.data.network import read_network
from fedweave.data.party import Known, PartyData, PartyFiles, bounds_cells
from fedweave.data.rows import read_party
from fedweave.data.tables import Table, open_table
from fedweave.errors import InputError, Problems
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party

NORMALISATIONS = {
    "unicode": lambda texts: pc.utf8_normalize(texts, "NFKC"),
    "trim": pc.utf8_trim_whitespace,
    "case": pc.utf8_lower,
    "zeros": lambda texts: pc.replace_substring_regex(texts, r"^0*(\d+)(\.0*)?$", r"\1"),
    "punctuation": lambda texts: pc.replace_substring_regex(texts, r"[^\pL\pN\pM]", ""),
}
"""In the order in which they are applied, whatever the job's."""


@dataclass(frozen=True)
class Entities:
    keys: pa.Array
    """For each row, its id as it is compared."""
    blocks: Sequence[PartyData] = ()
    """In the pooled baseline of a table job: every party's columns, row for row."""


def comparable(ids: pa.Array, parts: int, rules: Collection[str]) -> pa.Array:
    """Each part of a compound id is normalised by itself."""
    if not rules:
        return ids
    pieces = pc.split_pattern(ids, cells.ID_JOINER) if parts > 1 else None
    columns = [ids] if pieces is None else [pc.list_element(pieces, index) for index in range(parts)]
    for name, rule in NORMALISATIONS.items():
        columns = list(map(rule, columns)) if name in rules else columns
    return pc.binary_join_element_wise(*columns, pa.scalar(cells.ID_JOINER, pa.large_string()))


def _nodes_of_edges(edges: Table, keys: Party) -> Table:
    edges.require([*keys.source, *keys.target], "data.source or data.target")
    ends = zip(keys.id, keys.source, keys.target, strict=True)
    columns = {name: pa.concat_arrays([cells.as_text(edges, end) for end in pair]) for name, *pair in ends}
    nodes = pa.table(columns).group_by(keys.id, use_threads=False).aggregate([])
    return open_table(nodes, f"the ends of {edges.name}", keys)


def with_rows(tables: Mapping[str, Table], keys: Party) -> dict[str, Table]:
    """The tables with the party's rows under "nodes": its own table, or else its edges' ends, or its labels."""
    tables = dict(tables)
    odd = next((key for key in tables if "." in key), None)
    if odd:
        raise InputError(f"{odd}: a vertical job takes no typed graph; name one table")
    if "table" in tables:
        tables["nodes"] = tables.pop("table")
    elif "nodes" not in tables:
        tables["nodes"] = _nodes_of_edges(tables["edges"], keys) if "edges" in tables else tables.pop("labels")
    return tables


def matching_keys(ids: pa.Array, table: Table, keys: Party, problems: Problems) -> pa.Array:
    """Adds an error for ids that differ as written, but no longer once normalised."""
    texts = comparable(ids, len(keys.id), keys.normalise)
    if keys.normalise:
        first = cells.positions(texts, texts)
        merged = np.flatnonzero(first != cells.positions(ids, ids))
        blank = np.flatnonzero(np.asarray(pc.and_(pc.equal(texts, ""), pc.not_equal(ids, ""))))

        def describe(row: int) -> str:
            twin = f"{cells.show_id(ids, first[row])} of {table.locate(first[row]).removeprefix(f'{table.name} ')}"
            return f"under data.normalise the id {cells.show_id(ids, row)} equals {twin}; keep one, or drop that rule"

        problems.errors += table.locate.each(merged, describe)
        problems.errors += table.locate.each(blank, lambda _: "data.normalise leaves nothing of the id; correct it")
    return texts


def _without_strangers(data: PartyData, problems: Problems) -> PartyData:
    cross = data.edges.cross
    if len(cross.own):
        problems.warn(
            f"{cross.locate(cross.far_row[0])}: the node table has no id {cells.show_id(cross.far_ids, 0)}; "
            f"{len(cross.own):,} such edges of {data.name} pass no message"
        )
    return replace(data, edges=replace(data.edges, cross=no_edges(0).cross))


def _derived(
    data: PartyData, tables: Mapping[str, Table], problems: Problems, known: Known | None
) -> dict[str, Numbers]:
    """By default only where the party has no feature, or its edges have columns of numbers."""
    keys = data.keys
    if not (any(map(is_derived, known.kinds)) if known else keys.derive is not False):
        return {}
    network = read_network(data.name, keys, {key: tables[key] for key in ("nodes", "edges")}, [data.name], Problems())
    numbers = edge_numbers(network, keys, problems, bounded=bounds_cells(known))
    if not (known or keys.derive or numbers) and (data.columns.kinds() or data.columns.listed):
        return {}
    return derive(network.edges, numbers, len(data.ids), directed=keys.directed)


def read_entities(
    job: Settings, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool
) -> PartyData | None:
    """A party is a label holder if it has the label column. Any other has no labels and no split."""
    name = files.name
    keys = files.keys
    tables = files.tables
    opened = {key.partition(".")[0] for key in tables}
    if any(getattr(keys, key) is not None for key in {"nodes", "table", "edges", "labels"} - opened):
        return None
    try:
        tables = with_rows(tables, keys)
    except InputError as error:
        problems.errors += error.problems
        return None
    holds = labelled and ("labels" in tables or bool(tables["nodes"].columns.keys() & set(keys.label)))
    own_keys = keys.model_copy(update={} if "labels" in tables else {"labels": None})
    if labelled and not holds:
        own_keys = own_keys.model_copy(update={"split": "", "ignore": [*keys.ignore, keys.split]})
    kinds = {name: kind for name, kind in known.kinds.items() if not is_derived(name)} if known else None
    own_job = job.changed({"task": keys.own_task or job.task})
    rows = {key: table for key, table in tables.items() if key != "edges"}
    data = read_party(own_job, PartyFiles(name, own_keys, rows), problems, kinds, labelled=holds)
    if data is None:
        return None
    table = tables.get("edges")
    if table is not None:
        data = replace(data, column_names=data.column_names.union(table.columns))
        with problems.gathering():
            edges = read_edges(table, data.ids, keys, name, list(job.parties), problems, bounded=bounds_cells(known))
            data = replace(data, edges=edges)
    if data.edges.count:
        with problems.gathering():
            data.columns.numbers |= _derived(data, tables, problems, known)
    lacking = sorted(known.kinds.keys() - data.columns.kinds().keys() - (kinds or {}).keys()) if known else []
    if lacking:
        problems.error(f"parties.{name}.edges: the model was trained with {lacking[0]!r}; give it such edges again")
    content = Entities(matching_keys(data.ids, tables["nodes"], keys, problems))
    return replace(_without_strangers(data, problems), keys=keys, labels=data.labels if holds else [], content=content)
