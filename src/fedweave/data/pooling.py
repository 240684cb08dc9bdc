"""Several parties' data as one party would hold it, on a machine that has every party's files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy

from fedweave.data import cells
from fedweave.data.cells import Words, positions
from fedweave.data.columns import Columns, Listed, Numbers
from fedweave.data.cross_edges import list_edges, reconcile
from fedweave.data.edges import no_edges
from fedweave.data.labels import Label
from fedweave.data.party import Part, PartyData

Holders = dict[str, np.ndarray]
"""By peer, whether it holds each far end of one party's cross edges."""


def _names(parts: Sequence[pa.Array]) -> pa.Array:
    return pa.concat_arrays([part.cast(pa.large_string()) for part in parts]).unique()


def stack_words(parts: Sequence[Words]) -> Words:
    names = _names([part.names for part in parts])
    return Words(np.concatenate([part.translate(positions(part.names, names), -1) for part in parts]), names)


def _numbers(parts: Sequence[Numbers], counts: Sequence[int]) -> Numbers:
    if all(part.rows is None for part in parts):
        return Numbers(np.concatenate([part.values for part in parts]))
    rows, values = zip(*(part.nonzero() for part in parts), strict=True)
    moved = [own + start for own, start in zip(rows, np.cumsum([0, *counts]), strict=False)]
    return Numbers(np.concatenate(values), np.concatenate(moved))


def stack_columns(parts: Sequence[Columns]) -> Columns:
    counts = [part.count for part in parts]
    whole = Columns(sum(counts))
    for name in parts[0].numbers:
        if all(name in part.numbers for part in parts):
            whole.numbers[name] = _numbers([part.numbers[name] for part in parts], counts)
    for name in parts[0].categories:
        if all(name in part.categories for part in parts):
            whole.categories[name] = stack_words([part.categories[name] for part in parts])
    listed = [part.listed for part in parts if part.listed]
    if listed:
        names = _names([one.names for one in listed])
        whole.listed = Listed(names, scipy.sparse.vstack([one.select(names.to_pylist()) for one in listed], "csc"))
    return whole


def stack_labels(parts: Sequence[Label]) -> Label:
    words = [part for part in parts if isinstance(part, Words)]
    return stack_words(words) if words else np.concatenate([np.asarray(part) for part in parts])


def _stack_sides(parties: Sequence[PartyData]) -> np.ndarray | None:
    if all(data.sides is None for data in parties):
        return None
    exact = (np.zeros((len(data.ids), len(data.labels)), np.int8) for data in parties)
    return np.vstack([none if data.sides is None else data.sides for data, none in zip(parties, exact, strict=True)])


def _stack_weights(parties: Sequence[PartyData]) -> np.ndarray | None:
    if all(data.sample_weights is None for data in parties):
        return None
    return np.concatenate([data.row_weights() for data in parties])


def _stack_moments(parties: Sequence[PartyData]) -> np.ndarray | None:
    moments = [data.moments for data in parties if data.moments is not None]
    return np.concatenate(moments) if moments else None


def stack(parties: Sequence[PartyData]) -> PartyData:
    """The rows, labels and parts. Edges and content are for the caller to join."""
    parts = {}
    for name in sorted({name for data in parties for name in data.parts}):
        held = [data.parts[name] for data in parties if name in data.parts]
        parts[name] = Part(stack_columns([one.columns for one in held]), np.concatenate([one.train for one in held]))
    ids = pa.concat_arrays([data.ids for data in parties])
    return replace(
        parties[0],
        name="pooled",
        ids=ids,
        columns=stack_columns([data.columns for data in parties]),
        labels=[stack_labels(column) for column in zip(*(data.labels for data in parties), strict=True)],
        split=np.concatenate([data.split for data in parties]),
        edges=no_edges(len(ids)),
        parts=parts,
        content=None,
        key_columns=None,
        files=None,
        sides=_stack_sides(parties),
        sample_weights=_stack_weights(parties),
        moments=_stack_moments(parties),
        context=0,
        learns_until=max(data.learns_until for data in parties),
        history=None,
    )


def match_in_clear(parties: Mapping[str, PartyData], order: Sequence[str]) -> dict[str, Holders]:
    """The `Holders` of each party. `order` is that of the job's parties, which owner columns refer to."""
    matches: dict[str, Holders] = {}
    for name, data in parties.items():
        cross = data.edges.cross
        matches[name] = {}
        for peer in parties.keys() - {name}:
            held = (
                np.ones(len(cross.far_ids), bool) if cross.far_owner is None else cross.far_owner == order.index(peer)
            )
            if held.any():
                ids = (parties[peer].history or parties[peer]).ids
                held[held] = cells.positions(cross.far_ids.filter(held), ids) >= 0
            matches[name][peer] = held
        matches[name] = dict(sorted(matches[name].items()))
    return matches


def pooled_adjacency(parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> Any:
    """The whole graph as CSR, the parties' nodes one after another. An end with several holders is dropped."""
    names = list(parties)
    sole = {name: sum(matches[name].values()) == 1 for name in names}
    blocks = [[data.edges.adjacency if name == other else None for other in names] for name, data in parties.items()]
    for i, name in enumerate(names):
        for j, peer in enumerate(names[:i]):
            mine, theirs = (
                list_edges(parties[side].edges.cross, parties[side].ids, matches[side][other] & sole[side])
                for side, other in ((name, peer), (peer, name))
            )
            here = reconcile(mine, theirs, parties[name].ids)
            there = reconcile(theirs, mine, parties[peer].ids)
            for row, column, receiver, sender in ((i, j, here, there), (j, i, there, here)):
                edges = receiver.incoming.tocoo()
                shape = len(parties[names[row]].ids), len(parties[names[column]].ids)
                pairs = receiver.receivers[edges.row], sender.senders[edges.col]
                blocks[row][column] = scipy.sparse.coo_array((edges.data, pairs), shape)
    return scipy.sparse.block_array(blocks, format="csr")
