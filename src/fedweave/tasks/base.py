"""What a task is: a loss, scores, metrics that add up over rows, and the form of a prediction."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from fedweave.data.masses import Weighing
from fedweave.settings.tables import Report

if TYPE_CHECKING:
    from torch import Tensor

Metrics = dict[str, float | None]
Totals = Mapping[str, np.ndarray]
Y = TypeVar("Y", np.ndarray, "Tensor")

ERRORS = ("rmse", "mae")
"""The metrics in which lower is better."""


@dataclass(frozen=True)
class Tally:
    """A table of sums, kept by row so that rows can be weighed: row i adds `values[i]` to `cells[i]`.

    Both are `[num_rows, k]`, and a cell is a flat position in `shape`.
    """

    cells: np.ndarray
    values: np.ndarray
    shape: tuple[int, ...]
    blur: Callable[..., np.ndarray] | None = None
    """Given a party's table and a least number of rows, the table without cells that show the values of fewer.

    With `weights`, it is also given the table in which each row counts once.
    """
    weights: np.ndarray | None = None
    """The rows' sample weights, as one column or with one for each of `values`."""

    def total(self, weights: np.ndarray | None = None) -> np.ndarray:
        """`weights` count on top of the rows' own."""
        values = self.values if weights is None else self.values * weights[:, None]
        values = values if self.weights is None else values * self.weights
        return np.bincount(self.cells.ravel(), values.ravel(), math.prod(self.shape)).reshape(self.shape)

    def blurred(self, least: int) -> np.ndarray:
        """The total, as a party may add it to those of others. `least` counts rows, whatever they weigh."""
        if self.blur is None:
            return self.total()
        if self.weights is None:
            return self.blur(self.total(), least)
        return self.blur(self.total(), least, replace(self, weights=None).total())


def mean_of_defined(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(sum(defined) / len(defined)) if defined else None


class Task(ABC):
    """Labels `y` are `[num_rows, num_labels]` with NaN for a gap; scores are `[num_rows, width]`.

    `loss` and `scores` take a network's outputs. Trees and linear models run without torch, and need a `MarginTask`.
    """

    label_count: int
    width: int
    """Of the model's output."""
    metric: str
    """The headline metric, which also picks the best round."""
    metric_names: tuple[str, ...]
    has_classes = False
    """If so, a loss on rows that lack a class favours a model that never predicts it, and may not choose a round."""
    hides_rare_labels = False
    """If so, a party leaves a label with too few rows out of its totals. Several labels then need `outputs_of`."""
    weighing: Weighing | None = None
    """If set, `y` may have the rows' weights as a last column, as `LabelSchema.targets` gives it."""

    @abstractmethod
    def loss(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        """Summed over the rows, so that the parties' losses add up to the pooled one."""

    @abstractmethod
    def scores(self, outputs: "Tensor") -> np.ndarray:
        """Probabilities, or values in the label's units, as `float64`."""

    @abstractmethod
    def guess(self) -> np.ndarray:
        """The scores of one row for someone who has seen no label."""

    @abstractmethod
    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        """What `measure` needs. Unless `exact`, the shapes are the same at every party, whatever its rows."""

    @abstractmethod
    def measure(self, totals: Totals) -> Metrics: ...

    @abstractmethod
    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        """The columns of `predictions.csv` after `split`, given the names of the label columns."""

    def apart(self, y: Y) -> tuple[Y, Y | None]:
        """`y` without the rows' weights, and those if it has any."""
        plain = self.label_count * (1 if self.has_classes else 2)
        return (y[:, :-1], y[:, -1]) if self.weighing and y.shape[1] > plain else (y, None)

    def row_weights(self, y: np.ndarray) -> np.ndarray:
        """How much each row counts in `loss`. The training rows count 1 on average."""
        weights = self.apart(y)[1]
        return np.ones(len(y)) if weights is None or self.weighing is None else weights / self.weighing.mean

    def weighed_sum(self, losses: "Tensor", weights: "Tensor | None") -> "Tensor":
        """Of `losses`, `[num_rows, k]`, under the weights that `apart` gave."""
        if weights is None or self.weighing is None:
            return losses.sum()
        return (losses * (weights / self.weighing.mean).to(losses)[:, None]).sum()

    def outputs_of(self, scores: np.ndarray) -> np.ndarray:
        """Outputs that have these scores."""
        raise NotImplementedError

    def headline(self, tallies: Mapping[str, Tally], weights: np.ndarray | None) -> float | None:
        """The metric of one resample, in which each row counts so often."""
        return self.measure({name: tally.total(weights) for name, tally in tallies.items()})[self.metric]

    def blurred_totals(self, scores: np.ndarray, y: np.ndarray, least: int) -> list[np.ndarray]:
        """As a party may add them to those of others."""
        return [tally.blurred(least) for tally in self.tallies(scores, y, exact=False).values()]

    def totals(self, scores: np.ndarray, y: np.ndarray) -> Totals:
        """Exact, for rows that are all in one place."""
        return {name: tally.total() for name, tally in self.tallies(scores, y, exact=True).items()}

    def metrics(self, scores: np.ndarray, y: np.ndarray) -> Metrics:
        return self.measure(self.totals(scores, y))

    def validation_metric(self, totals: Totals) -> float | None:
        """The headline metric, or None if these rows are not fit to choose a round."""
        return self.measure(totals)[self.metric]

    def watch_alerts(self, budget: float | None) -> None:  # noqa: B027
        """Also measure at an alert budget, where that has a meaning."""

    def details(self, scores: np.ndarray, y: np.ndarray, report: Report) -> dict[str, Any]:
        """What the report shows of the test rows besides the metrics, as JSON by topic."""
        return {}

    @property
    def sign(self) -> int:
        """Times this, a higher headline metric is better."""
        return -1 if self.metric in ERRORS else 1


class MarginTask(Task):
    """Also serves models whose outputs are arrays, as `TrainingConfig.outputs_of` gives them."""

    @abstractmethod
    def loss_of(self, outputs: np.ndarray, y: np.ndarray) -> float:
        """As `loss`."""

    @abstractmethod
    def scores_of(self, outputs: np.ndarray) -> np.ndarray:
        """As `scores`."""
