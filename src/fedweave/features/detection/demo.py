"""`fedweave demo detect`, and its generated data."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fedweave.core.demo import Demo, write_job
from fedweave.features.detection.formats import Labelled, write_coco, write_voc, write_yolo

_JOB = """\
# Three owners of road cameras find cars, vans and cones. Each annotates with another tool. The data is synthetic.
task = "detection"
seed = 0

[model]
image_size = 128
channels = 8

[training]
rounds = 40
test = 0.7  # So that each has only about a dozen pictures to learn from.
validation = 0.1

[report]
synthetic = true
"""
_VEHICLES = {"car": (22, 12), "van": (32, 16), "cone": (10, 12)}


def road_scenes(
    count: int, kinds: list[str], light: float, rng: np.random.Generator
) -> Iterator[tuple[Image.Image, list[str], np.ndarray]]:
    """Pictures of a road from above, each with the classes and boxes of what is on it."""
    for _ in range(count):
        picture = Image.fromarray(rng.normal(110 * light, 8, (96, 128, 3)).clip(0, 255).astype(np.uint8))
        draw = ImageDraw.Draw(picture)
        names = []
        boxes = []
        for x in range(int(rng.integers(16)), 128, 24):
            draw.line((x, 48, x + 10, 48), (int(200 * light),) * 3, 2)
        for place in rng.permutation(9)[: rng.integers(6)]:
            name = str(rng.choice(kinds))
            colour = tuple((rng.uniform(20, 255, 3) * light).astype(int).tolist())
            width, height = np.rint(np.array(_VEHICLES[name]) * rng.uniform(0.85, 1.2))
            x = place % 3 * 42 + rng.integers(43 - width)
            y = place // 3 * 32 + rng.integers(33 - height)
            right = x + width - 1
            bottom = y + height - 1
            if name == "cone":
                draw.polygon([(x, bottom), (right, bottom), ((x + right) / 2, y)], (250, 130, 20))
            else:
                draw.rounded_rectangle((x, y, right, bottom), 4 if name == "car" else 0, colour, "black")
                start = x + width * (0.35 if name == "car" else 0.75)
                draw.rectangle((start, y + 2, start + width / 6, bottom - 2), (20, 30, 40))
            names.append(name)
            boxes.append([x, y, x + width, y + height])
        yield picture, names, np.array(boxes, float).reshape(-1, 4)


def _write(folder: Path) -> None:
    files = {}
    rng = np.random.default_rng(0)
    kinds = ["car", "cone", "van"]
    for owner, seen, light in (("city", kinds, 1.0), ("depot", kinds[1:], 0.8), ("tunnel", kinds[::2], 0.5)):
        (folder / owner / "images").mkdir(parents=True)
        pictures = []
        labels = "labels.json" if owner == "tunnel" else "labels"
        for number, (picture, names, boxes) in enumerate(road_scenes(60, seen, light, rng)):
            name = f"{owner}-{number:03}.jpg"
            picture.save(folder / owner / "images" / name, quality=90)
            pictures.append(Labelled(name, picture.size, names, boxes))
        if owner == "city":
            write_voc(pictures, folder / owner / labels)
        else:
            (write_yolo if owner == "depot" else write_coco)(pictures, kinds, folder / owner / labels)
        files[owner] = {"images": "images", "labels": labels}
    write_job(folder, _JOB, files)


DEMO = Demo("detect", "Three owners of road cameras train one detector without sharing a picture", _write, rank=80)
