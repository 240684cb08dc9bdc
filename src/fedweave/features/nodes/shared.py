"""`privacy.shared_nodes`: an id that several parties hold names one node.

Each pair of parties finds its common ids by set intersection, and tells each other in which split it
has a label for them (`overlap`). One holder then counts each node (`data/shared.py`). After training
the holders swap their scores for it and take the mean (`scores`). A training node's score is nearly
its label, so it passes only between holders that each have a training label for that node.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data import cells
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.splits import NONE, TRAIN
from fedweave.features.nodes.roles import NodeRoles
from fedweave.features.nodes.shared_data import (
    Overlap,
    SharedData,
    agreed_split,
    claims_of,
    counted_once,
    label_holders,
)
from fedweave.protocols.psi import find_holders
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import PartyFit, Prediction

_CLAIMS = "splits of shared nodes"
SHARED_SCORES = "scores of shared nodes"
_LEARNT = "training ids"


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
