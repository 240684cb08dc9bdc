"""Boosted trees, aggregation under Paillier, and each party's contribution."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fedweave.settings import rounds
from fedweave.settings.section import Count, Effect, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

MODEL_NAMES = ("boosted-trees",)

_TREES = 'model.name = "boosted-trees"'
_PAILLIER = 'privacy.encryption = "paillier"'
_CONTRIBUTIONS = "report.contributions = true"


class Model(Section):
    depth: Annotated[int, Field(ge=1, le=16)] | None = None
    bins: Annotated[int, Field(ge=2, le=255)] | None = None
    leaf_rows: Count | None = None
    l2: Annotated[float, Field(ge=0)] | None = None


class Privacy(Section):
    encryption: Literal["masks", "paillier"] = "masks"
    key_bits: Literal[2048, 3072, 4096] = 2048


class Report(Section):
    contributions: bool = False
    coalitions: Annotated[int, Field(ge=4, le=65536)] = 64


_USED_BY_TREES = {
    "model": ("name", *Model.model_fields),
    "training": (
        *("rounds", "patience", "learning_rate", "checkpoint_every", "class_weight"),
        *("metric", "validation", "test", "dtype", "device", "threads"),
    ),
    "privacy": ("secure_aggregation", "min_parties", "min_count", "unit", "epsilon", "delta"),
    "simulation": (),
}


def _unused_by_trees(job: "Settings") -> Iterator[tuple[str, Any, Any]]:
    """Each key that only networks have a use for, with its value and its default."""
    for table, used in _USED_BY_TREES.items():
        section = getattr(job, table)
        for key, field in type(section).model_fields.items():
            if key not in used:
                yield f"{table}.{key}", getattr(section, key), field.get_default(call_default_factory=True)


def defaults(job: "Settings") -> dict[str, Any]:
    if job.model.name != "boosted-trees":
        return {}
    return {path: usual for path, _, usual in _unused_by_trees(job)} | {"training.rounds": 500, "training.patience": 20}


def _trees(job: "Settings") -> Iterator[str]:
    if job.model.name != "boosted-trees":
        given = (key for key in Model.model_fields if getattr(job.model, key) is not None)
        yield from (f"model.{key}: only {_TREES} has this key; remove it" for key in given)
        return
    for path, value, usual in _unused_by_trees(job):
        if value and value != usual:
            yield f"{path}: {_TREES} adds up histograms under masks, and cannot honour this key; remove it"
    for name in job.parties:
        party = job.party(name)
        if party.images is not None or party.text:
            yield f'{_TREES} reads numbers and categories, not pictures or data.text; use "cnn" or "linear"'
    if job.report.contributions:
        yield f'{_CONTRIBUTIONS} values model updates, which {_TREES} has none of; use "linear" or "mlp"'


def _apart(setting: str, obstacles: Iterable[tuple[str | None, str]]) -> Iterator[str]:
    return (f"{setting} cannot go with {other}: {why}; remove one of them" for other, why in obstacles if other)


def _joint(job: "Settings") -> str | None:
    return next((effect.setting for effect in job.effects if effect.joint), None)


def _task_among(job: "Settings", *tasks: str) -> str | None:
    return f'task = "{job.task}"' if job.task in tasks else None


def _paillier(job: "Settings") -> Iterator[tuple[str | None, str]]:
    """Each setting is None if it is not in use. Those that leave parties out are refused with the rounds."""
    privacy = job.privacy
    used = rounds.in_use(job)
    yield rounds.single_updates(job), "the coordinator would have to read each party's own update"
    yield used.get("training.compression"), "the coordinator would have to know the sizes of the updates' values"
    yield (
        'topology = "peers"' * (job.topology == "peers"),
        "peers hold the key, so they could read each other's updates",
    )
    yield "privacy.secure_aggregation = false" * (not privacy.secure_aggregation), "that would send totals in clear"
    yield _task_among(job, "node-clustering"), "the coordinator works out the clusters' centres"
    yield _joint(job), "its further models and sums are not known to stay hidden from the coordinator"


def _contributions(job: "Settings") -> Iterator[tuple[str | None, str]]:
    strategy = job.training.strategy_name
    yield f'training.strategy = "{strategy}"' * (strategy in ("gossip", "fedbuff")), "it has no common round to value"
    yield _task_among(job, "node-clustering", "graph-generation"), "it has no validation metric to share out"
    yield "model.missing_neighbours" * bool(job.model.missing_neighbours), "no update accounts for the generator's gain"
    yield 'privacy.labels = "own"' * (job.privacy.labels == "own"), "the parties share no validation metric"
    yield _joint(job), "a party's update then draws on the others' data too"
    yield 'topology = "peers"' * (job.topology == "peers"), "every peer would have to send every model to all"


def conflicts(job: "Settings") -> Iterator[str]:
    yield from _trees(job)
    if job.privacy.encryption == "paillier":
        yield from _apart(_PAILLIER, _paillier(job))
    elif job.privacy.key_bits != Privacy().key_bits:
        yield f"privacy.key_bits: only {_PAILLIER} has a key; remove it"
    if job.report.contributions:
        yield from _apart(_CONTRIBUTIONS, _contributions(job))
    elif job.report.coalitions != Report().coalitions:
        yield f"report.coalitions: only {_CONTRIBUTIONS} reads this key; remove it"


def effects(job: "Settings") -> Iterator[Effect]:
    if job.model.name == "boosted-trees":
        yield Effect(_TREES, needs_everyone=True)
    if job.privacy.encryption == "paillier":
        yield Effect(_PAILLIER, needs_everyone=True, resumable=False, hides_model=True)
    if job.report.contributions:
        yield Effect(_CONTRIBUTIONS, ("update",), needs_everyone=True)


def baseline(job: "Settings") -> dict[str, Any]:
    """One party has nothing to hide from itself, and nobody to share the gain with."""
    return {"privacy.encryption": "masks", "report.contributions": False}
