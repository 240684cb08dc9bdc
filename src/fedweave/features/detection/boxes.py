"""Boxes around objects, as `x1, y1, x2, y2`, and how the cells' outputs become a short list of them."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

LEAST_SCORE = 0.02
_SAME_OBJECT = 0.55
"""The IoU above which the weaker of two boxes of one class goes."""


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of each box of the first with each of the second."""
    width, height = (
        np.maximum(
            np.minimum.outer(first[:, at + 2], second[:, at + 2]) - np.maximum.outer(first[:, at], second[:, at]), 0
        )
        for at in (0, 1)
    )
    areas = [(boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]) for boxes in (first, second)]
    common = width * height
    return common / np.maximum(np.add.outer(*areas) - common, 1e-12)


def padded(lists: Sequence[np.ndarray], columns: int, length: int | None = None) -> np.ndarray:
    """`[len(lists), length, columns]`, filled up with NaN. By default as long as the longest, and at least one."""
    block = np.full((len(lists), length or max([1, *map(len, lists)]), columns), np.nan)
    for row, one in zip(block, lists, strict=True):
        row[: len(one)] = one
    return block


def unpadded(row: np.ndarray, columns: int) -> np.ndarray:
    listed = row.reshape(-1, columns)
    return listed[~np.isnan(listed[:, 0])]


def non_maximum_suppression(boxes: np.ndarray, classes: np.ndarray, threshold: float = _SAME_OBJECT) -> np.ndarray:
    """A mask of the boxes that stay. They must be in the order of falling scores."""
    rivals = np.triu((overlaps(boxes, boxes) > threshold) & (classes[:, None] == classes), 1)
    stays = np.ones(len(boxes), bool)
    for box in np.flatnonzero(rivals.any(axis=1)):
        if stays[box]:
            stays &= ~rivals[box]
    return stays


def best_boxes(outputs: np.ndarray, size: np.ndarray, most: int) -> np.ndarray:
    """`[up to most, 6]`: class, score and box, the best first.

    Args:
        outputs: `[cells, 4 + classes]`, of one picture.
        size: its width and height, to which the boxes are cut.
    """
    scores = expit(outputs[:, 4:])
    boxes = outputs[:, :4].clip(0, np.tile(size, 2))
    cells, classes = np.nonzero((scores >= LEAST_SCORE) & (boxes[:, 2:] - boxes[:, :2] >= 1).all(axis=1)[:, None])
    order = np.argsort(-scores[cells, classes], kind="stable")[: min(4 * most, 3000)]
    cells = cells[order]
    classes = classes[order]
    found = np.column_stack([classes, scores[cells, classes], boxes[cells]])
    return found[non_maximum_suppression(boxes[cells], classes)][:most]
