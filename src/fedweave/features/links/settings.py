"""Edge classification and link prediction."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from fedweave.settings.forms import files_and_model
from fedweave.settings.networks import is_typed
from fedweave.settings.section import Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

EDGES, LINKS = TASKS = ("edge-classification", "link-prediction")
RANKING = ("mrr", "hits_at_10")
_MODELS = ("gcn", "sage", "gat", "mlp", "rgcn")
_EXACT = 'privacy.cross_edges = "exact"'


class Model(Section):
    neighbour_labels: bool = True
    suggestions: Annotated[int, Field(ge=0, le=1000)] = 10


def defaults(job: "Settings") -> dict[str, Any]:
    if job.task not in TASKS:
        return {}
    if job.task == EDGES:
        keys = {"model.name": "sage", "model.hidden": 32, "training.rounds": 150, "training.validation": 0.1}
    else:
        keys = {"model.name": "gcn", "training.rounds": 200, "training.validation": 0.05, "training.test": 0.1}
    return keys | {"training.patience": 8} | ({"model.name": "rgcn"} if is_typed(job) else {})


def _keys(job: "Settings") -> Iterator[str]:
    parties = [job.party(name) for name in job.parties]
    unused = {
        "training.batch_size": job.training.batch_size,
        "training.local_epochs": job.training.local_epochs,
        "model.knn": job.model.knn,
        "data.unlisted": any(party.unlisted for party in parties),
        "data.counterparties": any(party.counterparties for party in parties),
        "data.positive": job.task == LINKS and any(party.positive for party in parties),
        "training.class_weight": job.task == LINKS and job.training.class_weight == "balanced",
        "report.alert_budget": job.task == LINKS and job.report.alert_budget,
    }
    yield from (f"{key}: {job.task} has no use for it; remove the key" for key, is_set in unused.items() if is_set)
    if job.task == LINKS and job.training.metric not in (None, "auc", "average_precision", *RANKING):
        yield f"training.metric: {job.training.metric} does not measure links; use auc, average_precision or mrr"
    if len({bool(party.time) for party in parties}) > 1:
        yield "data.time: all parties must have one, or none; set it under [data]"


def _spanning(job: "Settings") -> Iterator[str]:
    if len(job.parties) == 1 or (mode := job.privacy.cross_edges) == "drop":
        return
    for name in (name for name, party in job.parties.items() if party.nodes is None):
        yield (
            f'parties.{name}.nodes: privacy.cross_edges = "{mode}" must know who owns each node; '
            'add a node table, of ids alone if need be, or use "drop"'
        )
    if mode == "scores" and job.task == LINKS:
        yield (
            'privacy.cross_edges = "scores": the score of a link needs the vectors of both its ends, so neither '
            'party has one to send; use "exact", which exchanges those vectors, or "drop"'
        )
    other = '"scores"' if job.task == EDGES else '"drop"'
    if mode == "exact" and any(job.party(name).time for name in job.parties):
        yield f"{_EXACT} needs one view of the graph at all parties, and data.time gives each its own; use {other}"
    if mode == "exact" and job.model.name == "mlp":
        yield f'{_EXACT} works through the layers of a graph model; use model.name = "sage", or {other}'


def conflicts(job: "Settings") -> Iterator[str]:
    if job.task != EDGES and not job.model.neighbour_labels:
        yield f"model.neighbour_labels: only {EDGES} reads the labels of edges; remove the key"
    if job.task != LINKS and job.model.suggestions != Model().suggestions:
        yield f"model.suggestions: only {LINKS} suggests links; remove the key"
    if job.task != LINKS and job.training.metric in RANKING:
        yield f"training.metric: {job.training.metric} measures {LINKS} only; remove the key"
    if job.task in TASKS:
        optional = ["nodes", "features", *["pairs"] * (job.task == LINKS)]
        yield from files_and_model(job, one_of=["edges"], optional=optional, models=_MODELS)
        yield from _keys(job)
        yield from _spanning(job)


def baseline(job: "Settings") -> dict[str, Any]:
    """Only a baseline's scores are kept."""
    return {"model.suggestions": 0} if job.task == LINKS else {}
