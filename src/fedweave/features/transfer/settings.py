"""Transfer jobs: a label holder teaches a party that has other columns, few of the same entities, and no labels."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from fedweave.settings.forms import files_and_model
from fedweave.settings.section import Effect, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

SETTINGS = ("transfer",)
KEPT = ("privacy.score_digits",)
HONOURED = {
    "model": ("name", "hidden", "embedding"),
    "training": ("rounds", "metric", "validation", "test", "dtype", "device", "threads"),
    "privacy": ("min_count", "unit", "epsilon", "alignment", "key_bits", "score_digits"),
    "report": ("tolerance", "synthetic", "alert_budget"),
}
"""By table, all the keys outside `[data]` that such a job has a use for."""

_TRANSFER = 'setting = "transfer"'
_WIDEST = 4096


class Privacy(Section):
    score_digits: Annotated[int, Field(ge=0, le=5)] = 2


def defaults(job: "Settings") -> dict[str, Any]:
    """One round is all that it takes, and it holds no rows out to validate."""
    keys = {"model.name": "mlp", "model.hidden": 1024, "model.embedding": 128}
    return keys | {"training.rounds": 1, "training.validation": 0.0}


def conflicts(job: "Settings") -> Iterator[str]:
    if job.task != "classification":
        yield f"task: {_TRANSFER} can do classification"
        return
    yield from files_and_model(job, one_of=["table", "labels"], optional=["features"], models=["mlp", "linear"])
    if not job.model.built_in:
        yield f"model.name: {_TRANSFER} trains one layer under encryption, but not your network; use mlp or linear"
    if job.model.hidden > _WIDEST:
        yield f"model.hidden: at most {_WIDEST} under {_TRANSFER}, which decomposes a square matrix of that side"
    if len(job.parties) > 2:
        yield f"parties: {_TRANSFER} is between one label holder and one learner; run a job for each learner"
    if any(len(job.party(name).label) > 1 or job.party(name).own_task for name in job.parties):
        yield f"label: {_TRANSFER} teaches one column of classes; name one, and no own_task"
    if job.privacy.unit not in (None, "label") or (job.privacy.epsilon is None) != (job.privacy.unit is None):
        yield f'under {_TRANSFER}, privacy.epsilon goes with privacy.unit = "label"; set both or neither'
    if job.privacy.unit and len(job.parties) == 1:
        yield "privacy.unit: one party tells no other of its labels; remove the key"
    if job.topology == "peers" and job.privacy.alignment == "matcher":
        yield 'privacy.alignment = "matcher" needs a coordinator, and topology = "peers" has none; remove one of them'


def effects(job: "Settings") -> Iterator[Effect]:
    yield Effect(_TRANSFER, ("overlap", "scores"), needs_everyone=True, joint=True, resumable=False)
