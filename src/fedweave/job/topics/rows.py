"""Tables, images and text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fedweave.job.forms import files_and_model
from fedweave.job.section import Section

if TYPE_CHECKING:
    from fedweave.job.job import Job

TASKS = ("classification", "regression")
MODEL_NAMES = ("linear", "mlp", "cnn")

Form = Literal["table", "text", "images"]

_GRAPH_KEYS = ("weight", "owner", "directed")


class DataKeys(Section):
    text: str | None = None


class Model(Section):
    arguments: dict[str, Any] = {}
    buckets: Annotated[int, Field(ge=2, le=2**24)] | None = None
    ngrams: Annotated[int, Field(ge=1, le=5)] | None = None
    channels: Annotated[int, Field(ge=1, le=1024)] | None = None
    image_size: Annotated[int, Field(ge=1, le=1024)] | None = None


class Training(Section):
    pass


class Privacy(Section):
    pass


def _form(job: "Job", name: str) -> Form:
    party = job.parties[name]
    text = party.text if "text" in party.model_fields_set else job.data.text
    return "images" if party.images is not None else "text" if text else "table"


def form_of(job: "Job") -> Form:
    """What the rows hold. It is the same at all parties."""
    return _form(job, next(iter(job.parties)))


def defaults(job: "Job") -> dict[str, Any]:
    if job.task not in TASKS or job.model.name == "boosted-trees":
        return {}
    form, training = form_of(job), job.training
    keys: dict[str, Any] = {"model.name": {"table": "mlp", "text": "linear", "images": "cnn"}[form]}
    # One exact step on all rows is cheap for a small network, and does not mind how unlike the parties are.
    is_heavy = form == "images" or not job.model.built_in
    if (is_heavy or training.local_epochs) and not training.peer_graph:
        keys["training.strategy"] = "fedavg"
    if is_heavy and training.strategy != "gradient":
        keys |= {"training.rounds": 150, "training.patience": 30}
    return keys | ({"training.validation": 0.1} if form == "images" else {})


def _misplaced_keys(job: "Job") -> Iterator[str]:
    model, form = job.model, form_of(job) if job.task in TASKS else None
    uses = {
        "arguments": (form and not model.built_in, "a user's own model for classification or regression takes these"),
        "buckets": (form == "text", "the words of data.text are hashed"),
        "ngrams": (form == "text" and model.built_in, "the built-in models for data.text read n-grams"),
        "channels": (model.name == "cnn", 'model.name = "cnn" has these'),
        "image_size": (form == "images", "a party's images have a size"),
    }
    for key, (applies, where) in uses.items():
        if getattr(model, key) and not applies:
            yield f"model.{key}: only {where}; remove the key"
    if form in (None, "images") and (job.data.text or any(party.text for party in job.parties.values())):
        yield "data.text: only classification and regression on a table read a text column; remove the key"


def conflicts(job: "Job") -> Iterator[str]:
    yield from _misplaced_keys(job)
    if job.task not in TASKS:
        return
    models = (*MODEL_NAMES, "boosted-trees")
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
    for key in _GRAPH_KEYS:
        if any(getattr(keys, key) for keys in (job.data, *job.parties.values())):
            yield f"data.{key}: describes edges, and {job.task} reads none; remove the key"
    if job.privacy.cross_edges != "drop":
        yield f"privacy.cross_edges: {job.task} reads no edges; remove the key"
