"""Finds a party's pictures, and the annotation and the split of each."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from fedweave.data.decoding import read_text
from fedweave.data.paths import by_type, matching_files
from fedweave.data.picture_files import SUFFIXES, files_in, picture_ids, picture_paths
from fedweave.data.splits import NONE, SPLIT_NAMES, TEST, TRAIN, VAL, split_named
from fedweave.errors import InputError, Problems
from fedweave.features.detection import formats
from fedweave.features.detection.formats import Annotation
from fedweave.settings.tables import Party

SPLIT_LISTS = Path("ImageSets", "Main")
_NO_BOXES = re.compile(r"(classes|readme.*|license|train|val|valid|test|trainval)\.txt", re.IGNORECASE)


@dataclass
class Entry:
    path: Path
    split: int
    annotation: Annotation | None = None


def _split_of(folders: Sequence[str]) -> int:
    """As `train` and `val2017` mark one."""
    return next((split for name in folders if (split := split_named(name.rstrip("0123456789_-")))), NONE)


def _sources(source: Any, key: str) -> Iterator[tuple[int, Path]]:
    """Each path with the split that the job gives it."""
    for word, part in (by_type(source) or {"": source}).items():
        if word and not split_named(word):
            raise InputError(f"{key}.{word}: is not a split; name the folders as train, val and test")
        for one in part if isinstance(part, list | tuple) else [part]:
            if not isinstance(one, str | os.PathLike):
                raise InputError(f"{key}: detection reads files; name a path")
            paths = matching_files(one)
            if not paths:
                raise InputError(f"{one}: no such file or folder; correct {key}")
            yield from ((split_named(word), path) for path in paths)


def _pictures(source: Any, key: str) -> dict[str, Entry]:
    """By id, which is the path below the folder. Several folders add as much of their own paths as differs."""
    folders = list(_sources(source, key))
    found = {}
    root = Path(os.path.commonpath([os.path.normpath(folder.absolute()) for _, folder in folders]))
    for split, folder in folders:
        paths = list(picture_paths(folder))
        if not paths:
            raise InputError(f"{folder}: not a folder with pictures; name one whose files end in .jpg or .png")
        for path in paths:
            parts = Path(os.path.relpath(path, root)).parts
            by_folder = _split_of(parts[:-1])
            found[os.fsencode("/".join(parts)).decode(errors="backslashreplace")] = Entry(path, split or by_folder)
    return found


def annotation_files(folder: Path, stems: Collection[str]) -> list[Path]:
    """Those of one format, where a folder has several. `stems` are the names of the pictures."""
    files = [path for path in files_in(folder, (".xml", ".json", ".txt")) if "ImageSets" not in path.parts]
    for suffix in (".xml", ".txt", ".json"):
        fitting = [path for path in files if path.suffix.lower() == suffix]
        fitting = [path for path in fitting if path.stem in stems or not _NO_BOXES.fullmatch(path.name)]
        if fitting:
            return fitting
    return []


def _annotations(
    keys: Party, key: str, stems: Collection[str], problems: Problems
) -> Iterator[tuple[Path, int, Annotation]]:
    """Each with the path that its picture would have beside it, and the split that the job gives it."""
    names = cache(lambda folder: keys.classes or formats.class_names(folder, keys.encoding))
    for split, source in _sources(keys.labels, key):
        files = annotation_files(source, stems) if source.is_dir() else [source]
        if not files or files[0].suffix.lower() not in (".xml", ".txt", ".json"):
            raise InputError(f"{source}: no annotations; name a folder of VOC .xml or YOLO .txt, or a COCO .json")
        for path in files:
            with problems.gathering():
                if path.suffix.lower() == ".json":
                    for one in formats.read_coco(path, keys.encoding):
                        yield path.parent / str(one.picture).replace("\\", "/").lstrip("/"), split, one
                elif path.suffix.lower() == ".xml":
                    yield path, split, formats.read_voc(path, keys.encoding)
                else:
                    yield path, split, formats.read_yolo(path, keys.encoding, names(path.parent.absolute()))


class _Finder:
    """A picture has the file's name apart from the suffix. Among several, it is the one with most folders alike."""

    def __init__(self, pictures: dict[str, Entry]) -> None:
        self.stems = defaultdict[str, list[Entry]](list)
        for entry in pictures.values():
            self.stems[entry.path.stem].append(entry)

    def __call__(self, place: Path, split: int, annotation: Annotation) -> Entry | None:
        named = PurePosixPath((annotation.picture or "").replace("\\", "/"))
        stem = place.stem if place.suffix.lower() in (".xml", ".txt", *SUFFIXES) else place.name
        fitting = self.stems.get(stem) or self.stems.get(PurePosixPath(stem).stem) or []

        def likeness(entry: Entry) -> tuple[bool, int, bool]:
            alike = set(entry.path.absolute().parts[:-1]) & set(place.absolute().parts[:-1])
            return bool(split) and split == entry.split, len(alike), entry.path.name in (named.name, stem)

        own = split or _split_of(place.parts[-3:-1])
        if own:
            # Where the pictures lie in folders by split, one in another split's is only a namesake.
            fitting = [entry for entry in fitting if _split_of(entry.path.parts[-3:-1]) in (NONE, own)]
        if not fitting:
            return None
        best, *others = sorted(fitting, key=likeness, reverse=True)
        if others and likeness(others[0]) == likeness(best):
            raise InputError(f"{annotation.source}: fits both {best.path} and {others[0].path}; rename one of them")
        return best


