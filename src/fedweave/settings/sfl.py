"""Personal models by aggregation along a graph of the parties."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from fedweave.settings import rounds
from fedweave.settings.section import Effect, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

_SFL = 'training.strategy = "sfl"'


class Training(Section):
    hops: Annotated[int, Field(ge=1, le=16)] = 1


def _obstacles(job: "Settings") -> Iterator[tuple[Any, str]]:
    """Each setting is empty if it is not in use. Those that leave parties out are refused with the rounds."""
    used = rounds.in_use(job)
    one_model = "it needs one model at all parties"
    for key in ("aggregation", "compression", "server_learning_rate"):
        yield used.get(f"training.{key}"), "the coordinator mixes whole models, each as it came"
    yield 'topology = "peers"' * (job.topology == "peers"), 'every peer would get every model; "gossip" spares that'
    yield next((effect.setting for effect in job.effects if effect.joint), None), one_model
    yield 'task = "node-clustering"' * (job.task == "node-clustering"), one_model
    yield "model.missing_neighbours" * bool(job.model.missing_neighbours), one_model
    yield "report.contributions = true" * job.report.contributions, one_model
    yield "model.architectures" * bool(job.model.architectures), "weights of different networks do not mix"
    yield 'privacy.labels = "own"' * (job.privacy.labels == "own"), "each party has a personal head already"
    yield "training.own_prior" * bool(job.training.own_prior), "a personal model has learned its party's class shares"
    yield "privacy.unit" * bool(job.privacy.unit), "its noise is sized for a sum, and here each model is seen singly"


def conflicts(job: "Settings") -> Iterator[str]:
    if job.training.strategy == "sfl":
        yield from (f"{_SFL} cannot go with {one}: {why}; remove one of them" for one, why in _obstacles(job) if one)
    elif job.training.hops != Training().hops:
        yield f"training.hops: only {_SFL} reads this key; remove it"


def effects(job: "Settings") -> Iterator[Effect]:
    if job.training.strategy == "sfl":
        yield Effect(_SFL, needs_everyone=True)


def baseline(job: "Settings") -> dict[str, Any]:
    return {"training.strategy": "fedavg", "training.proximal": None} if job.training.strategy == "sfl" else {}
