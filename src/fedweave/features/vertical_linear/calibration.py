"""From the scores of a least-squares fit to the margins of honest probabilities."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import scipy.optimize

from fedweave.tasks.base import Task
from fedweave.tasks.classification import Classes

Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Gives a sum over the rows, and its derivative by each of the values that it was given."""

_L2 = 0.01
"""Keeps the slope finite where the classes can be told apart without error."""
_ROWS_A_PIECE = 1000
_MOST_PIECES = 10


def loss_on(task: Task, y: np.ndarray) -> Loss:
    """Of margins `[num_rows, outputs]`. Two classes have only one."""
    assert isinstance(task, Classes)

    def loss(margins: np.ndarray) -> tuple[float, np.ndarray]:
        lacking = task.width - margins.shape[1]
        total, slopes = task.loss_with_slopes(np.pad(margins, ((0, 0), (lacking, 0))), y)
        return total, slopes[:, lacking:]

    return loss


def _minimised(loss: Loss, l2: float, shape: tuple[int, ...], rows: int) -> np.ndarray:
    def mean_loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        total, slopes = loss(flat.reshape(shape))
        return (total + l2 * flat @ flat) / rows, (slopes.ravel() + 2 * l2 * flat) / rows

    options = {"maxiter": 200, "maxcor": 100, "gtol": 1e-11, "ftol": 1e-16}
    found = scipy.optimize.minimize(mean_loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(shape)


def _of_line(loss: Loss, scores: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    total, slopes = loss(scores @ weights[1:] + weights[0])
    return total, np.vstack([slopes.sum(axis=0), scores.T @ slopes])


def _of_bends(loss: Loss, pieces: np.ndarray, bends: np.ndarray) -> tuple[float, np.ndarray]:
    steepness = np.exp(bends[1:, None])
    total, slopes = loss(pieces @ steepness + bends[0])
    return total, np.append(slopes.sum(), pieces.T @ slopes * steepness)


def _pieces(margins: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """They add up to the margins."""
    ends = np.concatenate([[-np.inf], knots, [np.inf]])
    return margins.clip(ends[:-1], ends[1:]) - np.append(0, knots)


@dataclass(frozen=True)
class Calibration:
    """Margins are `scores @ slope + intercept`. One margin may then be bent at some knots, which keeps its order."""

    slope: np.ndarray
    intercept: np.ndarray
    knots: np.ndarray = field(default_factory=lambda: np.zeros(0))
    bends: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """A shift, and the logarithm of each piece's slope."""

    @classmethod
    def fit(cls, scores: np.ndarray, loss: Loss, *, bent: bool, rising: bool = False) -> "Calibration":
        """Platt's scaling (1999), or its like for more classes. If `rising`, it never turns the scores round."""
        rows, outputs = scores.shape
        found = _minimised(partial(_of_line, loss, scores), _L2, (outputs + 1, outputs), rows)
        if rising and found[1:].min() < 0:
            return cls.fit(np.zeros_like(scores), loss, bent=False)
        straight = cls(found[1:], found[0])
        count = min(rows // _ROWS_A_PIECE, _MOST_PIECES)
        if not bent or outputs > 1 or count < 2:
            return straight
        margins = straight(scores)
        knots = np.unique(np.quantile(margins, np.arange(1, count) / count))
        bends = _minimised(partial(_of_bends, loss, _pieces(margins, knots)), 1.0, (len(knots) + 2,), rows)
        return replace(straight, knots=knots, bends=bends)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Calibration":
        return cls(arrays["slope"], arrays["intercept"], arrays["knots"], arrays["bends"])

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        margins = scores @ self.slope + self.intercept
        if not len(self.knots):
            return margins
        return _pieces(margins, self.knots) @ np.exp(self.bends[1:, None]) + self.bends[0]
