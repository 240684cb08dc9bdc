"""Ratings, with one user to a client (FedGNN)."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import Field

from fedweave.settings.devices import unhonoured
from fedweave.settings.forms import FILE_KEYS
from fedweave.settings.section import Count, Effect, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

SETTINGS = ("devices", "horizontal")
MODEL_NAMES = ("fedgnn",)
KEPT = ("privacy.matcher",)
Layer = Literal["gat", "gcn", "sage"]
LAYERS = get_args(Layer)
LAPLACE_STEPS = 64
"""Laplace noise is whole steps, of which so many make up its scale."""

_TASK = 'task = "rating"'
_MASKS_OFF = "privacy.secure_aggregation = false"


class DataKeys(Section):
    user: str = "user"
    item: str = "item"


class Model(Section):
    neighbours: Annotated[int, Field(ge=0, le=1000)] = 0
    ranking_width: Annotated[int, Field(ge=0, le=1024)] = 32


class Training(Section):
    expand_every: Count | None = None


class Privacy(Section):
    pseudo_items: Annotated[int, Field(ge=0, le=10**7)] = 0
    laplace: Annotated[float, Field(ge=1e-4, le=1e3)] | None = None
    matcher: str = "matcher"
    neighbour_epsilon: Annotated[float, Field(ge=0.01, le=64)] | None = 8.0
    """None in a baseline."""


_OWN: dict[str, type[Section]] = {"data": DataKeys, "model": Model, "training": Training, "privacy": Privacy}
_BORROWED = {
    "data": "label split missing encoding delimiter",
    "model": "name hidden suggestions",
    "training": "rounds patience learning_rate metric validation test dtype device threads",
    "privacy": "secure_aggregation min_count unit epsilon delta clip max_degree bounds release_validation",
    "report": "tolerance synthetic",
}


def holders(job: "Settings") -> list[str]:
    """The parties with ratings, which leaves out the matcher."""
    return [name for name, party in job.parties.items() if party.ratings is not None]


def rating_column(keys: Any) -> str:
    return "rating" if keys.label == ["label"] else keys.label[0]


def row_clip(job: "Settings") -> float | None:
    """The bound on each number that a device uploads in the clear."""
    privacy = job.privacy
    asked = privacy.laplace or "clip" in privacy.model_fields_set
    return privacy.clip if asked and not privacy.secure_aggregation else None


def most_real_rows(job: "Settings") -> int | None:
    """Padding needs a limit on the rows of one upload, and so does a total epsilon."""
    return job.privacy.max_degree if job.privacy.pseudo_items or job.privacy.laplace else None


def _plain(job: "Settings") -> dict[str, Any]:
    """The defaults without noise, or what the user has set."""
    usual = {"model": {"hidden": 8, "ranking_width": 32}, "training": {"rounds": 30}}
    return {
        f"{table}.{key}": getattr(job, table).given().get(key, value)
        for table, keys in usual.items()
        for key, value in keys.items()
    }


def defaults(job: "Settings") -> dict[str, Any]:
    if job.task != "rating":
        return {}
    privacy = job.privacy
    keys = {"model.name": "fedgnn", "training.patience": 0, "training.validation": 0.05, "training.test": 0.1}
    keys |= _plain(job)
    if privacy.pseudo_items or privacy.laplace:  # Noise averages out over rounds, and drowns a wide embedding.
        keys |= {"privacy.secure_aggregation": False, "model.hidden": 3, "training.rounds": 100}
    if privacy.laplace:
        keys["privacy.clip"] = 0.1
    if privacy.epsilon:
        keys |= {"privacy.unit": "user", "model.hidden": 1}
        keys |= {} if privacy.release_validation else {"training.validation": 0.0}
    if privacy.epsilon or privacy.pseudo_items or privacy.laplace or not privacy.secure_aggregation:
        keys["model.ranking_width"] = 0
    return keys


def _is_set(section: Section, key: str) -> bool:
    return getattr(section, key) != type(section).model_fields[key].get_default(call_default_factory=True)


def _files(job: "Settings") -> Iterator[str]:
    matcher = job.privacy.matcher
    for name, party in job.parties.items():
        place = "devices" if job.simulates_devices else f"parties.{name}"
        for key in (key for key in FILE_KEYS if key != "ratings" and getattr(party, key) is not None):
            yield f"{place}.{key}: rating reads no such table; use ratings"
        if name == matcher and job.model.neighbours and party.ratings is not None:
            yield f"{place}.ratings: the matcher must never have the key to the tokens, so it can hold no ratings"
        elif party.ratings is None and not (name == matcher and job.model.neighbours and holders(job)):
            yield f"{place}.ratings: this key is required; add it"
        if len(job.party(name).label) > 1:
            yield "data.label: name the one column that holds the ratings"


def _protections(job: "Settings") -> Iterator[str]:
    privacy = job.privacy
    neighbours = job.model.neighbours
    for key in ("pseudo_items", "laplace"):
        if getattr(privacy, key) and privacy.secure_aggregation:
            yield f"privacy.{key}: protects uploads in the clear, and secure aggregation sends none; remove one"
    if privacy.laplace and privacy.laplace > LAPLACE_STEPS * privacy.clip:
        yield f"privacy.laplace: over {LAPLACE_STEPS} times privacy.clip, it leaves nothing of a gradient; lower it"
    if privacy.unit not in (None, "user") or (privacy.epsilon is None) != (privacy.unit is None):
        yield f'under {_TASK}, privacy.epsilon goes with privacy.unit = "user"; set both, or neither'
    if privacy.epsilon and not privacy.secure_aggregation:
        yield "privacy.epsilon: needs secure aggregation, since an upload in the clear shows its items; remove one"
    if privacy.epsilon and neighbours:
        yield "model.neighbours: the matcher sees who rated what, past privacy.epsilon; remove one"
    if job.model.ranking_width and (privacy.epsilon or not privacy.secure_aggregation):
        yield "model.ranking_width: needs exact sums under masks, so no epsilon and no uploads in the clear; remove it"
    readers = {
        "clip": (privacy.epsilon or not privacy.secure_aggregation, f"privacy.epsilon or {_MASKS_OFF}"),
        "max_degree": (most_real_rows(job), "privacy.pseudo_items or privacy.laplace"),
        **dict.fromkeys(("delta", "bounds", "release_validation"), (privacy.epsilon, "privacy.epsilon")),
        **dict.fromkeys(("matcher", "neighbour_epsilon"), (neighbours, "model.neighbours")),
    }
    for key, (is_read, reader) in readers.items():
        if _is_set(privacy, key) and not is_read:
            yield f"privacy.{key}: has no effect without {reader}; add that, or remove the key"
    if len(privacy.bounds) > 1 or any(low >= high for low, high in privacy.bounds.values()):
        yield "privacy.bounds: give just the lowest rating and the highest, as in bounds = { rating = [1, 5] }"


def conflicts(job: "Settings") -> Iterator[str]:
    if job.task != "rating":
        for table, own in _OWN.items() if job.setting == "horizontal" else ():
            keys = (key for key in job.unusual_keys(table) if key in own.model_fields)
            yield from (f"{table}.{key}: only {_TASK} has this key; remove it" for key in keys)
        return
    own_keys = {table: list(own.model_fields) for table, own in _OWN.items()}
    yield from unhonoured(job, {table: [*keys.split(), *own_keys.get(table, ())] for table, keys in _BORROWED.items()})
    yield from _files(job)
    yield from _protections(job)
    if job.model.name not in (*MODEL_NAMES, *LAYERS):
        yield f"model.name: {job.model.title} cannot do rating; use fedgnn, or name its layer: {', '.join(LAYERS)}"
    if job.model.hidden > 256:
        yield "model.hidden: each device solves for its embedding, which suits at most 256 numbers; lower it"
    if job.topology == "peers":
        yield 'topology = "peers" has no server, which keeps the items of a rating job; remove the key'
    if job.training.device.startswith("cuda"):
        yield "training.device: rating runs on the CPU; remove the key"
    every = job.training.expand_every
    if every and not (job.model.neighbours and every < job.training.rounds):
        yield "training.expand_every: needs model.neighbours, and must be less than training.rounds"


def effects(job: "Settings") -> Iterator[Effect]:
    if job.task != "rating":
        return
    yield Effect(_TASK, needs_everyone=True, resumable=False)
    if job.model.neighbours and (job.simulates_devices or len(job.parties) > 1):
        yield Effect(f"model.neighbours = {job.model.neighbours}", ("overlap", "embeddings"))
    if len(holders(job)) <= 2 < len(job.parties):
        yield Effect("with two holders of ratings, each can take its own part from a sum", ("update",))


def baseline(job: "Settings") -> dict[str, Any]:
    """A baseline sends nothing, so it needs no protection, nor the defaults that suit noise."""
    if job.task != "rating":
        return {}
    off = dict.fromkeys(f"privacy.{key}" for key in ("laplace", "neighbour_epsilon", "unit", "epsilon"))
    return _plain(job) | off | {"privacy.secure_aggregation": True, "privacy.pseudo_items": 0, "privacy.min_count": 1}
