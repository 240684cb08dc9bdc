"""One or more numbers for each row. The model predicts them standardised.

`y` may have a second column for each label, which marks bounds as `PartyData.sides` does.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import scipy

from fedweave.data.bounds import NOISE
from fedweave.data.schema import LabelSchema
from fedweave.settings.tables import Report, Training
from fedweave.tasks.base import MarginTask, Metrics, Tally, Totals, mean_of_defined

if TYPE_CHECKING:
    from torch import Tensor


class Regression(MarginTask):
    metric_names: tuple[str, ...] = ("rmse", "mae")

    def __init__(self, labels: LabelSchema, training: Training) -> None:
        assert labels.scalings is not None
        self.means = np.array([scaling.mean for scaling in labels.scalings])
        self.deviations = np.array([scaling.deviation or 1.0 for scaling in labels.scalings])
        self.width = len(self.means)
        self.label_count = len(self.means)
        self.hides_rare_labels = self.width > 1 or labels.weighing is not None
        self.weighing = labels.weighing
        self.metric = training.metric or "rmse"

    def loss(self, outputs: "Tensor", y: "Tensor") -> "Tensor":
        """For a bound, the log-likelihood that a measurement lies beyond it (Tobin, 1958), on the same scale."""
        from fedweave.tasks.network_losses import of_bounded

        y, weights = self.apart(y)
        values = y[:, : self.width]
        targets = ((values - y.new_tensor(self.means)) / y.new_tensor(self.deviations)).nan_to_num().to(outputs)
        errors = (outputs - targets) * ~values.isnan()
        if y.shape[1] == self.width:
            return errors.square().sum() / self.width
        sides = y[:, self.width :].nan_to_num().double()
        return self.weighed_sum(of_bounded(errors, sides), weights) / self.width

    def loss_of(self, outputs: np.ndarray, y: np.ndarray) -> float:
        values, sides = self._with_sides(y)
        errors = np.where(np.isnan(values), 0, outputs - self.outputs_of(values))
        losses = np.square(errors)
        bounded = sides != 0
        losses[bounded] = -2 * NOISE**2 * scipy.special.log_ndtr(sides[bounded] * errors[bounded] / NOISE)
        return float(np.sum(losses * self.row_weights(y)[:, None])) / self.width

    def _with_sides(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and their sides."""
        y = self.apart(y)[0]
        values = y[:, : self.width]
        return values, np.nan_to_num(y[:, self.width :]) if y.shape[1] > self.width else np.zeros(values.shape)

    def scores(self, outputs: "Tensor") -> np.ndarray:
        return self.scores_of(outputs.detach().cpu().double().numpy())

    def scores_of(self, outputs: np.ndarray) -> np.ndarray:
        return outputs * self.deviations + self.means

    def outputs_of(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.means) / self.deviations

    def guess(self) -> np.ndarray:
        return self.means

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        """A prediction on the right side of a bound has no error."""
        weights = self.apart(y)[1]
        y, sides = self._with_sides(y)
        errors = np.where(np.isnan(y) | (sides * (scores - y) > 0), 0, (scores - y) / self.deviations)
        values = np.hstack([~np.isnan(y), np.square(errors), np.abs(errors)])
        cells = np.broadcast_to(np.arange(3 * self.width), values.shape)
        return {"errors": Tally(cells, values, (3, self.width), weights=None if weights is None else weights[:, None])}

    def measure(self, totals: Totals) -> Metrics:
        """With several labels, each metric is the mean over those that have rows."""
        counts, squares, distances = totals["errors"]
        has_rows = counts > 0
        counts = counts[has_rows]
        deviations = self.deviations[has_rows]
        return {
            "rmse": mean_of_defined(np.sqrt(squares[has_rows] / counts) * deviations),
            "mae": mean_of_defined(distances[has_rows] / counts * deviations),
        }

    def details(self, scores: np.ndarray, y: np.ndarray, report: Report) -> dict[str, Any]:
        """For the first label's exact values, in twenty groups with like predictions. No group is a single row."""
        y, sides = self._with_sides(y)
        known = np.flatnonzero(~np.isnan(y[:, 0]) & (sides[:, 0] == 0))
        if len(known) < 10:
            return {}
        groups = np.array_split(known[np.argsort(scores[known, 0], kind="stable")], min(20, len(known) // 5))
        errors = np.array_split(np.sort(np.abs(scores - y)[known, 0]), len(groups))
        shares = np.cumsum([len(group) for group in errors]) / len(known)
        return {
            "fit": {
                "means": [[float(scores[rows, 0].mean()), float(y[rows, 0].mean())] for rows in groups],
                "errors": [[float(share), float(group.mean())] for share, group in zip(shares, errors, strict=True)],
            }
        }

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        names = [f"prediction_{label}" for label in labels] if self.width > 1 else ["prediction"]
        return dict(zip(names, scores.T, strict=True))
