"""`privacy.shared_nodes`: an id that several parties hold names one node.

Each pair of parties finds its common ids by set intersection, and tells each other in which split it
has a label for them (`overlap`). One holder then counts each node. After training
the holders swap their scores for it and take the mean (`scores`). A training node's score is nearly
its label, so it passes only between holders that each have a training label for that node.

Nodes that several parties hold: which holder counts each, and the graph with each node once.

Only a holder with a label for a node has a say. The node's split is the most held-out of theirs, so
that no holder trains on what another tests. Of the holders with that split, its id's hash picks one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.digests import id_hashes
from fedweave.data.edges import NOBODY, no_edges
from fedweave.data.layout import Layout
from fedweave.data.node_views import take_columns
from fedweave.data.party import PartyData, labelled_rows
from fedweave.data.pooling import stack
from fedweave.data.splits import NONE, TRAIN
from fedweave.features.nodes.roles import NodeRoles
from fedweave.protocols.psi import find_holders
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import PartyFit, Prediction

_CLAIMS = "splits of shared nodes"
SHARED_SCORES = "scores of shared nodes"
_LEARNT = "training ids"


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
    sides = None if whole.sides is None else whole.sides[rows]
    weights = None if whole.sample_weights is None else whole.sample_weights[rows]
    whole = replace(whole, labels=labels, sides=sides, sample_weights=weights, split=whole.split[rows])
    return replace(whole, ids=ids, columns=columns, edges=edges)


@dataclass(frozen=True, kw_only=True)
class SharedFit(PartyFit):
    counted: np.ndarray
    """A mask without the rows that another holder counts."""


def _learnt_ids(model: StoredModel | None) -> pa.Array:
    return pa.array(model.own_notes.get(_LEARNT, []) if model else [], pa.large_string())


def _agree(link: Link, data: PartyData, model: StoredModel | None) -> SharedData:
    ids = data.ids.to_pylist()
    by_id = np.asarray(pc.sort_indices(data.ids), np.int64)
    common = {peer: by_id[held[by_id]] for peer, held in find_holders(link, ids, ids).items()}
    claims = claims_of(data)
    learnt = cells.positions(data.ids, _learnt_ids(model)) >= 0
    for peer, rows in common.items():
        link.send(peer, Kind.OVERLAP, _CLAIMS, {"claims": claims[rows].astype(np.uint8), "learnt": learnt[rows]})
    overlaps = {peer: Overlap(rows, **link.recv(peer, _CLAIMS)) for peer, rows in common.items()}
    return counted_once(data, overlaps, learnt)


def _merged(link: Link, data: SharedData, scores: np.ndarray) -> np.ndarray:
    own, peers = label_holders(data)
    trained = own.copy()
    for peer, overlap in data.overlaps.items():
        trained[overlap.rows] |= peers[peer]
    swapped = {
        peer: one.rows[~trained[one.rows] | (own[one.rows] & peers[peer])] for peer, one in data.overlaps.items()
    }
    for peer, rows in swapped.items():
        if len(rows):
            link.send(peer, Kind.SCORES, SHARED_SCORES, {"scores": scores[rows]})
    total = np.zeros_like(scores)
    holders = np.zeros((len(scores), 1))
    # All holders add in the same order, and so get the same bits.
    for party in link.parties:
        rows = swapped.get(party, np.arange(len(scores)))
        if len(rows):
            total[rows] += scores if party == link.name else link.recv(party, SHARED_SCORES)["scores"]
            holders[rows] += 1
    return total / holders


def _counts(data: SharedData) -> dict[str, int]:
    shared = np.zeros(len(data.ids), bool)
    for overlap in data.overlaps.values():
        shared[overlap.rows] = True
    held_out = (data.claims == TRAIN) & (agreed_split(data.claims, data.overlaps) != TRAIN)
    elsewhere = (data.claims != NONE) & (data.split == NONE)
    return {"nodes": int(shared.sum()), "counted_elsewhere": int(elsewhere.sum()), "held_out": int(held_out.sum())}


class SharedRoles(NodeRoles):
    def prepare(self, link: Link, job: Settings, data: PartyData, previous: StoredModel | None) -> PartyData:
        return _agree(link, data, previous)

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        assert isinstance(data, SharedData)
        fit = super().party(link, config, layout, data, previous)
        config.findings["shared_nodes"] = _counts(data)
        # The weights also remember nodes that only an earlier model was trained on.
        learnt = {*_learnt_ids(previous).to_pylist(), *data.ids.filter(label_holders(data)[0]).to_pylist()}
        fit = replace(
            fit,
            prediction=replace(fit.prediction, scores=_merged(link, data, fit.prediction.scores)),
            previous_scores=None if fit.previous_scores is None else _merged(link, data, fit.previous_scores),
            variants={name: _merged(link, data, scores) for name, scores in fit.variants.items()},
            own_notes={**fit.own_notes, _LEARNT: sorted(learnt)},
        )
        return SharedFit(**vars(fit), counted=(data.claims == NONE) | (data.split != NONE))

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        prediction = super().score(link, config, data, model)
        return replace(prediction, scores=_merged(link, _agree(link, data, model), prediction.scores))
