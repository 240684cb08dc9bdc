"""The parties' tables in a vertical job, the keys that match their rows, and their join on one machine."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.columns import Columns, Listed, Numbers
from fedweave.data.derived import derive, edge_numbers, is_derived
from fedweave.data.edges import no_edges, read_edges
from fedweave.data.labels import Label
from fedweave.data.network import read_network
from fedweave.data.party import Known, PartyData, PartyFiles, Weighting, bounds_cells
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


def rows_to_read(files: PartyFiles, problems: Problems, *, labelled: bool) -> tuple[PartyFiles, bool] | None:
    """The files with the rows under "nodes", and whether the party is a label holder: one with the label column."""
    keys = files.keys
    opened = {key.partition(".")[0] for key in files.tables}
    if any(getattr(keys, key) is not None for key in {"nodes", "table", "edges", "labels"} - opened):
        return None
    try:
        tables = with_rows(files.tables, keys)
    except InputError as error:
        problems.errors += error.problems
        return None
    holds = labelled and ("labels" in tables or bool(tables["nodes"].columns.keys() & set(keys.label)))
    own_keys = keys.model_copy(update={} if "labels" in tables else {"labels": None})
    if labelled and not holds:
        own_keys = own_keys.model_copy(update={"split": "", "ignore": [*keys.ignore, keys.split]})
    return PartyFiles(files.name, own_keys, tables), holds


def read_entities(
    job: Settings, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool
) -> PartyData | None:
    """A party that is no label holder has no labels and no split."""
    keys = files.keys
    found = rows_to_read(files, problems, labelled=labelled)
    if found is None:
        return None
    (name, own_keys, tables), holds = found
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
            data = replace(data, edges=edges, weighting=Weighting() if keys.weight else None)
    if data.edges.count:
        with problems.gathering():
            data.columns.numbers |= _derived(data, tables, problems, known)
    lacking = sorted(known.kinds.keys() - data.columns.kinds().keys() - (kinds or {}).keys()) if known else []
    if lacking:
        problems.error(f"parties.{name}.edges: the model was trained with {lacking[0]!r}; give it such edges again")
    content = Entities(matching_keys(data.ids, tables["nodes"], keys, problems))
    return replace(_without_strangers(data, problems), keys=keys, labels=data.labels if holds else [], content=content)


def common(keys: Sequence[pa.Array]) -> pa.Array:
    return reduce(lambda shared, other: shared.filter(pc.is_in(shared, other)), keys)


def helpful_rules(parties: Sequence[PartyData]) -> list[str]:
    """The fewest normalisations, up to two, under which clearly more ids would be common. Empty if none would."""
    keys = parties[0].keys
    ids = [data.ids for data in parties]
    now = len(common([data.content.keys for data in parties]))
    if 2 * now > min(map(len, ids)):
        return []
    unused = [name for name in NORMALISATIONS if name not in keys.normalise]
    for rules in (*combinations(unused, 1), *combinations(unused, 2)):
        if len(common([comparable(one, len(keys.id), [*keys.normalise, *rules]) for one in ids])) > 1.5 * now:
            return [*keys.normalise, *rules]
    return []


def _moved(label: Label, rows: np.ndarray) -> Label:
    if isinstance(label, Words):
        return Words(np.append(label.codes, -1)[rows], label.names)
    return np.append(label, np.nan)[rows]


def _columns_at(columns: Columns, rows: np.ndarray, prefix: str) -> Columns:
    """Row i is the old `rows[i]`, or a gap where that is -1. A mostly zero column has zero there."""
    moved = Columns(len(rows))
    for name, numbers in columns.numbers.items():
        gap = np.nan if numbers.rows is None else 0
        moved.numbers[prefix + name] = Numbers.of(np.append(numbers.dense(columns.count), gap)[rows])
    for name, words in columns.categories.items():
        moved.categories[prefix + name] = Words(np.append(words.codes, -1)[rows], words.names)
    listed = columns.listed
    if listed:
        padded = scipy.sparse.vstack([listed.matrix, scipy.sparse.csr_array((1, listed.matrix.shape[1]))], "csr")
        names = pa.array([prefix + name for name in listed.names.to_pylist()], pa.large_string())
        moved.listed = Listed(names, scipy.sparse.csc_array(padded[rows]))
    return moved


def _side_by_side(parts: Sequence[Columns]) -> Columns:
    whole = Columns(parts[0].count)
    for part in parts:
        whole.numbers |= part.numbers
        whole.categories |= part.categories
    listed = [part.listed for part in parts if part.listed]
    if listed:
        matrix = scipy.sparse.hstack([one.matrix for one in listed], "csc")
        whole.listed = Listed(pa.concat_arrays([one.names for one in listed]), matrix)
    return whole


def _edges_at(parties: Sequence[PartyData], keys: pa.Array) -> Iterator[Any]:
    for data in parties:
        edges = data.edges.adjacency.tocoo()
        place = cells.positions(data.content.keys, keys)
        yield scipy.sparse.csr_array((edges.data, (place[edges.row], place[edges.col])), (len(keys), len(keys)))


def _moments_at(holder: PartyData, keys: pa.Array) -> np.ndarray | None:
    """The others have no row that the holder lacks."""
    return None if holder.moments is None else holder.moments[cells.positions(keys, holder.content.keys)]


def joined(holder: PartyData, providers: Sequence[PartyData]) -> tuple[PartyData, np.ndarray]:
    """One graph with all columns and all edges, and its row for each of the holder's. Only the overlap has labels."""
    everyone = [holder.content.keys, *(data.content.keys for data in providers)]
    keys = pa.concat_arrays(everyone).unique()
    shared = np.asarray(pc.is_in(keys, common(everyone)))
    rows = np.where(shared, cells.positions(keys, holder.content.keys), -1)
    parts = [_columns_at(data.columns, cells.positions(keys, data.content.keys), f"{data.name}/") for data in providers]
    whole = replace(
        holder,
        ids=keys,
        columns=_side_by_side(parts),
        labels=[_moved(label, rows) for label in holder.labels],
        split=np.append(holder.split, 0)[rows].astype(np.int8),
        sample_weights=None if holder.sample_weights is None else np.append(holder.sample_weights, 0)[rows],
        edges=replace(
            holder.edges, adjacency=sum(_edges_at(providers, keys)), count=sum(one.edges.count for one in providers)
        ),
        content=Entities(keys),
        weighting=None,
        moments=_moments_at(holder, keys),
        context=0,
        key_columns=None,
    )
    return whole, cells.positions(holder.content.keys, keys)
