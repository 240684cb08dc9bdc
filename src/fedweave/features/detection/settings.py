"""Object detection."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fedweave.settings.forms import files_and_model
from fedweave.settings.section import Count, Names, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

TASK = "detection"
MODEL_NAMES = ("yolo",)

_READ = {
    "data": "images labels classes encoding",
    "model": "name backbone pretrained channels image_size augment mirror max_boxes min_score",
}


class DataKeys(Section):
    classes: Names = []


class Model(Section):
    backbone: Literal["compact", "resnet18", "resnet34"] = "compact"
    pretrained: str | None = None
    max_boxes: Annotated[int, Field(ge=1, le=1000)] = 100
    min_score: Annotated[float, Field(ge=0, le=1)] = 0.35


class Training(Section):
    keep_rounds: Annotated[list[Count], Field(max_length=100)] = []


def defaults(job: "Settings") -> dict[str, Any]:
    if job.task != TASK:
        return {}
    keys: dict[str, Any] = {"model.name": "yolo", "training.validation": 0.15, "training.decay": 0.95}
    keys |= {} if job.training.peer_graph else {"training.strategy": "fedavg"}
    return keys | {"training.rounds": 1500 if job.training.strategy == "gradient" else 50, "training.patience": 0}


def conflicts(job: "Settings") -> Iterator[str]:
    if job.task != TASK:
        for table, keys in (("data", DataKeys), ("model", Model), ("training", Training)):
            given = (key for key in job.unusual_keys(table) if key in keys.model_fields)
            yield from (f'{table}.{key}: only task = "{TASK}" reads this key; remove it' for key in given)
        return
    yield from files_and_model(job, one_of=["images"], optional=["labels"], models=MODEL_NAMES)
    for table, read in _READ.items():
        unread = (key for key in job.unusual_keys(table) if key not in read.split())
        yield from (f"{table}.{key}: {TASK} does not read this key; remove it" for key in unread)
    model = job.model
    training = job.training
    if not model.built_in:
        yield f'model.name: {TASK} takes no model of a user\'s own; use "yolo", with model.backbone'
    if (model.image_size or 32) < 32:
        yield "model.image_size: a detector needs at least 32 pixels; raise it"
    if training.metric not in (None, "map50"):
        yield f"training.metric: {training.metric} does not measure {TASK}; remove the key"
    if job.privacy.cross_edges != "drop":
        yield f"privacy.cross_edges: {TASK} reads no edges; remove the key"
    late = [number for number in training.keep_rounds if number > training.rounds]
    if late:
        yield f"training.keep_rounds: round {late[0]} is beyond training.rounds; remove it"
    if training.keep_rounds and (training.strategy_name in ("gossip", "sfl") or job.privacy.encryption == "paillier"):
        yield "training.keep_rounds: needs a coordinator that sees one model in each round; remove the key"


def unsendable(job: "Settings") -> Iterator[str]:
    if job.model.pretrained:
        yield "model.pretrained: names a file, and a job may name none on another machine; remove the key"
