"""Reads and writes one annotation file. Whether its boxes fit the picture is checked elsewhere."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import yaml

from fedweave.data.decoding import read_text
from fedweave.errors import InputError

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

MOST_BYTES = 2**30
CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
CLASS_YAMLS = ("data.yaml", "dataset.yaml", "data.yml")


class Labelled(NamedTuple):
    picture: str
    """Its path below the folder of pictures."""
    size: Sequence[int]
    names: Sequence[str]
    boxes: np.ndarray


def _paths(pictures: Sequence[Labelled], folder: Path, suffix: str) -> list[Path]:
    """Each named as its picture. Only pictures that differ in nothing but their suffixes keep those."""
    stems = [str(PurePosixPath(one.picture).with_suffix("")) for one in pictures]
    counts = Counter(stems)
    paths = [
        folder / f"{stem if counts[stem] == 1 else one.picture}{suffix}"
        for stem, one in zip(stems, pictures, strict=True)
    ]
    for parent in {folder, *(path.parent for path in paths)}:
        parent.mkdir(parents=True, exist_ok=True)
    return paths


def _element(tag: str, content: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    if isinstance(content, dict):
        element.extend(_element(*item) for item in content.items())
    else:
        element.text = _NOT_XML.sub("\ufffd", str(content))
    return element


def write_voc(pictures: Sequence[Labelled], folder: Path) -> None:
    for one, path in zip(pictures, _paths(pictures, folder, ".xml"), strict=True):
        size = {"width": one.size[0], "height": one.size[1], "depth": 3}
        root = _element("annotation", {"filename": PurePosixPath(one.picture).name, "size": size})
        for name, box in zip(one.names, one.boxes.round(2).tolist(), strict=True):
            corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), (f"{at:.10g}" for at in box), strict=True))
            root.append(_element("object", {"name": name, "truncated": 0, "difficult": 0, "bndbox": corners}))
        ElementTree.indent(root)
        ElementTree.ElementTree(root).write(path, encoding="utf-8")


def write_yolo(pictures: Sequence[Labelled], classes: Sequence[str], folder: Path) -> None:
    for one, path in zip(pictures, _paths(pictures, folder, ".txt"), strict=True):
        low = one.boxes[:, :2] / one.size
        high = one.boxes[:, 2:] / one.size
        rows = zip(one.names, np.hstack([(low + high) / 2, high - low]), strict=True)
        path.write_text("".join(f"{classes.index(name)} {' '.join(f'{at:.6f}' for at in box)}\n" for name, box in rows))
    (folder / "classes.txt").write_text("".join(f"{' '.join(name.splitlines())}\n" for name in classes), "utf-8")


def write_coco(pictures: Sequence[Labelled], classes: Sequence[str], path: Path) -> None:
    images = []
    annotations = list[dict]()
    for number, one in enumerate(pictures, 1):
        images.append({"id": number, "file_name": one.picture, "width": one.size[0], "height": one.size[1]})
        for name, (x, y, right, bottom) in zip(one.names, one.boxes.tolist(), strict=True):
            box = [x, y, right - x, bottom - y]
            keys = {"id": len(annotations) + 1, "image_id": number, "category_id": classes.index(name) + 1}
            annotations.append(keys | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    path.write_text(json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories}))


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
