"""Forecasting over a graph of sensors."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from fedweave.settings import keys
from fedweave.settings.base import Settings
from fedweave.settings.devices import Devices
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.section import Effect, Section
from fedweave.settings.spec import Files
from fedweave.settings.tables import Party

TASK = "forecasting"
STEP = "step"
ON_SUMS = "gru-sums"
ON_STATES = "gru"

_GRAPH = "model.graph = true"
_PEERS = 'topology = "peers"'


class SeriesFiles(Section):
    series: Any = None


class Model(Section):
    history: Annotated[int, Field(ge=1, le=4096)] = 12
    horizon: Annotated[int, Field(ge=1, le=4096)] = 3
    period: Annotated[int, Field(ge=0, le=100_000)] | None = None
    graph: bool = True


def time_column(party: Party) -> str:
    return STEP if party.time is None else party.time


def reads_sums(job: Settings) -> bool:
    """Whether a sensor gets its neighbours' readings as sums."""
    return bool(job.model.graph) and job.model.name == ON_SUMS


def reads_states(job: Settings) -> bool:
    """Whether a graph network runs on the sensors' states."""
    return bool(job.model.graph) and job.model.name == ON_STATES


class ForecastSpec(Devices):
    title = f'task = "{TASK}"'
    tasks = (TASK,)
    regression = tasks
    models = (ON_STATES, ON_SUMS)
    tables = {"files": SeriesFiles, "model": Model}

    def feature(self) -> str:
        return "feature:Forecasting"

    def files(self) -> Files:
        return Files(("series",), ("edges",))

    def keys(self) -> Keys:
        steps = dotted(training="patience local_steps batch_size learning_rate decay validate_every checkpoint_every")
        shared = keys.TEXT_FILES | keys.TIME | keys.EDGES | keys.NETWORK
        return shared | steps | dotted(data="ignore", privacy="secure_aggregation")

    def default_model(self) -> str:
        return ON_STATES if self.job.topology == "peers" or self.job.changes("model.layers") else ON_SUMS

    def defaults(self) -> dict[str, Any]:
        job = self.job
        return {
            "model.hidden": 24,
            "model.graph": any(party.edges is not None for party in job.parties.values()),
            "training.rounds": 120,
            "training.patience": 0 if job.topology == "peers" else 8,
            "training.validation": 0.1,
            "training.validate_every": 5,
            "training.decay": 0.95,
        }

    def conflicts(self) -> Iterator[str]:
        job = self.job
        if job.model.period == 1:
            yield "model.period: a period has two steps or more; set 0 for none, or remove the key to have it found"
        if job.model.graph and all(party.edges is None for party in job.parties.values()):
            yield "edges: this model reads the graph of the sensors (model.graph); name a table of edges"
        if job.topology == "peers" and not job.model.graph:
            yield f"{_PEERS}: a client talks only to its neighbours, so name a table of edges, and leave model.graph on"
        if job.topology == "peers" and job.model.name == ON_SUMS:
            yield f'{_PEERS}: a coordinator forms the groups of {ON_SUMS}; remove the key, or name "{ON_STATES}"'
        if job.model.name == ON_SUMS and job.changes("model.layers"):
            yield f'model.layers: {ON_SUMS} has no graph network; remove the key, or name "{ON_STATES}"'
        if job.topology == "peers" and job.training.patience:
            yield f"training.patience: under {_PEERS} nobody knows the overall error, so all rounds are run; remove it"

    def describe(self, party: str) -> str:
        own = self.job.party(party)
        return f"It takes every column for a sensor but {', '.join(map(repr, [time_column(own), *own.ignore]))}."

    def effects(self) -> Iterator[Effect]:
        job = self.job
        yield Effect(self.title, needs_everyone=True)
        if job.topology == "peers":
            yield Effect(_PEERS, ("overlap", "raw"), joint=True)
            yield Effect(_PEERS, ("update",))
        elif reads_states(job):
            yield Effect(f'model.name = "{ON_STATES}"', ("totals", "overlap", "embeddings", "raw"), joint=True)
        elif reads_sums(job):
            yield Effect(_GRAPH, ("totals", "overlap"), joint=True)
            if len(job.parties) == 2:
                yield Effect(f"{_GRAPH} between two parties", ("update",), joint=True)


SPECS = (ForecastSpec,)
