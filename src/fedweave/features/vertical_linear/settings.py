"""Vertical jobs under Paillier: `linear`, the scorecard and `boosted-trees`. Also contributions in any vertical job."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fedweave.settings.forms import files_and_model
from fedweave.settings.section import Effect, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

SETTINGS = ("vertical",)
MODELS = ("linear", "boosted-trees")

_CONTRIBUTIONS = "report.contributions = true"


class Model(Section):
    scorecard: bool = False
    bin_rows: Annotated[int, Field(ge=10)] | None = None
    min_iv: Annotated[float, Field(ge=0)] = 0.02
    base_points: float = 600.0
    base_odds: Annotated[float, Field(gt=0)] = 50.0
    points_to_double: Annotated[float, Field(gt=0)] = 20.0
    own_trees: Annotated[int, Field(ge=0)] = 0
    tree_rows: Annotated[int, Field(ge=100)] = 20_000


class Privacy(Section):
    key_holder: Literal["parties", "coordinator"] = "parties"


def is_encrypted(job: "Settings") -> bool:
    return job.setting == "vertical" and job.model.name in MODELS


def honoured(job: "Settings") -> dict[str, tuple[str, ...]]:
    """By table, all the keys outside `[data]` and `[report]` that such a model has a use for."""
    training = ("rounds", "class_weight", "metric", "validation", "test", "dtype", "device", "threads")
    privacy = ("min_count", "unit", "epsilon", "alignment", "key_bits")
    if job.model.name == "boosted-trees":
        model: tuple[str, ...] = ("name", "depth", "bins", "leaf_rows", "l2", "own_trees", "tree_rows")
        return {"model": model, "training": (*training, "patience", "learning_rate"), "privacy": privacy}
    points = ("scorecard", "bins", "bin_rows", "min_iv", "base_points", "base_odds", "points_to_double")
    model = ("name", "l2", *(points if job.model.scorecard else ()))
    return {"model": model, "training": (*training, "batch_size"), "privacy": (*privacy, "key_holder")}


def defaults(job: "Settings") -> dict[str, Any]:
    """Weighted classes would spoil the probabilities. A linear model has no round to choose by held-out rows."""
    if not is_encrypted(job):
        return {}
    if job.model.name == "boosted-trees":
        return {"training.class_weight": "none", "training.rounds": 30, "training.patience": 3}
    keys = {"training.class_weight": "none", "training.rounds": 100}
    return keys | ({} if job.report.contributions else {"training.validation": 0.0})


def _contributions(job: "Settings") -> Iterator[str]:
    if not job.report.contributions:
        if "coalitions" in job.report.given():
            yield f"report.coalitions: only {_CONTRIBUTIONS} reads this key; remove it"
    elif job.model.initial == "joint":
        yield f'{_CONTRIBUTIONS} leaves embeddings out, and under model.initial = "joint" each mixes all parties'
    elif job.privacy.release_epsilon or job.privacy.total_epsilon:
        yield f"{_CONTRIBUTIONS} sends more embeddings than the noise is sized for; remove one of the two"


def conflicts(job: "Settings") -> Iterator[str]:
    yield from _contributions(job)
    if not is_encrypted(job):
        return
    if job.task.startswith("node"):
        yield f"model.name: {job.model.name} reads tables; use vfgnn, or the task classification or regression"
        return
    yield from files_and_model(job, one_of=["table", "labels"], models=MODELS)
    if job.model.name == "linear" and job.training.batch_size:
        yield (
            "training.batch_size: a party could solve a small batch's gradient for the labels, and here all training "
            "rows in one batch cost no more; remove the key"
        )
    if job.topology == "peers" and job.privacy.key_holder == "coordinator":
        yield 'privacy.key_holder = "coordinator" needs one, and topology = "peers" has none; remove one of the two'
    if job.topology == "peers" and job.privacy.alignment == "matcher":
        yield 'privacy.alignment = "matcher" needs a coordinator, and topology = "peers" has none; remove one'


def effects(job: "Settings") -> Iterator[Effect]:
    if is_encrypted(job):
        setting = f'model.name = "{job.model.name}"'
        kind: Literal["scores", "branches"] = "scores" if job.model.name == "linear" else "branches"
        yield Effect(setting, ("overlap", kind), needs_everyone=True, joint=True, resumable=False)
        yield Effect(setting, ("update",))
    if job.report.contributions:
        yield Effect(_CONTRIBUTIONS, ("update",))


def baseline(job: "Settings") -> dict[str, Any]:
    return {"report.contributions": False}
