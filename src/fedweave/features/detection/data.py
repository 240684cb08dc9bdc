"""Reads one party's pictures, each with its annotation and its split, scaled for a detector."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image

from fedweave.data import digests
from fedweave.data.columns import Columns
from fedweave.data.decoding import read_text
from fedweave.data.depth import Depth, Ranges
from fedweave.data.edges import no_edges
from fedweave.data.party import Known, PartyData
from fedweave.data.paths import by_type, matching_files
from fedweave.data.pictures import (
    SUFFIXES,
    Shape,
    converted,
    decoded,
    each_picture,
    files_in,
    picture_ids,
    picture_paths,
)
from fedweave.data.splits import NONE, SPLIT_NAMES, TEST, TRAIN, VAL, split_by_id, split_named, with_every_class
from fedweave.errors import InputError, Problems
from fedweave.features.detection import formats
from fedweave.features.detection.formats import Annotation
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party

SPLIT_LISTS = Path("ImageSets", "Main")
_NO_BOXES = re.compile(r"(classes|readme.*|license|train|val|valid|test|trainval)\.txt", re.IGNORECASE)

CLASSES = "classes of objects"
"""The fact under which each party names those in its training and validation pictures."""
IMAGE_SIZE = 256
MOST_BOXES = 2000
"""In one picture."""
_OVERHANG = 2
"""In the picture's widths or heights. An object may reach past the edge, but a corner further out is a mistake."""
_SHOWN = 10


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


@dataclass(frozen=True)
class Scene:
    pixels: np.ndarray
    """`uint8 [height, width, 3]`, upright and scaled."""
    size: np.ndarray
    """The width and height of the upright picture as it is stored, in whose pixels the boxes are."""
    names: list[str]
    boxes: np.ndarray
    annotated: bool
    decode: Callable[[Mapping[str, Any]], np.ndarray | None] = lambda _: None
    """For a picture of more than 8 bits: its pixels under the parties' facts, if that makes them others."""

    def under(self, facts: Mapping[str, Any]) -> "Scene":
        pixels = self.decode(facts)
        return self if pixels is None else replace(self, pixels=pixels)

    @property
    def scale(self) -> np.ndarray:
        """From a box in the picture's own pixels to one in `pixels`."""
        return np.tile(self.pixels.shape[1::-1] / self.size, 2)

    def truth(self, classes: Sequence[str]) -> np.ndarray:
        """`[objects, 5]`: the position of the class, and the box."""
        return np.column_stack([[classes.index(name) for name in self.names], self.boxes])


def _upright(boxes: np.ndarray, orientation: int) -> np.ndarray:
    """Boxes in fractions of a picture that is stored on its side, as EXIF's orientations 5 to 8 turn them."""
    x = boxes[:, 1::2]
    y = boxes[:, 0::2]
    x = 1 - x[:, ::-1] if orientation in (6, 7) else x
    y = 1 - y[:, ::-1] if orientation in (7, 8) else y
    return np.stack([x, y], axis=2).reshape(-1, 4)


def _in_pixels(annotation: Annotation, size: np.ndarray, orientation: int, path: Path) -> np.ndarray:
    """Boxes are taken to be drawn on the upright picture, unless the size that their file states shows otherwise."""
    boxes = np.array([box.corners for box in annotation.boxes]).reshape(-1, 4)
    stated = annotation.size
    if stated is None or stated == tuple(size):
        return boxes

    def has_shape(sides: np.ndarray) -> bool:
        return bool(np.isclose(stated[0] / stated[1], sides[0] / sides[1], rtol=0.02))

    fractions = boxes / np.tile(stated, 2)
    if stated != (1, 1) and not has_shape(size):
        if not (orientation > 4 and has_shape(size[::-1])):
            raise InputError(
                f"{annotation.source}: is for a picture of {stated[0]:g} x {stated[1]:g} pixels, but {path} has "
                f"{size[0]} x {size[1]}; annotate it again, or restore the picture"
            )
        fractions = _upright(fractions, orientation)
    return fractions * np.tile(size, 2)


def _checked(entry: Entry, size: np.ndarray, orientation: int, flat: list[str]) -> tuple[list[str], np.ndarray]:
    """Cut to the picture. Those with no area are noted in `flat`, and left out."""
    annotation = entry.annotation
    if not annotation:
        return [], np.zeros((0, 4))
    if len(annotation.boxes) > MOST_BOXES:
        raise InputError(f"{annotation.source}: over {MOST_BOXES:,} boxes in {entry.path.name}; cut it into tiles")
    boxes = _in_pixels(annotation, size, orientation, entry.path)
    inside = boxes.clip(0, np.tile(size, 2))
    sides = boxes[:, 2:] - boxes[:, :2]
    seen = (inside[:, 2:] - inside[:, :2]).min(axis=1) > 0
    for box, own_sides, is_seen in zip(annotation.boxes, sides, seen, strict=True):
        if own_sides.min() < 0:
            raise InputError(f"{box.where}: the box ends before it begins; swap its corners, or remove it")
        if own_sides.min() == 0:
            flat.append(f"{box.where}: the box has no area, so it is left out")
        elif not is_seen:
            raise InputError(
                f"{box.where}: the box lies outside the {size[0]} x {size[1]} picture; correct or remove it"
            )
    return [box.name for box, kept in zip(annotation.boxes, seen, strict=True) if kept], inside[seen]


