"""Generated pictures for the demos."""

import io
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

_STROKES: dict[str, list[list[tuple[float, float]]]] = {
    "cross": [[(-1, -1), (1, 1)], [(-1, 1), (1, -1)]],
    "square": [[(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]],
    "triangle": [[(0, -1), (1, 1), (-1, 1), (0, -1)]],
    "tick": [[(-1, 0), (-0.3, 1), (1, -1)]],
    "zigzag": [[(-1, -1), (1, -1), (-1, 1), (1, 1)]],
    "arrow": [[(-1, 0), (1, 0)], [(0.2, -0.8), (1, 0), (0.2, 0.8)]],
}
MARKS = tuple(_STROKES)
_VEHICLES = {"car": (22, 12), "van": (32, 16), "cone": (10, 12)}


def _mark(name: str, rng: np.random.Generator) -> bytes:
    picture = Image.new("L", (80, 80))
    turn = rng.normal(0, 0.22)
    matrix = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) * rng.uniform(15, 26, (2, 1))
    centre = rng.normal(40, 4, 2)
    width = int(rng.integers(4, 10))
    for stroke in _STROKES[name]:
        points = (stroke + rng.normal(0, 0.14, (len(stroke), 2))) @ matrix + centre
        ImageDraw.Draw(picture).line(points.ravel().tolist(), 255, width, "curve")
    picture.reduce(4).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def hand_marks(labelled: int, unlabelled: int, tested: int, rng: np.random.Generator) -> pa.Table:
    """Marks as people draw them on a form, with the classes in turn."""
    names = np.resize(MARKS, labelled + unlabelled + tested).tolist()
    labels = [*names[:labelled], *[""] * unlabelled, *names[labelled + unlabelled :]]
    split = ["train"] * (labelled + unlabelled) + ["test"] * tested
    return pa.table({"label": labels, "split": split, "image": [_mark(name, rng) for name in names]})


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
