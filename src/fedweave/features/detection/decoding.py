"""From the cells' outputs to a short list of boxes."""

import numpy as np
from scipy.special import expit

from fedweave.features.detection.boxes import overlaps

LEAST_SCORE = 0.02
_SAME_OBJECT = 0.55
"""The IoU above which the weaker of two boxes of one class goes."""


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
