"""Ratings, with one user to a client (FedGNN)."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from fedweave.settings import keys, tables
from fedweave.settings.base import Settings
from fedweave.settings.devices import Devices
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.section import Count, Effect, Section
from fedweave.settings.spec import Files

LAPLACE_STEPS = 64
"""Laplace noise is whole steps, of which so many make up its scale."""
Layer = Literal["gat", "gcn", "sage"]
LAYERS = get_args(Layer)

_TASK = 'task = "rating"'
_MASKS_OFF = "privacy.secure_aggregation = false"


class DataKeys(tables.DataKeys):
    user: str = "user"
    item: str = "item"

    def named_columns(self) -> list[str]:
        return [*super().named_columns(), self.user, self.item]


class RatingFiles(Section):
    ratings: Any = None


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


def holders(job: Settings) -> list[str]:
    """The parties with ratings, which leaves out the matcher."""
    return [name for name, party in job.parties.items() if party.ratings is not None]


def rating_column(keys: Any) -> str:
    return "rating" if keys.label == ["label"] else keys.label[0]


def row_clip(job: Settings) -> float | None:
    """The bound on each number that a device uploads in the clear."""
    privacy = job.privacy
    asked = privacy.laplace or "clip" in privacy.model_fields_set
    return privacy.clip if asked and not privacy.secure_aggregation else None


def most_real_rows(job: Settings) -> int | None:
    """Padding needs a limit on the rows of one upload, and so does a total epsilon."""
    return job.privacy.max_degree if job.privacy.pseudo_items or job.privacy.laplace else None


def _plain(job: Settings) -> dict[str, Any]:
    """The defaults without noise, or what the user has set."""
    usual = {"model": {"hidden": 8, "ranking_width": 32}, "training": {"rounds": 30}}
    return {
        f"{table}.{key}": getattr(job, table).given().get(key, value)
        for table, keys in usual.items()
        for key, value in keys.items()
    }


def _protections(job: Settings) -> Iterator[str]:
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
        if privacy.changes(key) and not is_read:
            yield f"privacy.{key}: has no effect without {reader}; add that, or remove the key"
    if len(privacy.bounds) > 1 or any(low >= high for low, high in privacy.bounds.values()):
        yield "privacy.bounds: give just the lowest rating and the highest, as in bounds = { rating = [1, 5] }"


class RatingSpec(Devices):
    title = _TASK
    tasks = ("rating",)
    regression = tasks
    models = ("fedgnn", *LAYERS)
    tables = {"data": DataKeys, "files": RatingFiles, "model": Model, "training": Training, "privacy": Privacy}
    kept = ("privacy.matcher",)
    adjustable = ("suggestions",)

    def feature(self) -> str:
        return "feature:Ratings"

    def files(self) -> Files:
        """The matcher names none."""
        return Files((), ("ratings",))

    def keys(self) -> Keys:
        return (
            keys.TEXT_FILES
            | keys.EPSILON
            | dotted(data="label split", model="hidden suggestions", training="patience learning_rate checkpoint_every")
            | dotted(privacy="secure_aggregation delta clip max_degree bounds release_validation")
        )

    def defaults(self) -> dict[str, Any]:
        privacy = self.job.privacy
        usual = {"training.patience": 0, "training.validation": 0.05, "training.test": 0.1, **_plain(self.job)}
        if privacy.pseudo_items or privacy.laplace:  # Noise averages out over rounds, and drowns a wide embedding.
            usual |= {"privacy.secure_aggregation": False, "model.hidden": 3, "training.rounds": 100}
        if privacy.laplace:
            usual["privacy.clip"] = 0.1
        if privacy.epsilon:
            usual |= {"privacy.unit": "user", "model.hidden": 1}
            usual |= {} if privacy.release_validation else {"training.validation": 0.0}
        if privacy.epsilon or privacy.pseudo_items or privacy.laplace or not privacy.secure_aggregation:
            usual["model.ranking_width"] = 0
        return usual

    def _holders(self) -> Iterator[str]:
        job = self.job
        for name, party in job.parties.items():
            place = name if self.simulates_devices else f"parties.{name}"
            matches = name == job.privacy.matcher and job.model.neighbours
            if matches and party.ratings is not None:
                yield f"{place}.ratings: the matcher must never have the key to the tokens, so it can hold no ratings"
            elif party.ratings is None and not (matches and holders(job)):
                yield f"{place}.ratings: this key is required; add it"
        if any(len(party.label) > 1 for party in job.all_parties()):
            yield "data.label: name the one column that holds the ratings"

    def conflicts(self) -> Iterator[str]:
        job = self.job
        yield from self._holders()
        yield from _protections(job)
        if job.model.hidden > 256:
            yield "model.hidden: each device solves for its embedding, which suits at most 256 numbers; lower it"
        if job.topology == "peers":
            yield 'topology = "peers" has no server, which keeps the items of a rating job; remove the key'
        if job.training.device.startswith("cuda"):
            yield "training.device: rating runs on the CPU; remove the key"
        every = job.training.expand_every
        if every and not (job.model.neighbours and every < job.training.rounds):
            yield "training.expand_every: needs model.neighbours, and must be less than training.rounds"

    def effects(self) -> Iterator[Effect]:
        job = self.job
        yield Effect(_TASK, needs_everyone=True)
        if job.model.neighbours and (job.simulates_devices or len(job.parties) > 1):
            yield Effect(f"model.neighbours = {job.model.neighbours}", ("overlap", "embeddings"))
        if len(holders(job)) <= 2 < len(job.parties):
            yield Effect("with two holders of ratings, each can take its own part from a sum", ("update",))

    def baseline(self) -> dict[str, Any]:
        """A baseline sends nothing, so it needs no protection, nor the defaults that suit noise."""
        off = dict.fromkeys(dotted(privacy="laplace neighbour_epsilon unit epsilon"))
        in_full = {"privacy.secure_aggregation": True, "privacy.pseudo_items": 0, "privacy.min_count": 1}
        return _plain(self.job) | off | in_full


SPECS = (RatingSpec,)
