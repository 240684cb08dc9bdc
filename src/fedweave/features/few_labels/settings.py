"""Learning from few labels and many unlabelled rows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from fedweave.features.rows.settings import form_of
from fedweave.settings import rounds
from fedweave.settings.section import Count, Effect, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

MODEL_NAMES = ("fedssl",)

LADDER = ("Labelled-only FedAvg", "Labelled-only FedAvg with augmentation", "Pseudo-labelling, with no generator")
"""The baselines of `--compare`, each of which has one more part of FedSSL than the one before it."""

AVERAGING = ("fedavg", "fedprox")

_FEDSSL = 'model.name = "fedssl"'
Weight = Annotated[float, Field(ge=0, le=100)]


class Model(Section):
    augment: bool | None = None
    mirror: bool | None = None
    pseudo_labels: Weight | None = None
    confidence: Annotated[float, Field(ge=0, lt=1)] | None = None
    balance: Annotated[float, Field(ge=0, le=1)] | None = None
    blend: Weight | None = None


class Training(Section):
    labelled_share: Annotated[float, Field(gt=0, lt=1)] | None = None


class Privacy(Section):
    labelled_rounds: Count | None = None
    protect_unlabelled: bool = False


def is_used(job: "Settings") -> bool:
    return job.model.name == "fedssl"


def takes_turns(job: "Settings") -> bool:
    """Whether the labelled rows train under differential privacy, one party after another."""
    return is_used(job) and job.privacy.epsilon is not None


def rounds_with_turns(job: "Settings") -> range:
    """Before these, the unlabelled parties learn features of pictures by clustering them, which costs no budget."""
    clusters = form_of(job) == "images" and not job.privacy.protect_unlabelled
    count = job.privacy.labelled_rounds or 1
    first = min(job.training.rounds // 2 * clusters, job.training.rounds - count)
    return range(first, first + count)


def leaves_unlabelled_open(job: "Settings") -> bool:
    return takes_turns(job) and not job.privacy.protect_unlabelled


def defaults(job: "Settings") -> dict[str, Any]:
    if not is_used(job):
        return {}
    form = form_of(job)
    keys: dict[str, Any] = {"training.strategy": "fedavg", "training.validation": 0.0, "training.decay": 0.95}
    keys |= {"training.optimizer": "sgd", "training.rounds": 80 if form == "images" else 40}
    return keys | ({"model.layers": 1} if form == "text" else {})


def _obstacles(job: "Settings") -> Iterator[tuple[Any, str]]:
    """Each setting is empty if it is not in use."""
    training = job.training
    used = rounds.in_use(job)
    no_labels = "it needs labels to choose by, and there are too few"
    yield "training.validation" * (training.validation > 0), no_labels
    yield "report.contributions = true" * job.report.contributions, no_labels
    yield used.get("training.fine_tune"), no_labels
    yield "privacy.release_validation" * job.privacy.release_validation, no_labels
    yield 'training.class_weight = "balanced"' * (training.class_weight == "balanced"), "its loss weighs no class"
    for key in ("parties_per_round", "deadline", "aggregation"):
        yield used.get(f"training.{key}"), "the few labelled parties must count in every round"
    yield (
        "training.local_epochs" * bool(training.local_epochs),
        "a pass over a few labels is no measure; set local_steps",
    )
    yield "model.architectures" * bool(job.model.architectures), "all parties train the same three networks"
    strategy = f'training.strategy = "{training.strategy_name}"'
    is_fit = training.strategy_name in (*AVERAGING, "fedadam", "fedyogi") or ":" in training.strategy_name
    yield strategy * (not is_fit), "it needs local steps, and their mean with a fixed share for the labelled parties"
    if takes_turns(job):
        yield "training.labelled_share" * bool(training.labelled_share), "under privacy.epsilon labels enter no mean"
        through = "the models pass from party to party by way of a coordinator that sees them"
        yield 'topology = "peers"' * (job.topology == "peers"), through
        yield strategy * (training.strategy_name != "fedavg"), "under privacy.epsilon it goes with fedavg alone"
        for setting in (one for path, one in used.items() if path != "training.strategy"):
            yield setting, "under privacy.epsilon it takes plain rounds alone"
    if job.privacy.unit not in (None, "record"):
        yield f'privacy.unit = "{job.privacy.unit}"', 'it protects each "record"'


def conflicts(job: "Settings") -> Iterator[str]:
    own = [(table, key) for table, keys in (("model", Model), ("training", Training)) for key in keys.model_fields]
    private = [key for key in Privacy.model_fields if getattr(job.privacy, key)]
    if not takes_turns(job):
        yield from (f"privacy.{key}: only {_FEDSSL} with privacy.epsilon reads this key; remove it" for key in private)
    if not is_used(job):
        own = [(table, key) for table, key in own if job.task != "detection" or key not in ("augment", "mirror")]
        given = (f"{table}.{key}" for table, key in own if getattr(getattr(job, table), key) is not None)
        yield from (f"{path}: only {_FEDSSL} reads this key; remove it" for path in given)
        return
    if job.task != "classification" or any(len(job.party(name).label) > 1 for name in job.parties):
        yield f'{_FEDSSL} learns one column of classes; set task = "classification", and name one label'
    if job.model.mirror and form_of(job) != "images":
        yield "model.mirror: only pictures can be mirrored; remove the key"
    if (job.privacy.labelled_rounds or 0) > job.training.rounds:
        yield f"privacy.labelled_rounds: there are only {job.training.rounds} training.rounds; lower it"
    if job.privacy.protect_unlabelled and job.model.balance:
        yield "model.balance: it lets a row change the labels of others, past privacy.protect_unlabelled; remove it"
    yield from (f"{_FEDSSL} cannot go with {one}: {why}; remove one of them" for one, why in _obstacles(job) if one)


def effects(job: "Settings") -> Iterator[Effect]:
    if takes_turns(job):
        yield Effect(f"{_FEDSSL} with privacy.epsilon", ("update",), needs_everyone=True)


def baseline(job: "Settings") -> dict[str, Any]:
    if not is_used(job):
        return {}
    keys = {"privacy.unit": None, "privacy.labelled_rounds": None, "privacy.protect_unlabelled": False}
    return keys | ({"training.server_learning_rate": 1.0} if job.training.strategy_name in AVERAGING else {})
