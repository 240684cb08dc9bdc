"""Nodes that several parties hold: which holder counts each, and the graph with each node once.

Only a holder with a label for a node has a say. The node's split is the most held-out of theirs, so
that no holder trains on what another tests. Of the holders with that split, its id's hash picks one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.digests import id_hashes
from fedweave.data.edges import NOBODY, no_edges
from fedweave.data.node_views import take_columns
from fedweave.data.party import PartyData, labelled_rows
from fedweave.data.splits import NONE, TRAIN
from fedweave.data.stacking import stack


@dataclass(frozen=True)
class Overlap:
    """The nodes that one peer holds too, in the order of their ids."""

    rows: np.ndarray
    claims: np.ndarray
    """The split in which the peer has a label for each, or none."""
    learnt: np.ndarray
    """Whether the peer has the label that an earlier model was trained on."""


@dataclass(frozen=True)
class SharedData(PartyData):
    """A party's data in which the rows that another holder counts are in no split."""

    overlaps: Mapping[str, Overlap] = field(default_factory=dict)
    claims: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int8))
    learnt: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    """Like `claims`, this party's own, for all its rows."""


def claims_of(data: PartyData) -> np.ndarray:
    return np.where(labelled_rows(data.labels), data.split, NONE).astype(np.int8)


def agreed_split(claims: np.ndarray, overlaps: Mapping[str, Overlap]) -> np.ndarray:
    split = claims.copy()
    for overlap in overlaps.values():
        split[overlap.rows] = np.maximum(split[overlap.rows], overlap.claims)
    return split


def counted_once(data: PartyData, overlaps: Mapping[str, Overlap], learnt: np.ndarray) -> SharedData:
    claims = claims_of(data)
    split = agreed_split(claims, overlaps)
    rivals, ahead = np.zeros((2, len(claims)), np.uint64)
    for peer, overlap in overlaps.items():
        tied = overlap.rows[overlap.claims == split[overlap.rows]]
        rivals[tied] += 1
        ahead[tied] += peer < data.name
    counts = (claims == split) & (id_hashes(data.ids) % (rivals + 1) == ahead)
    own_split = np.where(counts | (claims == NONE), data.split, NONE).astype(np.int8)
    return SharedData(**vars(replace(data, split=own_split)), overlaps=overlaps, claims=claims, learnt=learnt)


def label_holders(data: SharedData) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Whether this party has a label that the weights were trained on, by row; and each peer, by shared node."""
    trains = agreed_split(data.claims, data.overlaps) == TRAIN
    peers = {peer: one.learnt | (trains[one.rows] & (one.claims == TRAIN)) for peer, one in data.overlaps.items()}
    return data.learnt | (trains & (data.claims == TRAIN)), peers


def counted_in_clear(parties: Mapping[str, PartyData]) -> dict[str, SharedData]:
    """What the parties agree on, for a machine that holds all their files."""
    claims = {name: claims_of(data) for name, data in parties.items()}
    agreed = {}
    for name, data in parties.items():
        overlaps = {}
        for peer in (peer for peer in parties if peer != name):
            there = cells.positions(data.ids, parties[peer].ids)
            rows = np.flatnonzero(there >= 0)
            overlaps[peer] = Overlap(rows, claims[peer][there[rows]], np.zeros(len(rows), bool))
        agreed[name] = counted_once(data, overlaps, np.zeros(len(data.ids), bool))
    return agreed


def _edges_among(data: PartyData, ids: pa.Array) -> Any:
    """All edges that a party lists between any two of these nodes, as CSR."""
    place = cells.positions(data.ids, ids)
    own = data.edges.adjacency.tocoo()
    cross = data.edges.cross
    far = cells.positions(cross.far_ids, ids)
    far = (far if cross.far_owner is None else np.where(cross.far_owner == NOBODY, -1, far))[cross.far]
    near = place[cross.own]
    weight = np.ones(len(far)) if cross.weight is None else cross.weight
    known = far >= 0
    outward, inward = (known, known) if cross.outgoing is None else (known & cross.outgoing, known & ~cross.outgoing)
    targets = np.concatenate([place[own.row], far[outward], near[inward]])
    sources = np.concatenate([place[own.col], near[outward], far[inward]])
    weights = np.concatenate([own.data, weight[outward], weight[inward]])
    return scipy.sparse.csr_array((weights, (targets, sources)), (len(ids), len(ids)))


def pool_once(parties: Sequence[SharedData]) -> PartyData:
    """Each node with the row of the holder that counts it, else of its first holder, and all holders' edges.

    A pair that the parties list with different weights, or different numbers of times, takes the largest.
    """
    whole = stack(parties)
    order = np.argsort(claims_of(whole) == NONE, kind="stable")
    ranked = whole.ids.take(order)
    rows = np.sort(order[cells.positions(ranked, ranked) == np.arange(len(order))])
    ids = whole.ids.take(rows)
    edges = no_edges(len(rows))
    for data in parties:
        edges = replace(edges, adjacency=edges.adjacency.maximum(_edges_among(data, ids)))
    labels = [Words(one.codes[rows], one.names) if isinstance(one, Words) else one[rows] for one in whole.labels]
    columns = take_columns(whole.columns, rows)
    return replace(whole, ids=ids, columns=columns, labels=labels, split=whole.split[rows], edges=edges)
