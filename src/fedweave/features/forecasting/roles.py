"""From the parties' series to their forecasts."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.core.roles import Roles
from fedweave.crypto.rings import WIDE
from fedweave.data import cells
from fedweave.data.layout import Layout, Sizes, Summary, merge
from fedweave.data.party import PartyData
from fedweave.data.splits import TRAIN, VAL
from fedweave.errors import InputError
from fedweave.features.forecasting import rounds
from fedweave.features.forecasting.data import SPAN, Span, limits_of, spikes
from fedweave.features.forecasting.model import Forecaster, by_client, set_by_client
from fedweave.features.forecasting.neighbours import Neighbourhood
from fedweave.features.forecasting.rounds import Clients
from fedweave.features.forecasting.server import NETWORK, GraphServer, RemoteGraph
from fedweave.features.forecasting.settings import reads_states, reads_sums
from fedweave.features.forecasting.sums import ROUTES, Routes, agree_routes, neighbour_means, plan_routes
from fedweave.features.forecasting.whole_graph import GRAPH
from fedweave.features.forecasting.windows import (
    SeasonalProfile,
    Terms,
    Windows,
    lag_count,
    lagged_products,
    moments,
    period_in,
)
from fedweave.names import COORDINATOR
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.gossip import Referee
from fedweave.training.loop import curve
from fedweave.training.weights import as_arrays, as_tensors

APART = "each sensor by itself"
"""A fact of the baseline in which simulated sensors tell each other nothing."""
LAST_VALUE = "The last value"
SEASONAL_MEAN = "The seasonal mean"
STATISTICS = "statistics of the readings"
WORK = "forecasting"
"""The finding that counts what a party did: see `Clients.work`."""

_PROFILE = "habits."
_LIMITS = _PROFILE + "limits"
_SLACK = 0.1
"""A client's few validation readings are noisy, and its neighbours have learned to read its latest states."""


def statistics_size(config: TrainingConfig) -> int:
    span = Span.model_validate(config.schema.facts[SPAN])
    looks = config.model.period is None and not span.clock.calendar_period
    return 3 + lag_count(span.val_from) if looks else 3


def _agree_terms(link: Link, config: TrainingConfig, layout: Layout, readings: np.ndarray | None) -> Terms:
    """From one sum over the training steps. The coordinator has no `readings`."""
    statistics = SecureSum(STATISTICS, list(layout.sizes), WIDE, masked=config.privacy.secure_aggregation)
    if readings is None:
        total = statistics.share(link)
    else:
        products = lagged_products(readings) if statistics_size(config) > 3 else np.zeros(0)
        total = statistics.total(link, np.concatenate([moments(readings), products]))
    count, summed, squares = total[:3].tolist()
    span = Span.model_validate(config.schema.facts[SPAN])
    period = config.model.period
    if period is None:
        period = span.clock.calendar_period or period_in(total[3:], span.val_from)
    return Terms(summed / count, (squares / count) ** 0.5 or 1.0, period)


def _network(config: TrainingConfig, stage: Stage) -> Forecaster:
    network = stage.initial_model(config)
    assert isinstance(network, Forecaster)
    return network


def network_of(config: TrainingConfig, model: StoredModel) -> Forecaster:
    """Of a stored model. Where each sensor has its own weights, with their mean."""
    weights = {name: one for name, one in model.all_weights.items() if not name.startswith(_PROFILE)}
    means = {name: one.mean(0, keepdim=True) for name, one in as_tensors(weights).items()}
    network = config.network(0, 0, as_arrays(means))
    assert isinstance(network, Forecaster)
    return network


def _has_server(config: TrainingConfig) -> bool:
    return reads_states(config.job) and config.job.topology != "peers" and APART not in config.schema.facts


def _has_sums(config: TrainingConfig) -> bool:
    return reads_sums(config.job) and APART not in config.schema.facts


def _flat(forecasts: np.ndarray) -> np.ndarray:
    return forecasts.reshape(-1, 1)


def _recalled(terms: Terms, model: StoredModel, places: np.ndarray) -> SeasonalProfile:
    """A new sensor has no profile, as if it had been silent in training. Any from its file would hold its future."""
    profile = SeasonalProfile.of(np.full((1, len(places)), np.nan), terms.period)
    for name in (field.name for field in fields(SeasonalProfile) if np.any(places >= 0)):
        getattr(profile, name)[..., places >= 0] = model.own[_PROFILE + name][..., places[places >= 0]]
    return profile


def _places(data: PartyData, model: StoredModel) -> np.ndarray:
    """Of each sensor among those that the party trained with, or -1."""
    return cells.positions(data.ids, pa.array(model.own_notes.get("sensors", []), pa.large_string()))


def wild_readings(data: PartyData, model: StoredModel) -> np.ndarray:
    """A mask for a table that is to be scored. Where the model knows no limits of a sensor, the table gives them."""
    limits = limits_of(data.content.readings)
    if _LIMITS in model.own:
        places = _places(data, model)
        stored = model.own[_LIMITS][:, places]
        limits = np.where((places >= 0) & np.isfinite(stored[1]), stored, limits)
    return spikes(limits, data.content.readings)


