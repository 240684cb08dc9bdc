"""What only a machine with every party's files can do in a vertical job: match ids in the clear, and join columns."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.columns import Columns, Listed, Numbers
from fedweave.data.entities import NORMALISATIONS, Entities, comparable
from fedweave.data.labels import Label
from fedweave.data.party import PartyData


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


def _edges_at(parties: Sequence[PartyData], keys: pa.Array) -> Iterator[scipy.sparse.csr_array]:
    for data in parties:
        edges = data.edges.adjacency.tocoo()
        place = cells.positions(data.content.keys, keys)
        yield scipy.sparse.csr_array((edges.data, (place[edges.row], place[edges.col])), (len(keys), len(keys)))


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
        edges=replace(
            holder.edges, adjacency=sum(_edges_at(providers, keys)), count=sum(one.edges.count for one in providers)
        ),
        content=Entities(keys),
    )
    return whole, cells.positions(holder.content.keys, keys)
