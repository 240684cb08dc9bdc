"""Guesses a detection job from a folder of pictures with annotation files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedweave.data.pictures import files_in, picture_paths, split_in_name
from fedweave.data.splits import SPLIT_NAMES
from fedweave.data.surveys.base import Survey, Surveyor, commonest_task
from fedweave.errors import InputError
from fedweave.features.detection.data import annotation_files
from fedweave.features.detection.settings import TASK
from fedweave.settings.tables import Party


def _common(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in paths]))


def _is_coco(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**20)
        file.seek(max(path.stat().st_size - 2**20, 0))
        return b'"bbox"' in start + file.read()


class AnnotatedPictures(Surveyor):
    tasks = (TASK,)
    rank = 10

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        pictures = list(picture_paths(folder))
        if not pictures:
            if task:
                raise InputError(f"{folder}: no picture in here; put the party's pictures and annotations in it")
            return None
        stems = {path.stem for path in pictures}
        found = Survey({"images": [_common(pictures)]}, TASK)
        beside = [path for path in annotation_files(folder, stems) if path.stem in stems and path.suffix != ".json"]
        if beside:
            found.files["labels"] = [_common(beside)]
        else:
            coco = list(filter(_is_coco, files_in(folder, (".json",))))
            splits = [split_in_name(path.relative_to(folder)) for path in coco]
            by_split = all(splits) and len(set(splits)) > 1
            for path, split in zip(coco, splits, strict=True):
                found.files.setdefault(f"labels.{SPLIT_NAMES[split]}" if by_split else "labels", []).append(path)
        return found if task or len(found.files) > 1 else None

    def second_look(self, surveys: Mapping[str, Survey]) -> Iterator[tuple[str, str]]:
        """At pictures that nobody has annotated yet."""
        if commonest_task(surveys.values()) == TASK:
            yield from [(name, TASK) for name, one in surveys.items() if list(one.files) == ["images"] and not one.task]

    def usual_keys(self, task: str, *, has_edges: bool) -> dict[str, Any]:
        return {}


SURVEYORS = (AnnotatedPictures(),)
