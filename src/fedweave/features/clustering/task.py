"""Clusters, measured against labels that training never sees. A row's one score is its cluster."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.stats import entropy
from torch import Tensor

from fedweave.tasks.base import Metrics, Tally, Task, Totals


def normalised_mutual_information(table: np.ndarray) -> float | None:
    """From counts by cluster and class, over the mean of the two entropies. Undefined without two classes."""
    if np.count_nonzero(table.sum(axis=0)) < 2:
        return None
    apart = entropy(table.sum(axis=0)) + entropy(table.sum(axis=1))
    return max(0.0, float(2 * (apart - entropy(table.ravel())) / apart))


class Clustering(Task):
    """`clusters` bounds the clusters' numbers, and `classes` counts those that all parties know."""

    label_count = 1
    width = 1
    metric = "nmi"
    metric_names = ("nmi",)

    def __init__(self, clusters: int, classes: int) -> None:
        self.clusters = clusters
        self.classes = classes

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """`y` is what the encoder is to rebuild."""
        return (outputs - y).square().sum() / y.shape[1]

    def scores(self, outputs: Tensor) -> np.ndarray:
        """From each row's similarity to each centre."""
        return outputs.argmax(dim=1, keepdim=True).cpu().double().numpy()

    def guess(self) -> np.ndarray:
        return np.zeros(1)

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        # Classes that not all parties know each get a column, or share one where the shape must be fixed.
        columns = int(y.max(initial=0)) + 1 if exact else self.classes + 1
        rows = int(scores.max(initial=0)) + 1 if exact else self.clusters
        cells = (scores * columns + np.minimum(y, columns - 1)).astype(int)
        return {"pairs": Tally(cells, np.ones(cells.shape), (rows, columns))}

    def measure(self, totals: Totals) -> Metrics:
        return {"nmi": normalised_mutual_information(totals["pairs"])}

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        return {"prediction": scores[:, 0].astype(int)}