def _listed_splits(pictures: dict[str, Entry], keys: Party) -> None:
    """Pascal VOC lists the pictures of each split in a folder beside them."""
    parents = {path.absolute().parent for _, path in _sources(keys.images, "images")}
    for folder in (parent / SPLIT_LISTS for parent in sorted(parents)):
        lists = {"trainval": TRAIN} | {SPLIT_NAMES[split]: split for split in (TRAIN, VAL, TEST)}
        for path, split in ((folder / f"{name}.txt", split) for name, split in lists.items()):
            lines = read_text(path, keys.encoding).splitlines() if path.is_file() else []
            for name in picture_ids(map(str.strip, lines), pictures) if lines else ():
                if name in pictures:
                    pictures[name].split = split


def _warn(problems: Problems, about: Sequence[object], text: str) -> None:
    if about:
        others = f" (and likewise {len(about) - 1:,} more)" if len(about) > 1 else ""
        problems.warn(f"{about[0]}: {text}{others}")


def find_pictures(keys: Party, party: str, problems: Problems) -> dict[str, Entry]:
    pictures = _pictures(keys.images, f"parties.{party}.images")
    if not any(entry.split for entry in pictures.values()):
        _listed_splits(pictures, keys)
    if keys.labels is None:
        return pictures
    find = _Finder(pictures)
    strays = []
    is_yolo = False
    errors = len(problems.errors)
    for place, split, annotation in _annotations(keys, f"parties.{party}.labels", find.stems, problems):
        is_yolo |= annotation.size == (1, 1)
        with problems.gathering():
            entry = find(place, split, annotation)
            if entry is None:
                strays.append(place)
            elif entry.annotation:
                raise InputError(
                    f"{entry.path}: annotated in {entry.annotation.source} and in {annotation.source}; keep one"
                )
            else:
                entry.annotation = annotation
                entry.split = split or entry.split
    bare = [entry for entry in pictures.values() if not entry.annotation]
    if len(problems.errors) > errors:
        return pictures
    if len(bare) == len(pictures):
        raise InputError(f"parties.{party}.labels: no annotation has the name of a picture; name the files alike")
    _warn(problems, strays, "there is no picture of this name, so its annotation is left out")
    meaning = "so, as is usual with YOLO, it counts as showing no object" if is_yolo else "so it is only scored"
    _warn(problems, [entry.path for entry in bare], f"has no annotation, {meaning}")
    for entry in bare if is_yolo else ():
        entry.annotation = Annotation(str(entry.path))
    crowded = [entry.path for entry in pictures.values() if entry.annotation and entry.annotation.crowds]
    _warn(problems, crowded, "has a region marked iscrowd, which is left out and so counts as background")
    return pictures
