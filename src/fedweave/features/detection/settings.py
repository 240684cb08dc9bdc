"""Object detection."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field

from fedweave.settings import aggregation, keys, tables
from fedweave.settings.horizontal import Horizontal
from fedweave.settings.keys import Keys, dotted
from fedweave.settings.section import Names, Section
from fedweave.settings.spec import Files

TASK = "detection"


class DataKeys(tables.DataKeys):
    classes: Names = []


class Model(Section):
    backbone: Literal["compact", "resnet18", "resnet34"] = "compact"
    pretrained: str | None = None
    max_boxes: Annotated[int, Field(ge=1, le=1000)] = 100
    min_score: Annotated[float, Field(ge=0, le=1)] = 0.35


class DetectionSpec(Horizontal):
    title = f'task = "{TASK}"'
    tasks = (TASK,)
    models = ("yolo",)
    takes_own_model = False
    metrics = ("map50",)
    tables = {"data": DataKeys, "model": Model}
    adjustable = ("min_score", "max_boxes")
    paths = ("pretrained",)

    def feature(self) -> str:
        return "feature:Detections"

    def files(self) -> Files:
        return Files(("images",), ("labels",))

    def keys(self) -> Keys:
        return keys.ROUNDS | dotted(
            data="pixel_range", model="channels image_size augment mirror", training="keep_rounds"
        )

    def defaults(self) -> dict[str, Any]:
        training = self.job.training
        usual: dict[str, Any] = {"training.validation": 0.15, "training.decay": 0.95, "training.patience": 0}
        usual["training.rounds"] = 1500 if training.strategy == "gradient" else 50
        if not training.peer_graph:
            usual["training.strategy"] = "fedavg"
        return usual | super().defaults()

    def conflicts(self) -> Iterator[str]:
        job = self.job
        training = job.training
        if (job.model.image_size or 32) < 32:
            yield "model.image_size: a detector needs at least 32 pixels; raise it"
        late = [number for number in training.keep_rounds if number > training.rounds]
        if late:
            yield f"training.keep_rounds: round {late[0]} is beyond training.rounds; remove it"
        if training.keep_rounds and (training.strategy_name in ("gossip", "sfl") or aggregation.paillier(job)):
            yield "training.keep_rounds: needs a coordinator that sees one model in each round; remove the key"
        yield from super().conflicts()

    def unsendable(self) -> Iterator[str]:
        if self.job.model.pretrained:
            yield "model.pretrained: names a file, and a job may name none on another machine; remove the key"

    def describe(self, party: str) -> str:
        return "It learns to find the annotated objects, and tells the others the names of their classes."


SPECS = (DetectionSpec,)
