"""Reads one annotation file. Whether its boxes fit the picture is checked elsewhere."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import yaml

from fedweave.data.decoding import read_text
from fedweave.errors import InputError

MOST_BYTES = 2**30
CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
CLASS_YAMLS = ("data.yaml", "dataset.yaml", "data.yml")


class Box(NamedTuple):
    name: str
    corners: tuple[float, ...]
    where: str
    """Its file and its place there, for messages."""


@dataclass
class Annotation:
    """Of one picture."""

    source: str
    boxes: list[Box] = field(default_factory=list)
    size: tuple[float, ...] | None = None
    """The width and height to which the corners refer, if the file says. Fractions have (1, 1)."""
    picture: str | None = None
    """The name that the file gives it."""
    crowds: int = 0
    """Regions that COCO marks as many objects at once. They are left out."""


def _numbers(values: Any, where: str, what: str, count: int = 4) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, values))
    except (TypeError, ValueError, OverflowError):
        numbers = ()
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise InputError(f"{where}: expected {what} as numbers; correct or remove it")
    return numbers


def _stated_size(values: Sequence[Any]) -> tuple[float, ...] | None:
    """Some tools write zeros, or nothing."""
    try:
        size = _numbers(values, "", "", 2)
    except InputError:
        return None
    return size if min(size) > 1 else None


def read_voc(path: Path, encoding: str | None) -> Annotation:
    text = read_text(path, encoding, MOST_BYTES)
    if "<!ENTITY" in text:
        raise InputError(f"{path}: defines XML entities, which are not expanded; export it again without them")
    try:
        root = ElementTree.fromstring(text.strip())
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{path}: not well-formed XML ({error}); mend it, or export it again") from None
    if root.tag != "annotation":
        raise InputError(f"{path}: not a Pascal VOC file, which is one <annotation>; export it as that, YOLO or COCO")
    size = _stated_size([root.findtext(f"size/{side}") for side in ("width", "height")])
    found = Annotation(str(path), size=size, picture=(root.findtext("filename") or "").strip() or None)
    for number, one in enumerate(root.findall("object"), 1):
        where = f"{path} object {number}"
        name = (one.findtext("name") or "").strip()
        if not name:
            raise InputError(f"{where}: has no <name>; give it its class, or remove it")
        corners = [one.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
        found.boxes.append(Box(name, _numbers(corners, where, "a <bndbox> with xmin, ymin, xmax and ymax"), where))
    return found


def class_names(folder: Path, encoding: str | None) -> list[str]:
    """From the nearest list of YOLO's classes, in this folder or up to two above it. Empty if there is none."""
    for path in (one / name for one in [folder, *folder.parents[:2]] for name in (*CLASS_LISTS, *CLASS_YAMLS)):
        if not path.is_file():
            continue
        if path.name in CLASS_LISTS:
            return [line.strip() for line in read_text(path, encoding, MOST_BYTES).rstrip().splitlines()]
        try:
            names = yaml.load(read_text(path, encoding, MOST_BYTES), yaml.BaseLoader)["names"]  # All values stay text.
            names = [names[str(index)] for index in range(len(names))] if isinstance(names, dict) else names
        except (yaml.YAMLError, LookupError, TypeError, RecursionError):
            names = None
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise InputError(f"{path}: has no list of names, numbered from 0; mend it, or list them as data.classes")
        return names
    return []


def read_yolo(path: Path, encoding: str | None, names: Sequence[str]) -> Annotation:
    """Without `names`, a class is called by its number."""
    found = Annotation(str(path), size=(1, 1))
    for number, line in enumerate(read_text(path, encoding, MOST_BYTES).splitlines(), 1):
        words = line.split()
        if not words:
            continue
        where = f"{path} line {number}"
        index, x, y, width, height = _numbers(words, where, "a class, and the box's centre x, y, width and height", 5)
        if index % 1 or not 0 <= index < (len(names) or math.inf) or (names and not names[int(index)]):
            raise InputError(f"{where}: no class has the number {words[0]:.20}; correct it, or the list of classes")
        if max(x, y, width, height) > 1.5:
            raise InputError(f"{where}: YOLO's numbers are fractions of the picture, and these are not; divide them")
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        found.boxes.append(Box(names[int(index)] if names else str(int(index)), corners, where))
    return found


def _coco(path: Path, keys: Any) -> Iterator[Annotation]:
    names = {one["id"]: str(one["name"]).strip() for one in keys.get("categories", ())}
    pictures = {
        one["id"]: Annotation(
            str(path), size=_stated_size([one.get("width"), one.get("height")]), picture=str(one["file_name"])
        )
        for one in keys["images"]
    }
    if len(pictures) < len(keys["images"]):
        raise InputError(f"{path}: two images have one id; export it again")
    for number, one in enumerate(keys["annotations"], 1):
        where = f"{path} annotation {one.get('id', number)!s:.40}"
        if one.get("image_id") not in pictures or not names.get(one.get("category_id")):
            raise InputError(f"{where}: its image_id or category_id is not listed in the file; correct or remove it")
        picture = pictures[one["image_id"]]
        if one.get("iscrowd"):
            picture.crowds += 1
            continue
        where = f"{where} ({picture.picture:.100})"
        x, y, width, height = _numbers(one.get("bbox"), where, "a bbox of x, y, width and height")
        picture.boxes.append(Box(names[one["category_id"]], (x, y, x + width, y + height), where))
    yield from pictures.values()


def read_coco(path: Path, encoding: str | None) -> list[Annotation]:
    try:
        return list(_coco(path, json.loads(read_text(path, encoding, MOST_BYTES))))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not JSON ({error!s:.100}); export it again") from None
    except (LookupError, TypeError, AttributeError):
        raise InputError(
            f"{path}: not a COCO file, with images, annotations and categories; export it as that, VOC or YOLO"
        ) from None
