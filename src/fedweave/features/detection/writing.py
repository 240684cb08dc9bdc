"""Annotation files that labelling tools open, and that are read again for training."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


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