def _refuse_overhang(entry: Entry, size: np.ndarray, orientation: int) -> None:
    annotation = entry.annotation
    if not annotation:
        return
    corners = _in_pixels(annotation, size, orientation, entry.path) / np.tile(size, 2)
    far = np.any((corners < -_OVERHANG) | (corners > 1 + _OVERHANG), axis=1)
    if far.any():
        raise InputError(
            f"{annotation.boxes[int(far.argmax())].where}: a corner of the box lies far outside the "
            f"{size[0]} x {size[1]} picture; correct or remove it"
        )


def _rescaled(path: Path, shape: Shape, depth: Depth, first: Ranges, facts: Mapping[str, Any]) -> np.ndarray | None:
    ranges = depth.ranges(facts)
    return None if ranges == first else decoded([path], str, shape, ranges)[0][0]


def _scenes(
    entries: list[Entry], job: Settings, name: str, known: Known | None, problems: Problems, *, labelled: bool
) -> tuple[list[Scene], dict[str, Any]]:
    """With the facts about their range of values."""
    longest = job.model.image_size or IMAGE_SIZE
    depth = Depth(job, job.party(name), known, problems)
    ranges = depth.ranges()
    pictures = {}
    extents = {}
    scenes = []
    flat = list[str]()

    def decode(row: int, picture: Image.Image) -> None:
        stated = picture.getexif().get(ExifTags.Base.Orientation)
        orientation = next((one for one in range(1, 9) if one == stated), 1)
        tags = getattr(picture, "tag_v2", None)  # Pillow gives a TIFF's size as it is once upright.
        stored = (tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]) if tags else picture.size
        size = np.array(stored[::-1] if orientation > 4 else stored)
        width, height = np.maximum(np.rint(size * longest / size.max()), 1).astype(int).tolist()
        pixels, extent = converted(picture, (height, width, 3), ranges)
        pictures[row] = pixels, size, orientation
        if extent:
            extents[row] = extent

    problems.errors += each_picture([entry.path for entry in entries], str, decode)
    depth.survey(extents, lambda row: str(entries[row].path), f"parties.{name}.images")
    facts = depth.facts
    for row, (pixels, size, orientation) in pictures.items():
        with problems.gathering():
            entry = entries[row]
            scene = Scene(pixels, size, *_checked(entry, size, orientation, flat), bool(entry.annotation))
            if row in extents:
                again = partial(_rescaled, entry.path, pixels.shape, depth)
                scene = replace(scene, decode=partial(again, ranges)).under(facts)
                scene = replace(scene, decode=partial(again, depth.ranges(facts)))
            scenes.append(scene)
            if labelled:
                _refuse_overhang(entry, size, orientation)
    problems.warnings += flat[:_SHOWN]
    if len(flat) > _SHOWN:
        problems.warnings.append(f"{len(flat) - _SHOWN:,} more boxes have no area")
    return scenes, facts


def read_scenes(
    job: Settings, name: str, keys: Party, problems: Problems, known: Known | None, *, labelled: bool
) -> PartyData | None:
    """The content is a `Scene` for each picture."""
    before = len(problems.errors)
    entries = {}
    with problems.gathering():
        entries = find_pictures(keys, name, problems)
    scenes, facts = _scenes(list(entries.values()), job, name, known, problems, labelled=labelled)
    if len(problems.errors) > before:
        return None
    ids = pa.array(entries, pa.large_string())
    split = np.array([one.split for one in entries.values()], np.int8)
    first_split = None
    if labelled:
        # By a hash of its name, so that a picture stays a test picture when its owner adds more.
        annotated = np.array([scene.annotated for scene in scenes])
        shares = job.training
        given = np.where(split == NONE, TRAIN, split).astype(np.int8) if split.any() else None
        split = split_by_id(given, ids, annotated, validation=shares.validation, test=shares.test, seed=job.seed)
        split[~annotated] = NONE
        if shares.validation and not job.privacy.unit and (given is None or VAL not in given):
            first_split = split
            names = sorted({one for scene in scenes for one in scene.names})
            members = (np.array([one in scene.names for scene in scenes]) for one in names)
            split = with_every_class(split, members, digests.lots(digests.of_texts(ids), "every class", job.seed))
    used = (scene for scene, own in zip(scenes, split, strict=True) if own in (TRAIN, VAL))
    classes = sorted({one for scene in used for one in scene.names})
    new = [one for one in classes if one not in known.facts[CLASSES]] if known else []
    if new:
        problems.error(f"--from: the earlier model has no output for the class {new[0]!r} at {name}; train afresh")
    source = f"parties.{name}.images"
    return PartyData(
        name,
        keys,
        source,
        ids,
        Columns(len(ids)),
        [],
        split,
        no_edges(len(ids)),
        frozenset(),
        facts={CLASSES: classes} | facts,
        content=scenes,
        key_columns={"image": ids},
        first_split=first_split,
    )