class ForecastRoles(Roles):
    def summarise(self, job: Settings, data: PartyData) -> Summary:
        train = int(data.content.count(TRAIN).sum())
        val = int(data.content.count(VAL).sum())
        sizes = Sizes(nodes=len(data.ids), train=train, val=val)
        return Summary(sizes=sizes, columns={}, categories={}, listed=None, classes=None, facts=dict(data.facts))

    def merge(self, job: Settings, summaries: Mapping[str, Summary]) -> Layout:
        spans = {party: Span.model_validate(summary.facts[SPAN]) for party, summary in summaries.items()}
        first = next(iter(spans))
        others = [party for party in spans if spans[party] != spans[first]]
        if others:
            raise InputError(
                f"the steps are {spans[first]} at {first}, but {spans[other]} at {other}; give all parties the same "
                "rows, with empty cells for readings that they lack"
                for other in others
            )
        if not any(summary.sizes.train for summary in summaries.values()):
            raise InputError("no sensor has a reading to train on; fill in the earlier steps, or look at data.missing")
        return merge(summaries, [], None)

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        job = config.job
        series = data.content
        stage = rounds.staged(self.first_stage(config, layout, None), config)
        train = series.readings[: series.span.val_from]
        network = _network(config, stage)
        terms = _agree_terms(link, config, layout, train)
        profile = SeasonalProfile.of(train, terms.period)
        windows = Windows(series, profile, terms, config)
        windows.hide_own_period()
        readings = series.count(TRAIN) if job.simulates_devices else series.count(TRAIN).sum(keepdims=True)
        own = network if job.topology == "peers" else network.sensor
        set_by_client(own, by_client(own).expand(len(readings), -1))

        graph: Callable[[Tensor], Tensor] | None = None
        mix = rounds.averaging(link, config, stage, readings)
        slack = None
        own_notes: dict[str, Any] = {"sensors": data.ids.to_pylist()}
        if job.topology == "peers":
            around = Neighbourhood(link, data, network.graph, simulated=job.simulates_devices)
            graph = around
            mix = lambda weights, _: around.mixed(weights)  # noqa: E731
            slack = _SLACK
        elif layout.facts.get(APART):
            mix = lambda weights, _: weights  # noqa: E731
            slack = 0.0
        elif _has_sums(config):
            routes = agree_routes(link, job, data, profile.deviation > 0)
            own_notes[ROUTES] = routes.model_dump()
            windows.add_neighbours(neighbour_means(link, data, windows.standard, routes, np.arange(len(data.ids))))
        elif job.model.graph:
            graph = RemoteGraph(link, data)
        clients = Clients(config, windows, network.sensor, graph)
        best_round = rounds.ClientRounds(link, config, stage, clients, own, mix, slack).run()
        prediction = Prediction(_flat(clients.forecasts(series.origins)))
        config.findings[WORK] = dict(clients.work)

        if _has_server(config):
            link.send(COORDINATOR, Kind.SEALED, NETWORK, {})
            set_by_client(network.graph, torch.tensor(link.recv(COORDINATOR, NETWORK)["weights"]))
        if slack is None:
            set_by_client(own, by_client(own)[:1])
        shared = as_arrays(network.state_dict()) if slack is None else {}
        personal = {} if slack is None else as_arrays(network.state_dict())
        personal[_LIMITS] = limits_of(series.readings[: series.span.test_from])
        return PartyFit(
            weights=shared,
            own=personal | {_PROFILE + name: one for name, one in asdict(profile).items()},
            rounds=best_round,
            notes=asdict(terms),
            own_notes=own_notes,
            prediction=prediction,
            variants={LAST_VALUE: _flat(windows.last_values()), SEASONAL_MEAN: _flat(windows.seasonal_means())},
        )

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        stage = rounds.staged(self.first_stage(config, layout, None), config)
        notes = asdict(_agree_terms(link, config, layout, None))
        if not rounds.has_referee(link, config):
            return CoordinatorFit(weights={}, rounds=stage.rounds, notes=notes, curves={})
        if config.job.topology == "peers" or layout.facts.get(APART):
            state = Referee(link, config, stage).run(callbacks)
            state.best_round = state.round - 1  # Each client has chosen a round of its own, up to the last.
            return CoordinatorFit(weights={}, rounds=state.best_round, notes=notes, curves={"federated": curve(state)})
        if _has_sums(config):
            plan_routes(link, config.job)
        network = _network(config, stage)
        server = GraphServer(link, network.graph) if _has_server(config) else None
        state = rounds.Averaging(link, config, stage, network, server).run(callbacks)
        for party in link.parties if server else ():  # Each asks once it has its forecasts.
            link.recv(party, NETWORK)
            kind = rounds.weight_sum(config, stage).kind_for(party)
            link.send(party, kind, NETWORK, {"weights": by_client(network.graph).cpu().numpy()})
        weights = as_arrays(network.state_dict())
        return CoordinatorFit(weights=weights, rounds=state.best_round, notes=notes, curves={"federated": curve(state)})

    def serve(self, link: Link, job: Settings) -> None:
        link.serve(GRAPH, lambda: GraphServer(link))

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        job = config.job
        series = data.content
        terms = Terms(**model.notes)
        if model.schema.bounded:
            series = series.without(wild_readings(data, model))
        places = _places(data, model)
        network = network_of(config, model)
        windows = Windows(series, _recalled(terms, model, places), terms, config)
        graph: Callable[[Tensor], Tensor] | None = None
        if job.topology == "peers":
            if job.simulates_devices:  # A new sensor starts from the mean of the others.
                own = as_tensors(model.own)
                stored = torch.cat([own[name].flatten(1) for name, _ in network.named_parameters()], 1)
                set_by_client(network, torch.cat([stored, by_client(network).cpu()])[places.tolist()])
            graph = Neighbourhood(link, data, network.graph, simulated=False)
        elif reads_sums(job):
            routes = Routes.model_validate(model.own_notes.get(ROUTES, {}))
            screened = replace(data, content=series)
            windows.add_neighbours(neighbour_means(link, screened, windows.standard, routes, places))
        elif job.model.graph:
            graph = RemoteGraph(link, data, network.graph)
        return Prediction(_flat(Clients(config, windows, network.sensor, graph).forecasts(series.origins)))
