"""Forecasting over a graph of sensors."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from fedweave.settings.devices import unhonoured
from fedweave.settings.forms import files_and_model
from fedweave.settings.section import Effect, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

SETTINGS = ("horizontal", "devices")
MODEL_NAMES = ("gru",)
TASK = "forecasting"

_PEERS = 'topology = "peers"'


class Model(Section):
    history: Annotated[int, Field(ge=1, le=4096)] = 12
    horizon: Annotated[int, Field(ge=1, le=4096)] = 3
    period: Annotated[int, Field(ge=0, le=100_000)] | None = None
    graph: bool = True


_HONOURED = {
    "data": (
        *("time", "val_from", "test_from", "source", "target", "directed", "weight"),
        *("ignore", "missing", "encoding", "delimiter"),
    ),
    "model": ("name", "hidden", "layers", *Model.model_fields),
    "training": (
        *("rounds", "patience", "local_steps", "batch_size", "learning_rate", "decay", "validate_every"),
        *("metric", "validation", "test", "dtype", "device", "threads"),
    ),
    "privacy": ("secure_aggregation", "min_count"),  # A site may insist on the latter. No category is named.
    "report": ("tolerance", "synthetic"),
}


def defaults(job: "Settings") -> dict[str, Any]:
    if job.task != TASK:
        return {}
    return {
        "model.name": "gru",
        "model.hidden": 24,
        "model.graph": any(party.edges is not None for party in job.parties.values()),
        "training.rounds": 120,
        "training.patience": 0 if job.topology == "peers" else 8,
        "training.validation": 0.1,
        "training.validate_every": 5,
        "training.decay": 0.95,
    }


def conflicts(job: "Settings") -> Iterator[str]:
    if job.task != TASK:
        changed = (key for key, value in Model() if getattr(job.model, key) != value and job.setting == "horizontal")
        yield from (f'model.{key}: only task = "{TASK}" has this key; remove it' for key in changed)
        return
    yield from files_and_model(job, one_of=["series"], optional=["edges"], models=MODEL_NAMES)
    yield from unhonoured(job, _HONOURED)
    if not job.model.built_in:
        yield f'model.name: {TASK} divides its own network between sensors and graph, but not yours; use "gru"'
    if job.model.period == 1:
        yield "model.period: a period has two steps or more; set 0 for none, or remove the key to have it found"
    if job.model.graph and all(party.edges is None for party in job.parties.values()):
        yield "edges: this model reads the graph of the sensors (model.graph); name a table of edges"
    if job.topology == "peers" and not job.model.graph:
        yield f"{_PEERS}: a client talks only to its neighbours, so name a table of edges, and leave model.graph on"
    if job.topology == "peers" and job.training.patience:
        yield f"training.patience: under {_PEERS} nobody knows the overall error, so all rounds are run; remove it"
    if len({job.party(name).directed for name in job.parties}) > 1:
        yield "directed: an edge between two parties has a direction for both or for neither; set it once, under [data]"


def effects(job: "Settings") -> Iterator[Effect]:
    if job.task != TASK:
        return
    yield Effect(f'task = "{TASK}"', needs_everyone=True, resumable=False)
    if job.topology == "peers":
        yield Effect(_PEERS, ("overlap", "raw"), joint=True)
        yield Effect(_PEERS, ("update",))
    elif job.model.graph:
        yield Effect("model.graph = true", ("totals", "overlap", "embeddings", "raw"), joint=True)
