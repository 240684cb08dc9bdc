"""`fedweave demo few-labels`, and its generated data."""

import io
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from PIL import Image, ImageDraw

from fedweave.core.demo import Demo, write_job

_JOB = """\
# Six offices read the marks on their forms. Three have labelled six each. The data is synthetic.
task = "classification"
seed = 0

[model]
name = "fedssl"
channels = 8

[training]
rounds = 20

[report]
synthetic = true
"""
_STROKES: dict[str, list[list[tuple[float, float]]]] = {
    "cross": [[(-1, -1), (1, 1)], [(-1, 1), (1, -1)]],
    "square": [[(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]],
    "triangle": [[(0, -1), (1, 1), (-1, 1), (0, -1)]],
    "tick": [[(-1, 0), (-0.3, 1), (1, -1)]],
    "zigzag": [[(-1, -1), (1, -1), (-1, 1), (1, 1)]],
    "arrow": [[(-1, 0), (1, 0)], [(0.2, -0.8), (1, 0), (0.2, 0.8)]],
}


def _mark(name: str, rng: np.random.Generator) -> bytes:
    picture = Image.new("L", (80, 80))
    turn = rng.normal(0, 0.22)
    matrix = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) * rng.uniform(15, 26, (2, 1))
    centre = rng.normal(40, 4, 2)
    width = int(rng.integers(4, 10))
    for stroke in _STROKES[name]:
        points = (stroke + rng.normal(0, 0.14, (len(stroke), 2))) @ matrix + centre
        ImageDraw.Draw(picture).line(points.ravel().tolist(), 255, width, "curve")
    file = io.BytesIO()
    picture.reduce(4).save(file, "PNG")
    return file.getvalue()


def hand_marks(labelled: int, unlabelled: int, tested: int, rng: np.random.Generator) -> pa.Table:
    """Marks as people draw them on a form, with the classes in turn."""
    names = np.resize(list(_STROKES), labelled + unlabelled + tested).tolist()
    labels = [*names[:labelled], *[""] * unlabelled, *names[labelled + unlabelled :]]
    split = ["train"] * (labelled + unlabelled) + ["test"] * tested
    return pa.table({"label": labels, "split": split, "image": [_mark(name, rng) for name in names]})


def _write(folder: Path) -> None:
    rng = np.random.default_rng(0)
    offices = ("north", "east", "west", "south", "hill", "coast")
    for number, office in enumerate(offices):
        marks = hand_marks(6, 0, 150, rng) if number < 3 else hand_marks(0, 900, 150, rng)
        (folder / office).mkdir(parents=True)
        pyarrow.parquet.write_table(marks, folder / office / "marks.parquet")
    write_job(folder, _JOB, {office: {"images": "marks.parquet"} for office in offices})


DEMO = Demo("few-labels", "Six offices learn to read hand-drawn marks from 18 labels", _write, rank=70)
