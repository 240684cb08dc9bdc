"""One party's pictures, scaled for a detector, with their boxes checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image

from fedweave.data import digests
from fedweave.data.columns import Columns
from fedweave.data.edges import no_edges
from fedweave.data.every_class import with_every_class
from fedweave.data.party import Known, PartyData
from fedweave.data.pictures import converted, each_picture
from fedweave.data.splits import NONE, TRAIN, VAL, split_by_id
from fedweave.errors import InputError, Problems
from fedweave.features.detection.formats import Annotation
from fedweave.features.detection.matching import Entry, find_pictures
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party

CLASSES = "classes of objects"
"""The fact under which each party names those in its training and validation pictures."""
IMAGE_SIZE = 256
MOST_BOXES = 2000
"""In one picture."""
_OVERHANG = 2
"""In the picture's widths or heights. An object may reach past the edge, but a corner further out is a mistake."""
_SHOWN = 10


@dataclass(frozen=True)
class Scene:
    pixels: np.ndarray
    """`uint8 [height, width, 3]`, upright and scaled."""
    size: np.ndarray
    """The width and height of the upright picture as it is stored, in whose pixels the boxes are."""
    names: list[str]
    boxes: np.ndarray
    annotated: bool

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


def _scenes(entries: list[Entry], longest: int, problems: Problems, *, labelled: bool) -> list[Scene]:
    decoded = {}
    scenes = []
    flat = list[str]()

    def decode(row: int, picture: Image.Image) -> None:
        stated = picture.getexif().get(ExifTags.Base.Orientation)
        orientation = next((one for one in range(1, 9) if one == stated), 1)
        tags = getattr(picture, "tag_v2", None)  # Pillow gives a TIFF's size as it is once upright.
        stored = (tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]) if tags else picture.size
        size = np.array(stored[::-1] if orientation > 4 else stored)
        width, height = np.maximum(np.rint(size * longest / size.max()), 1).astype(int).tolist()
        decoded[row] = converted(picture, (height, width, 3)), size, orientation

    problems.errors += each_picture([entry.path for entry in entries], str, decode, problems.warnings)
    for row, (pixels, size, orientation) in decoded.items():
        with problems.gathering():
            entry = entries[row]
            scenes.append(Scene(pixels, size, *_checked(entry, size, orientation, flat), bool(entry.annotation)))
            if labelled:
                _refuse_overhang(entry, size, orientation)
    problems.warnings += flat[:_SHOWN]
    if len(flat) > _SHOWN:
        problems.warnings.append(f"{len(flat) - _SHOWN:,} more boxes have no area")
    return scenes


def read_scenes(
    job: Settings, name: str, keys: Party, problems: Problems, known: Known | None, *, labelled: bool
) -> PartyData | None:
    """The content is a `Scene` for each picture."""
    before = len(problems.errors)
    entries = {}
    with problems.gathering():
        entries = find_pictures(keys, name, problems)
    scenes = _scenes(list(entries.values()), job.model.image_size or IMAGE_SIZE, problems, labelled=labelled)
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
        facts={CLASSES: classes},
        content=scenes,
        key_columns={"image": ids},
        first_split=first_split,
    )
