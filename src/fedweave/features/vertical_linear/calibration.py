"""From the scores of a least-squares fit to the margins of honest probabilities."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

Loss = Callable[[Tensor], Tensor]
"""Of margins `[num_rows, outputs]`, summed over the rows."""

_L2 = 0.01
"""Keeps the slope finite where the classes can be told apart without error."""
_ROWS_A_PIECE = 1000
_MOST_PIECES = 10


def _minimised(loss: Callable[[Tensor], Tensor], shape: tuple[int, ...], rows: int) -> np.ndarray:
    weights = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weights], max_iter=200, tolerance_grad=1e-11, tolerance_change=1e-16, line_search_fn="strong_wolfe"
    )

    def mean_loss() -> Tensor:
        optimiser.zero_grad()
        mean = loss(weights) / rows
        mean.backward()
        return mean

    optimiser.step(mean_loss)
    return weights.detach().numpy()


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
        inputs = torch.from_numpy(scores)
        rows, outputs = scores.shape
        found = _minimised(lambda w: loss(inputs @ w[1:] + w[0]) + _L2 * w.square().sum(), (outputs + 1, outputs), rows)
        if rising and found[1:].min() < 0:
            return cls.fit(np.zeros_like(scores), loss, bent=False)
        straight = cls(found[1:], found[0])
        count = min(rows // _ROWS_A_PIECE, _MOST_PIECES)
        if not bent or outputs > 1 or count < 2:
            return straight
        margins = straight(scores)
        knots = np.unique(np.quantile(margins, np.arange(1, count) / count))
        pieces = torch.from_numpy(_pieces(margins, knots))
        bends = _minimised(
            lambda w: loss(pieces @ w[1:, None].exp() + w[0]) + w.square().sum(), (len(knots) + 2,), rows
        )
        return replace(straight, knots=knots, bends=bends)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Calibration":
        return cls(arrays["slope"], arrays["intercept"], arrays["knots"], arrays["bends"])

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        margins = scores @ self.slope + self.intercept
        if not len(self.knots):
            return margins
        return _pieces(margins, self.knots) @ np.exp(self.bends[1:, None]) + self.bends[0]
