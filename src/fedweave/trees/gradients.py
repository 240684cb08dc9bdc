"""From rows to histograms. Each row's terms are whole numbers, so no sum depends on how the rows are divided."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy.special

from fedweave.trees.bins import Bins

SCALE = 2.0**24
"""Terms average about 1 at most, so the sums of 500 million rows are still exact in `float64`."""

_CELLS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Objective:
    """Labels `y` are `[num_labels, num_rows]` with NaN for a gap; margins are `[outputs, num_rows]`."""

    loss: Literal["squared", "logistic", "softmax"]
    class_weights: np.ndarray | None = None
    """`[num_labels, num_classes]`."""

    def base(self, labels: int, counts: np.ndarray | None) -> np.ndarray:
        """The best constant margins, given the rows of each class. Numbers are taken to be centred."""
        if counts is None or self.class_weights is None:
            return np.zeros(labels)
        logs = np.log((counts + 0.5) * self.class_weights)
        return logs[0] if self.loss == "softmax" else logs[:, 1] - logs[:, 0]

    def terms(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        """`[3, outputs, num_rows]`: gradient and curvature times `SCALE`, and 1 for a row with a label."""
        known = ~np.isnan(y)
        y = np.nan_to_num(y)
        if self.class_weights is None:
            gradient = np.where(known, margins - y, 0.0)
            curvature = known
        else:
            weight = np.where(known, np.take_along_axis(self.class_weights, y.astype(int), axis=1), 0.0)
            if self.loss == "softmax":
                chance = scipy.special.softmax(margins, axis=0)
                y = y == np.arange(len(margins))[:, None]
            else:
                chance = scipy.special.expit(margins)
            gradient = (chance - y) * weight
            curvature = chance * (1 - chance) * weight
        return np.stack(np.broadcast_arrays(np.rint(gradient * SCALE), np.rint(curvature * SCALE), known))


def histograms(bins: Bins, codes: np.ndarray, terms: np.ndarray, nodes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """`[len(wanted), 3, bins.size]`: for each of these nodes, the terms of its rows summed by column and bin."""
    place = np.full(max(nodes.max(initial=0), wanted.max()) + 1, -1)
    place[wanted] = np.arange(len(wanted))
    trees, rows = np.nonzero(place[nodes] >= 0)
    sums = np.zeros((3, len(wanted) * bins.size))
    step = max(_CELLS_AT_ONCE, sums.shape[1]) // codes.shape[1] + 1
    for start in range(0, len(rows), step):
        tree = trees[start : start + step]
        row = rows[start : start + step]
        cells = codes[row] + bins.starts
        cells += (place[nodes[tree, row]] * bins.size)[:, None]
        for total, values in zip(sums, terms[:, tree, row], strict=True):
            total += np.bincount(cells.ravel(), np.repeat(values, codes.shape[1]), len(total))
    return sums.reshape(3, len(wanted), -1).swapaxes(0, 1)
