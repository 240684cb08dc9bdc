"""Object detection."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from torch import nn

from fedweave.core.evaluation import TestRows, stacked
from fedweave.core.feature import Feature
from fedweave.core.outcome import RunOutcome
from fedweave.core.partition import Partition, Partitioner
from fedweave.core.roles import Roles
from fedweave.data.depth import about_ranges
from fedweave.data.layout import Layout, Summary
from fedweave.data.leakage import Copies, find_copies
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.pooling import Holders
from fedweave.data.schema import Schema
from fedweave.data.splits import SPLIT_NAMES, TEST, TRAIN, VAL
from fedweave.data.tables import Table, open_table
from fedweave.errors import InputError, Problems
from fedweave.features.detection.data import CLASSES, IMAGE_SIZE, SPLIT_LISTS, Scene, find_pictures, read_scenes
from fedweave.features.detection.formats import Labelled, write_coco, write_voc, write_yolo
from fedweave.features.detection.model import Detector, build_backbone
from fedweave.features.detection.roles import DetectionRoles, pretrained_backbone, true_boxes
from fedweave.features.detection.task import FOUND, Detection, confident
from fedweave.names import some
from fedweave.store.model import StoredModel
from fedweave.store.predictions import write_csv
from fedweave.tasks import Task

_CHANNELS = 16
_SMALLEST_SIDE = 6
_PICTURES = 30_000
"""That a detector should see in all. With few pictures a round takes up to three passes to get there."""


def _commonest_class(scenes: list[Scene]) -> np.ndarray:
    """Of each picture, as a number. One with no object has -1."""
    names = [max(sorted(set(scene.names)), key=scene.names.count, default="") for scene in scenes]
    return np.unique(["", *names], return_inverse=True)[1][1:] - 1


class Detections(Feature):
    has_classes = False
    unit = "pictures"

    @property
    def roles(self) -> Roles:
        return DetectionRoles()

    def open(self, name: str, problems: Problems) -> PartyFiles:
        return PartyFiles(name, self.job.party(name), {})

    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        model = self.job.model
        if model.pretrained and not known:
            with problems.gathering():
                pretrained_backbone(self.job, build_backbone(model.backbone, model.channels or _CHANNELS))
        return read_scenes(self.job, files.name, files.keys, problems, known, labelled=labelled)

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from about_ranges(layout.facts)
        classes = layout.facts[CLASSES]
        for name, data in parties.items():
            scenes = data.content
            own = data.facts[CLASSES]
            lacking = [one for one in classes if one not in own]
            if not layout.sizes[name].train:
                yield f"{name} has no annotated training pictures; it gets predictions, but teaches the model nothing"
            elif lacking:
                yield f"{name} has no box of {some(lacking)}; any such object in its pictures is taught as background"
            new = sorted({one for scene in scenes for one in scene.names} - set(classes))
            if new:
                yield f"only test pictures of {name} have the class {some(new)}, which the model can never find"
            sides = np.concatenate(
                [np.diff((one.boxes * one.scale).reshape(-1, 2, 2), axis=1).min(axis=2) for one in scenes]
            )
            share = np.mean(sides < _SMALLEST_SIDE) if len(sides) else 0.0
            if share > 0.2:
                yield f"{share:.0%} of the boxes of {name} are tiny once scaled; raise model.image_size"
            if max(len(scene.names) for scene in scenes) > self.job.model.max_boxes:
                yield f"a picture of {name} has more objects than can be found in one; raise model.max_boxes"

    def task(self, schema: Schema) -> Task:
        return Detection(schema.facts[CLASSES], self.job.model.max_boxes)

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        model = self.job.model
        training = self.job.training
        rate = (0.004 if model.backbone == "compact" else 0.0005) if training.optimizer == "adam" else 0.03
        keys: dict[str, Any] = {"model.channels": _CHANNELS, "model.image_size": IMAGE_SIZE}
        keys |= {"model.augment": True, "model.mirror": True, "training.batch_size": 4, "training.learning_rate": rate}
        if training.strategy_name != "gradient" and training.local_steps is None:
            passes = min(max(round(_PICTURES / (max(train_rows, 1) * training.rounds)), 1), 3)
            keys |= {"training.local_steps": None, "training.local_epochs": float(passes)}
        return keys

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        model = self.job.model
        return Detector(len(schema.facts[CLASSES]), backbone=model.backbone, channels=model.channels or _CHANNELS)

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        scenes = [scene for data in parties.values() for scene in data.content]
        return replace(super().pool(parties, matches), content=scenes)

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        each = {}
        classes = run.ending.model.schema.facts[CLASSES]
        longest = max([1, *(len(scene.names) for data in run.parties.values() for scene in data.content)])
        for name, data in run.parties.items():
            rows = np.flatnonzero(data.rows(TEST))
            y = true_boxes([data.content[row] for row in rows], classes, longest)
            each[name] = TestRows(y, {arm: scores[name][rows] for arm, scores in run.scores.items()})
        return each, stacked(each.values())

    def predictions(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> pa.Table:
        counts = np.sum(~np.isnan(scores[:, ::FOUND]), axis=1)
        return pa.table({"image": data.ids.take(np.repeat(np.arange(len(counts)), counts)), **task.columns(scores, [])})

    def write_predictions(
        self, path: Path, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray, *, local: bool = False
    ) -> None:
        write_csv(self.predictions(task, model, data, scores), path)
        width, height = np.array([scene.size for scene in data.content]).T
        pictures = {
            "image": data.ids,
            "split": pa.array(SPLIT_NAMES).take(data.split),
            "width": width,
            "height": height,
        }
        write_csv(pa.table(pictures), path.with_name("pictures.csv"))

    def write_for_people(self, folder: Path, model: StoredModel, data: PartyData, scores: np.ndarray) -> None:
        classes = model.schema.facts[CLASSES]
        pictures = []
        for name, scene, padded in zip(data.ids.to_pylist(), data.content, scores, strict=True):
            found = confident(padded, self.job.model.min_score)
            # Several tools take nothing but whole pixels.
            boxes = np.hstack([np.floor(found[:, 2:4] + 0.5), np.floor(found[:, 4:] + 0.5)])
            kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
            pictures.append(
                Labelled(name, scene.size.tolist(), [classes[int(one)] for one in found[kept, 0]], boxes[kept])
            )
        write_voc(pictures, folder / "annotations" / "voc")
        write_yolo(pictures, classes, folder / "annotations" / "yolo")
        write_coco(pictures, classes, folder / "annotations" / "coco.json")

    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        if partitioner.by.startswith("column"):
            raise InputError(f"--by {partitioner.by}: pictures with boxes have no columns; use random or dirichlet:A")
        ids = data.ids.to_pylist()
        scenes = data.content
        entries = find_pictures(data.keys, data.name, Problems())
        owner, names = partitioner.deal(open_table({"id": ids}, data.source, data.keys), _commonest_class(scenes))

        def write(party: int, folder: Path) -> dict[str, str]:
            rows = np.flatnonzero(owner == party)
            for row in rows:
                copy = folder / "images" / ids[row]
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(entries[ids[row]].path, copy)
            (folder / SPLIT_LISTS).mkdir(parents=True)
            for split in (TRAIN, VAL, TEST):
                listed = "".join(f"{ids[row]}\n" for row in rows if data.split[row] == split)
                (folder / SPLIT_LISTS / f"{SPLIT_NAMES[split]}.txt").write_text(listed, encoding="utf-8")
            own = [(ids[row], scenes[row]) for row in rows if scenes[row].annotated]
            write_voc([Labelled(name, one.size.tolist(), one.names, one.boxes) for name, one in own], folder / "labels")
            return {key: f"{folder.name}/{key}" for key in ("images", "labels")[: 1 + bool(own)]}

        rows = dict(zip(names, np.bincount(owner, minlength=len(names)).tolist(), strict=True))
        return Partition(rows, lambda _: {}, {"classes": None}, files=write)

    def copies(self, parties: Mapping[str, PartyData]) -> dict[str, Copies]:
        return find_copies(parties.values())

    def unscored(self, data: PartyData, scores: np.ndarray) -> tuple[np.ndarray, str]:
        """A picture's scores have gaps where it has fewer boxes than it may have."""
        return np.zeros(0, int), ""
