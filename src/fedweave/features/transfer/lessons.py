"""The fits that the learner offers, each a ridge regression on the leading components of its codes.

The learner can copy any layer that scores its rows, and so comes to know the sums of targets that the layer was made
from. A lesson therefore takes few sums, and lets no row weigh much in them.
"""

from dataclasses import dataclass

import numpy as np

PENALTY = 0.5
"""A code's squared length is 1 on average."""
_MOST_LESSONS = 6
_ROWS_FOR_A_SUM = 3
_UNEVENNESS = 3.0
"""How many times the mean leverage a row may have."""
_LEVERAGE_LIMITS = (0.03, 0.7)
_MOST_REWEIGHINGS = 30


@dataclass(frozen=True)
class Lesson:
    """Of targets T the learner keeps the sums `basis`ᵀT. A row's scores are its code times `reader` times those."""

    basis: np.ndarray
    """`[rows, sums]`, orthonormal."""
    reader: np.ndarray
    """`[components, sums]`."""
    width: int
    """How many of the components it uses."""

    @classmethod
    def fitted(cls, codes: np.ndarray, width: int) -> "Lesson":
        leading = codes[:, :width]
        weighed = leading * _row_weights(leading)[:, None]
        basis = _basis(weighed)
        reader = np.zeros((codes.shape[1], basis.shape[1]))
        reader[:width] = np.linalg.solve(weighed.T @ leading + PENALTY * np.eye(width), weighed.T @ basis)
        return cls(basis, reader, width)

    def left_out(self, codes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For these of the fitted codes, W and o such that W `basis`ᵀT + o t is a score that owes nothing to t."""
        weights = codes[rows] @ self.reader
        leverage = (weights * self.basis[rows]).sum(axis=1, keepdims=True)
        return weights / (1 - leverage), -leverage / (1 - leverage)


def _basis(columns: np.ndarray) -> np.ndarray:
    squares, directions = np.linalg.eigh(columns.T @ columns)
    kept = squares > 1e-8 * max(squares[-1], 1)
    return columns @ directions[:, kept] / np.sqrt(squares[kept])


def most_leverage(rows: int, width: int) -> float:
    """The largest share of a row's own target that the sums may give back."""
    return float(np.clip(_UNEVENNESS * width / rows, *_LEVERAGE_LIMITS))


def _row_weights(codes: np.ndarray) -> np.ndarray:
    """Lowers the weights of unusual rows. One that no weight hides, as when it alone has some category, gets none."""
    limit = most_leverage(*codes.shape)
    weights = np.ones(len(codes))
    attempts = 0
    while (exposed := np.square(_basis(codes * weights[:, None])).sum(axis=1) > limit).any():
        weights[exposed] *= 0.7 if attempts < _MOST_REWEIGHINGS else 0.0
        attempts += 1
    return weights


def widths(rows: int, components: int) -> list[int]:
    """Of the lessons on so many rows, rising."""
    widest = min(rows // _ROWS_FOR_A_SUM, components)
    return sorted({widest >> halvings for halvings in range(_MOST_LESSONS)} - {0})


def lessons(codes: np.ndarray) -> list[Lesson]:
    offered = (Lesson.fitted(codes, width) for width in widths(*codes.shape))
    return [lesson for lesson in offered if lesson.basis.size]
