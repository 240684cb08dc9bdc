"""Boxes around objects, as `x1, y1, x2, y2`."""

from collections.abc import Sequence

import numpy as np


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
