"""Tables, images and text."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, model_serializer

from fedweave.settings.forms import files_and_model
from fedweave.settings.section import Effect, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

TASKS = ("classification", "regression")
MODEL_NAMES = ("linear", "mlp", "cnn")

Form = Literal["table", "text", "images"]

_UNREAD = {"linear": ("layers", "hidden", "dropout"), "cnn": ("input_dropout",)}
_GRAPH_KEYS = ("weight", "owner", "directed")


class DataKeys(Section):
    text: str | None = None


class Architecture(Section):
    """The keys of `[model]` that one party sets for itself."""

    name: Literal["linear", "mlp", "cnn"] | None = None
    layers: Annotated[int, Field(ge=1, le=256)] | None = None
    hidden: Annotated[int, Field(ge=1, le=65536)] | None = None
    channels: Annotated[int, Field(ge=1, le=1024)] | None = None
    arguments: dict[str, Any] | None = None

    @model_serializer
    def keys_set(self) -> dict[str, Any]:
        """A job file has no way to write None."""
        return {key: value for key, value in self if value is not None}


class Model(Section):
    architectures: dict[str, Architecture] = {}
    decoder_rank: Annotated[int, Field(ge=1, le=64)] | None = None
    """Zero in a baseline, which has no hypernetwork."""
    arguments: dict[str, Any] = {}
    buckets: Annotated[int, Field(ge=2, le=2**24)] | None = None
    ngrams: Annotated[int, Field(ge=1, le=5)] | None = None
    channels: Annotated[int, Field(ge=1, le=1024)] | None = None
    image_size: Annotated[int, Field(ge=1, le=1024)] | None = None


def _form(job: "Settings", name: str) -> Form:
    party = job.parties[name]
    text = party.text if "text" in party.model_fields_set else job.data.text
    return "images" if party.images is not None else "text" if text else "table"


def form_of(job: "Settings") -> Form:
    """What the rows hold. It is the same at all parties."""
    return _form(job, next(iter(job.parties)))


def architectures(model: Model) -> list[Architecture]:
    """Each once, in an order that does not depend on the job file's."""
    distinct = {json.dumps(one.keys_set(), sort_keys=True, default=str): one for one in model.architectures.values()}
    return [distinct[text] for text in sorted(distinct)]


def networks_differ(job: "Settings") -> bool:
    """Then some weights may move with one party's data alone, and the sum of the updates shows that part of its own."""
    return len(architectures(job.model)) > 1


def share_in_a_round(job: "Settings") -> float:
    """Of the parties."""
    return min(1.0, (job.training.parties_per_round or len(job.parties)) / len(job.parties))


def defaults(job: "Settings") -> dict[str, Any]:
    if job.task not in TASKS or job.model.name in ("boosted-trees", "fedssl"):
        return {}
    form = form_of(job)
    training = job.training
    keys: dict[str, Any] = {"model.name": {"table": "mlp", "text": "linear", "images": "cnn"}[form]}
    # One exact step on all rows is cheap for a small network, and does not mind how unlike the parties are.
    is_heavy = form == "images" or not job.model.built_in
    if (is_heavy or training.local_epochs) and not training.peer_graph:
        keys["training.strategy"] = "fedavg"
    has_noise = job.privacy.epsilon and job.privacy.unit != "label"
    if is_heavy and training.strategy != "gradient" and not has_noise:
        keys |= {"training.rounds": 80, "training.patience": 25, "training.decay": 0.95}
        if form == "images" and job.model.built_in and not job.is_regression:  # Squared errors outgrow plain steps.
            keys["training.optimizer"] = "sgd"
    elif form == "text":
        keys |= {"training.rounds": 100, "training.patience": 25}
    return keys | ({"training.validation": 0.1} if form == "images" else {})


def _misplaced_keys(job: "Settings") -> Iterator[str]:
    model = job.model
    form = form_of(job) if job.task in TASKS else None
    uses = {
        "arguments": (form and not model.built_in, "a user's own model for classification or regression takes these"),
        "buckets": (form == "text", "the words of data.text are hashed"),
        "ngrams": (form == "text" and model.built_in, "the built-in models for data.text read n-grams"),
        "architectures": (form and model.name != "boosted-trees", "networks for classification or regression differ"),
        "decoder_rank": (model.architectures, "the hypernetwork of model.architectures has one"),
        "channels": (
            "cnn" in (model.name, *(one.name for one in model.architectures.values()))
            or (model.name == "fedssl" and form == "images"),
            'model.name = "cnn" has these',
        ),
        "image_size": (form == "images", "a party's images have a size"),
    }
    for key, (applies, where) in uses.items():
        if getattr(model, key) and not applies and job.task != "detection":
            yield f"model.{key}: only {where}; remove the key"
    if form in (None, "images") and (job.data.text or any(party.text for party in job.parties.values())):
        yield "data.text: only classification and regression on a table read a text column; remove the key"


def _architectures(job: "Settings") -> Iterator[str]:
    model = job.model
    absent = [name for name in job.parties if model.architectures and name not in model.architectures]
    if absent:
        yield f"model.architectures: has no entry for {absent[0]}; add one, which may be empty"
    for party, one in model.architectures.items():
        name = one.name or model.name
        fitting = {"name", "layers", "hidden", "channels"} if model.built_in else {"arguments"}
        fitting -= {"channels"} if name == "mlp" else {"layers", "hidden", "channels"} if name == "linear" else set()
        for key in sorted(one.keys_set().keys() - fitting):
            yield f"model.architectures.{party}.{key}: does not apply to {one.name or model.title}; remove the key"
        if one.name == "cnn" and form_of(job) != "images":
            yield f"model.architectures.{party}.name: cnn reads pictures; use linear or mlp"


def conflicts(job: "Settings") -> Iterator[str]:
    yield from _misplaced_keys(job)
    if job.task not in TASKS:
        return
    yield from _architectures(job)
    models = (*MODEL_NAMES, "boosted-trees", "fedssl")
    yield from files_and_model(job, one_of=["table", "images"], optional=["labels"], models=models)
    for name, party in job.parties.items():
        if party.table is not None and party.images is not None:
            yield f"parties.{name}: name either table or images; the pictures' labels go under labels"
    forms = {_form(job, name): name for name in job.parties}
    if len(forms) > 1:
        held = " and ".join(f"{name} has {'a table' if form == 'table' else form}" for form, name in forms.items())
        yield f"parties: {held}; all must hold the same form of data"
    elif job.model.name == "cnn" and "images" not in forms:
        yield "model.name: cnn reads pictures; name them as a party's images, or use linear or mlp"
    for key in () if job.model.architectures else _UNREAD.get(job.model.title, ()):
        if getattr(job.model, key) not in (type(job.model).model_fields[key].default, 0):
            yield f"model.{key}: does not apply to {job.model.title}; remove the key"
    for key in _GRAPH_KEYS:
        if any(getattr(keys, key) for keys in (job.data, *job.parties.values())):
            yield f"data.{key}: describes edges, and {job.task} reads none; remove the key"
    if job.privacy.cross_edges != "drop":
        yield f"privacy.cross_edges: {job.task} reads no edges; remove the key"


def effects(job: "Settings") -> Iterator[Effect]:
    if networks_differ(job):
        yield Effect("model.architectures", ("update",))


def baseline(job: "Settings") -> dict[str, Any]:
    keys: dict[str, Any] = {"model.decoder_rank": 0} if job.model.architectures else {}
    if job.task in TASKS and job.training.local_epochs:  # So that it trains on as many examples as the federation.
        keys["training.local_epochs"] = job.training.local_epochs * share_in_a_round(job)
    return keys
