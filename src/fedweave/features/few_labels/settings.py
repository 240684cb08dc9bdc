"""Learning from few labels and many unlabelled rows."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from fedweave.settings import aggregation, rounds
from fedweave.settings.base import Settings
from fedweave.settings.keys import SAMPLE_WEIGHT, Keys, dotted
from fedweave.settings.messages import apart, when
from fedweave.settings.rows import OnRows, form_of
from fedweave.settings.section import Count, Effect, Section

LADDER = ("Labelled-only FedAvg", "Labelled-only FedAvg with augmentation", "Pseudo-labelling, with no generator")
"""The baselines of `--compare`, each of which has one more part of FedSSL than the one before it."""

AVERAGING = ("fedavg", "fedprox")

_FEDSSL = 'model.name = "fedssl"'
Weight = Annotated[float, Field(ge=0, le=100)]


class Model(Section):
    pseudo_labels: Weight | None = None
    confidence: Annotated[float, Field(ge=0, lt=1)] | None = None
    balance: Annotated[float, Field(ge=0, le=1)] | None = None
    blend: Weight | None = None


class Training(Section):
    labelled_share: Annotated[float, Field(gt=0, lt=1)] | None = None


class Privacy(Section):
    labelled_rounds: Count | None = None
    protect_unlabelled: bool = False


def takes_turns(job: Settings) -> bool:
    """Whether the labelled rows train under differential privacy, one party after another."""
    return job.privacy.epsilon is not None


def rounds_with_turns(job: Settings) -> range:
    """Before these, the unlabelled parties learn features of pictures by clustering them, which costs no budget."""
    clusters = form_of(job) == "images" and not job.privacy.protect_unlabelled
    count = job.privacy.labelled_rounds or 1
    first = min(job.training.rounds // 2 * clusters, job.training.rounds - count)
    return range(first, first + count)


def _obstacles(job: Settings) -> aggregation.Obstacles:
    training = job.training
    used = rounds.in_use(job)
    no_labels = "it needs labels to choose by, and there are too few"
    yield when(training.validation, "training.validation"), no_labels
    yield aggregation.contributions(job), no_labels
    yield used.get("training.fine_tune"), no_labels
    yield when(job.privacy.release_validation, "privacy.release_validation"), no_labels
    yield when(training.class_weight == "balanced", 'training.class_weight = "balanced"'), "its loss weighs no class"
    for key in ("parties_per_round", "deadline", "aggregation"):
        yield used.get(f"training.{key}"), "the few labelled parties must count in every round"
    yield (
        when(training.local_epochs, "training.local_epochs"),
        "a pass over a few labels is no measure; set local_steps",
    )
    strategy = f'training.strategy = "{training.strategy_name}"'
    is_fit = training.strategy_name in (*AVERAGING, "fedadam", "fedyogi") or ":" in training.strategy_name
    yield when(not is_fit, strategy), "it needs local steps, and their mean with a fixed share for the labelled parties"
    if takes_turns(job):
        yield when(training.labelled_share, "training.labelled_share"), "under privacy.epsilon labels enter no mean"
        yield rounds.among_peers(job), "the models pass from party to party by way of a coordinator that sees them"
        yield when(training.strategy_name != "fedavg", strategy), "under privacy.epsilon it goes with fedavg alone"
        for setting in (one for path, one in used.items() if path != "training.strategy"):
            yield setting, "under privacy.epsilon it takes plain rounds alone"
    if job.privacy.unit not in (None, "record"):
        yield f'privacy.unit = "{job.privacy.unit}"', 'it protects each "record"'


class FewLabelSpec(OnRows):
    title = _FEDSSL
    tasks = ("classification",)
    models = ("fedssl",)
    continues_from_private = False
    tables = {"model": Model, "training": Training, "privacy": Privacy}
    checked_for_privacy = dotted(
        model=" ".join(Model.model_fields), training="labelled_share", privacy=" ".join(Privacy.model_fields)
    )

    def feature(self) -> str:
        return "feature:FewLabels"

    @property
    def releases_disjoint_rows(self) -> bool:
        return takes_turns(self.job)

    @property
    def leaves_unlabelled_open(self) -> bool:
        return takes_turns(self.job) and not self.job.privacy.protect_unlabelled

    def keys(self) -> Keys:
        found = super().keys() | SAMPLE_WEIGHT | dotted(model="augment")
        if form_of(self.job) == "images":
            return found - dotted(model="input_dropout") | dotted(model="mirror channels")
        return found

    def unread(self) -> Mapping[str, str]:
        private = dotted(privacy=" ".join(Privacy.model_fields))
        return {} if takes_turns(self.job) else dict.fromkeys(private, f"{_FEDSSL} with privacy.epsilon")

    def units(self) -> tuple[str, ...]:
        return ("record",)

    def defaults(self) -> dict[str, Any]:
        form = form_of(self.job)
        usual: dict[str, Any] = {"privacy.unit": self.unit, "training.strategy": "fedavg", "training.validation": 0.0}
        usual |= {
            "training.optimizer": "sgd",
            "training.decay": 0.95,
            "training.rounds": 80 if form == "images" else 40,
        }
        return usual | ({"model.layers": 1} if form == "text" else {})

    def conflicts(self) -> Iterator[str]:
        job = self.job
        yield from super().conflicts()
        if any(len(party.label) > 1 for party in job.all_parties()):
            yield f"{_FEDSSL} learns one column of classes; name one label"
        if (job.privacy.labelled_rounds or 0) > job.training.rounds:
            yield f"privacy.labelled_rounds: there are only {job.training.rounds} training.rounds; lower it"
        if job.privacy.protect_unlabelled and job.model.balance:
            yield "model.balance: it lets a row change the labels of others, past privacy.protect_unlabelled; remove it"
        for other, why in _obstacles(job):
            yield from apart(_FEDSSL, other, why)

    def own_code_obstacle(self, key: str) -> str | None:
        return when(key == "task", "fedssl, which has its own losses")

    def effects(self) -> Iterator[Effect]:
        yield from super().effects()
        if takes_turns(self.job):
            yield Effect(f"{_FEDSSL} with privacy.epsilon", ("update",), needs_everyone=True)

    def baseline(self) -> dict[str, Any]:
        changed = super().baseline()
        changed |= {"privacy.unit": None, "privacy.labelled_rounds": None, "privacy.protect_unlabelled": False}
        if self.job.training.strategy_name in AVERAGING:
            changed["training.server_learning_rate"] = 1.0
        return changed


SPECS = (FewLabelSpec,)
