"""Vertical jobs: the parties hold different columns and edges of the same entities."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from fedweave.features.transfer import settings as transfer
from fedweave.features.vertical_linear import settings
from fedweave.settings.forms import files_and_model
from fedweave.settings.section import Count, Effect, Section, as_list

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

SETTINGS = ("vertical",)
TASKS = ("node-classification", "node-regression", "classification", "regression")
MODEL_NAMES = ("vfgnn",)
KEPT = tuple(
    f"privacy.{key}"
    for key in (
        "alignment",
        "mechanism",
        "release_epsilon",
        "total_epsilon",
        "release_once",
        "noise_on",
        "clip",
        "delta",
    )
)

Normalisation = Literal["trim", "unicode", "case", "punctuation", "zeros"]
Epsilon = Annotated[float, Field(ge=0.01, le=10_000)]

_VERTICAL = 'setting = "vertical"'
_BORROWED = {
    "data": (
        *("id", "label", "split", "source", "target", "directed", "weight", "derive", "ignore", "categorical"),
        *("missing", "unlisted", "positive", "encoding", "delimiter"),
    ),
    "model": ("name", "hidden", "layers", "dropout", "input_dropout", "root_weight", "aggregator"),
    "training": (
        *("rounds", "patience", "batch_size", "optimizer", "learning_rate", "weight_decay", "class_weight"),
        *("metric", "validation", "test", "dtype", "device", "threads"),
    ),
    "privacy": ("min_count", "unit", "epsilon", "delta", "clip"),
    "report": ("tolerance", "synthetic", "alert_budget", "contributions", "coalitions"),
    "simulation": (),
}
"""The keys of other topics that a vertical job honours."""


class DataKeys(Section):
    normalise: Annotated[list[Normalisation], BeforeValidator(as_list)] = []
    own_task: Literal["classification", "regression"] | None = None


class Model(Section):
    initial: Literal["own", "joint"] = "own"
    combine: Literal["concat", "mean", "regression"] | None = None
    embedding: Count | None = None
    middle_layers: Annotated[int, Field(ge=0, le=16)] | None = None
    agreement: Annotated[float, Field(ge=0)] | None = None


class Privacy(Section):
    alignment: Literal["ecdh", "matcher"] = "ecdh"
    mechanism: Literal["gaussian", "james-stein"] = "gaussian"
    release_epsilon: Epsilon | None = None
    total_epsilon: Epsilon | None = None
    release_once: bool = False
    noise_on: Literal["both", "embeddings", "gradients"] = "both"
    max_norm: bool = False


_OWN: dict[str, type[Section]] = {"data": DataKeys, "model": Model, "privacy": Privacy}
_OF_CREDIT = {"model": settings.Model.model_fields, "privacy": settings.Privacy.model_fields}


def misplaced(job: "Settings") -> Iterator[str]:
    """For a job of any setting: keys that it has no use for, and ids that could not be aligned."""
    aligns = job.setting in ("vertical", "transfer")
    honoured = (
        transfer.HONOURED if job.setting == "transfer" else settings.honoured(job) if settings.is_encrypted(job) else {}
    )
    for table, borrowed in _BORROWED.items():
        own = [*_OWN[table].model_fields] if table in _OWN else []
        for key in job.unusual_keys(table):
            if job.setting != "transfer" and table == "privacy" and key in transfer.Privacy.model_fields:
                yield f'{table}.{key}: only setting = "transfer" has this key; remove it'
            elif job.setting == "horizontal" and key in (*own, *_OF_CREDIT.get(table, ())):
                yield f"{table}.{key}: only {_VERTICAL} has this key; remove it"
            elif aligns and key not in honoured.get(table, (*own, *borrowed)):
                yield f"{table}.{key}: a {job.setting} job cannot honour this key with {job.model.title}; remove it"
    parties = [job.party(name) for name in job.parties] if aligns else []
    if len({len(party.id) for party in parties}) > 1:
        yield "id: every party must name the same number of id columns, in the same order"
    if len({frozenset(party.normalise) for party in parties}) > 1:
        yield "normalise: ids match only if all parties treat them alike; set it once, under [data]"


def has_noise(job: "Settings") -> bool:
    return bool(job.privacy.release_epsilon or job.privacy.total_epsilon)


def defaults(job: "Settings") -> dict[str, Any]:
    if settings.is_encrypted(job):
        return {}
    if job.task.startswith("node"):
        return {"model.name": "vfgnn", "training.rounds": 150, "training.patience": 30}
    return {"model.name": "mlp", "training.rounds": 30, "training.patience": 5}


def _noise(job: "Settings") -> Iterator[str]:
    privacy = job.privacy
    if privacy.release_epsilon and privacy.total_epsilon:
        yield "privacy.release_epsilon and privacy.total_epsilon each settle the noise; set one"
    for key in {"mechanism", "release_once", "noise_on", "clip"} & set(job.unusual_keys("privacy")):
        if not has_noise(job):
            yield f"privacy.{key}: needs an amount of noise; set privacy.total_epsilon or privacy.release_epsilon"
    if has_noise(job) and job.model.agreement:
        yield "model.agreement releases every row in every step, which the noise is not sized for; remove one"
    if privacy.release_once and job.model.initial == "joint":
        yield 'privacy.release_once trains nothing at the parties, and model.initial = "joint" does; remove one'
    if privacy.release_once and privacy.noise_on == "gradients":
        yield 'privacy.noise_on = "gradients" leaves the one release without noise; remove the key'
    if privacy.unit not in (None, "label") or (privacy.epsilon is None) != (privacy.unit is None):
        yield (
            f'under {_VERTICAL}, privacy.epsilon goes with privacy.unit = "label"; for noise on embeddings and '
            "gradients set privacy.total_epsilon or privacy.release_epsilon"
        )


def conflicts(job: "Settings") -> Iterator[str]:
    if job.task not in TASKS:
        yield f"task: {_VERTICAL} can do {', '.join(TASKS)}"
        return
    if job.task.startswith("node"):
        files = {"one_of": ["nodes", "edges", "labels", "table"], "optional": ["features"]}
    else:
        files = {"one_of": ["table", "labels"], "optional": ["features"]}
    encrypted = settings.is_encrypted(job)
    if not encrypted:
        yield from files_and_model(job, **files, models=["vfgnn", "mlp", *settings.MODELS])
    parties = [job.party(name) for name in job.parties]
    if any(party.table is not None and party.nodes is not None for party in parties):
        yield "parties: a party's rows are its nodes or its table; name one of the two"
    if not job.model.built_in:
        yield f"model.name: {_VERTICAL} splits its own network among the roles, but not yours; use vfgnn or mlp"
    if job.topology == "peers" and not encrypted:
        yield f'topology = "peers" has no server, which {_VERTICAL} needs for its middle layers; remove the key'
    if job.model.initial == "joint" and job.model.input_dropout:
        yield 'model.input_dropout: under model.initial = "joint" the columns are masked once, whole; remove the key'
    yield from _noise(job)


def effects(job: "Settings") -> Iterator[Effect]:
    if not settings.is_encrypted(job):
        yield Effect(_VERTICAL, ("overlap", "embeddings"), needs_everyone=True, joint=True, resumable=False)


def baseline(job: "Settings") -> dict[str, Any]:
    """A baseline sends nothing, so it has no need of noise or of secret sharing."""
    keys = ("release_epsilon", "total_epsilon", "unit", "epsilon")
    off = dict.fromkeys(("privacy.release_once", "privacy.max_norm"), False)
    return {f"privacy.{key}": None for key in keys} | off | {"model.initial": "own"}
