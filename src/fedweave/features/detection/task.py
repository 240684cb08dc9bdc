"""Object detection. A row is a picture.

Its scores are boxes as class, score and corners, the best first. Its labels are boxes as class and corners. Both
are flat, and padded with NaN.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from fedweave.features.detection.model import overlaps, unpadded
from fedweave.settings.tables import Report
from fedweave.tasks.base import Metrics, Tally, Task, Totals, mean_of_defined
from fedweave.tasks.counting import merged_bins

FOUND = 6
TRUE = 5
"""The numbers that make one box of each kind."""
_BINS = 200
_RECALLS = np.linspace(0, 1, 101)


def hits(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Whether each box is the best-scored one to overlap a true box of its class by half."""
    fit = overlaps(found[:, 2:], truth[:, 1:]) * (found[:, :1] == truth[:, 0])
    is_hit = np.zeros(len(found), bool)
    for box in np.flatnonzero(fit.max(axis=1, initial=0) >= 0.5):
        best = fit[box].argmax()
        if fit[box, best] >= 0.5:
            is_hit[box] = True
            fit[:, best] = 0
    return is_hit


def _average_precision(histogram: np.ndarray, objects: float) -> float | None:
    """As in COCO: the best precision at or beyond each of 101 recalls."""
    if not objects:
        return None
    misses, found = histogram[:, ::-1].cumsum(axis=1)
    precision = np.maximum.accumulate((found / np.maximum(found + misses, 1))[::-1])[::-1]
    return float(np.append(precision, 0)[np.searchsorted(found / objects, _RECALLS)].mean())


class Detection(Task):
    """A class that only test pictures have counts as never found, and all such classes as one."""

    label_count = TRUE
    metric = "map50"
    metric_names = ("map50",)

    def __init__(self, classes: Sequence[str], most_boxes: int) -> None:
        self.classes = list(classes)
        self.width = most_boxes * FOUND

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        raise TypeError("a detector's loss needs its grid of cells: see nn.yolo")

    def scores(self, outputs: Tensor) -> np.ndarray:
        return outputs.cpu().double().numpy()

    def guess(self) -> np.ndarray:
        return np.full(self.width, np.nan)

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        found = scores.reshape(len(scores), self.width // FOUND, FOUND)
        true_classes = y[:, ::TRUE]
        is_box = ~np.isnan(found[..., 0])
        is_hit = np.zeros(found.shape[:2], int)
        for row, (own, truth) in enumerate(zip(scores, y, strict=True)):
            is_hit[row, is_box[row]] = hits(unpadded(own, FOUND), unpadded(truth, TRUE))
        classes = np.nan_to_num(found[..., 0]).astype(int)
        values = np.nan_to_num(found[..., 1])
        bins = np.minimum(values * _BINS, _BINS - 1).astype(int)
        for one in np.unique(classes) if exact else ():
            bins[classes == one] = np.unique(values[classes == one], return_inverse=True)[1]
        count = len(self.classes) + 1
        size = int(bins.max(initial=0)) + 1 if exact else _BINS
        objects = np.minimum(np.nan_to_num(true_classes).astype(int), count - 1)
        return {
            "boxes": Tally((2 * classes + is_hit) * size + bins, is_box.astype(float), (count, 2, size), merged_bins),
            "objects": Tally(objects, (~np.isnan(true_classes)).astype(float), (count,)),
        }

    def _by_class(self, totals: Totals) -> list[float | None]:
        return list(map(_average_precision, totals["boxes"], totals["objects"]))

    def measure(self, totals: Totals) -> Metrics:
        return {"map50": mean_of_defined(self._by_class(totals))}

    def details(self, scores: np.ndarray, y: np.ndarray, report: Report) -> dict[str, Any]:
        totals = {name: tally.total() for name, tally in self.tallies(scores, y, exact=True).items()}
        rows = zip([*self.classes, None], totals["objects"], self._by_class(totals), strict=True)
        return {"detection": [{"class": name, "objects": int(count), "ap50": ap} for name, count, ap in rows if count]}

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        """With an entry for each box, and not for each picture."""
        classes, *others = unpadded(scores, FOUND).T
        named = {"class": pa.array(self.classes, pa.string()).take(classes.astype(int))}
        return named | dict(zip(("score", "x1", "y1", "x2", "y2"), others, strict=True))


def confident(scores: np.ndarray, min_score: float) -> np.ndarray:
    """Of the boxes found in one picture, those with this score or more."""
    found = unpadded(scores, FOUND)
    return found[found[:, 1] >= min_score]
