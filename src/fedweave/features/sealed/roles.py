"""What the roles of both models share."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.moments import without_alerts
from fedweave.core.sealed_roles import Margins, OpenModel, SealedRoles
from fedweave.data.layout import Layout, Summary
from fedweave.data.node_views import past, present
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.unfolding import everyone, unfolded
from fedweave.features.sealed.graph import Graph
from fedweave.mpc import Mpc
from fedweave.settings.base import Settings
from fedweave.settings.moments import has_moments
from fedweave.store.model import StoredModel
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.sealed.results import only_asked

_MOMENTS = "the moments at which rows are judged"
_HAS_MOMENTS = "has moments"
_TIMED = "table that has the times"
_EDGES = "that of the edges"


def notes_of(config: TrainingConfig) -> dict[str, Any]:
    keys = config.job.party(next(iter(config.job.parties)))
    notes = {"directed": keys.directed, "timed": bool(keys.time) and not keys.as_of}
    return notes | {_HAS_MOMENTS: True} if keys.as_of else notes


def later_view(schema: Schema, graph: Graph, data: PartyData | None) -> tuple[bool, PartyData | None]:
    """Where only edges have times, rows are scored from all edges. Returns whether that is so, and the data for it."""
    if schema.facts.get(_TIMED) != _EDGES:
        return False, data
    later = data and present(data)
    graph.seen_as(later)
    return True, later


def _at_all_moments(link: Link, data: PartyData) -> PartyData:
    """Every party calls this at once. Each then has all its nodes at every moment at which any party has rows."""
    if not link.peers:
        return data
    own = np.unique(data.history.rows.moment)
    for peer in link.peers:
        link.send(peer, Kind.SCHEMA, _MOMENTS, {"moments": own, "learning": own <= data.learns_until})
    told = [link.recv(peer, _MOMENTS) for peer in link.peers]
    moments = np.unique(np.concatenate([own, *(one["moments"] for one in told)]))
    last = max(one["moments"][one["learning"]].max(initial=data.learns_until) for one in told)
    data = unfolded(data, everyone(data.history, moments)) if len(moments) > len(own) else data
    return replace(data, learns_until=last)


def _for_rows_of(data: PartyData, prediction: Prediction) -> Prediction:
    return replace(prediction, scores=prediction.scores[: len(data.ids)])


class GraphRoles(SealedRoles):
    """With moments, the model is trained on a graph without the later ones, and is then applied to the whole."""

    def summarise(self, job: Settings, data: PartyData) -> Summary:
        if data.keys.as_of:
            return super().summarise(job, past(data))
        summary = super().summarise(job, data)
        if not data.keys.time:
            return summary
        timed = "that of the nodes" if data.content.latest is None else _EDGES
        return summary.model_copy(update={"facts": summary.facts | {_TIMED: timed}})

    def _results(
        self,
        mpc: Mpc,
        model: OpenModel,
        margins: Margins,
        bits: int,
        asking: tuple[TrainingConfig, PartyData] | None,
        column: int | None,
    ) -> Prediction | None:
        if model.notes.get(_HAS_MOMENTS):
            asked = np.isin(np.arange(margins.counts[mpc.name]), margins.places[asking[1].asked]) if asking else None
            margins = replace(margins, shared=only_asked(mpc, margins.shared, margins.counts, asked))
        return super()._results(mpc, model, margins, bits, asking, column)

    def agree_schema(self, link: Link, job: Settings, layout: Layout, data: PartyData | None) -> Schema:
        return super().agree_schema(link, job, layout, past(data) if data and data.keys.as_of else data)

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        if not data.keys.as_of:
            return super().party(link, config, layout, data, previous)
        whole = _at_all_moments(link, data)
        fit = super().party(link, without_alerts(config), layout, past(whole), previous)
        model = StoredModel(link.name, list(link.parties), config.job.settings(), config.schema, fit.weights)
        prediction = super().score(link, config, whole, replace(model, notes=fit.notes, own_notes=fit.own_notes))
        return replace(fit, prediction=_for_rows_of(data, prediction))

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        config = without_alerts(config) if has_moments(config.job) else config
        return super().coordinator(link, config, layout, callbacks, previous)

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        if not data.keys.as_of or len(model.parties) == 1:
            return super().score(link, config, data, model)
        return _for_rows_of(data, super().score(link, config, _at_all_moments(link, data), model))
