"""What the rounds need of a party's model and rows, and the guards against divergence."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

import numpy as np

from fedweave.errors import DivergenceError, RangeError

if TYPE_CHECKING:
    from torch import nn


class LocalTrainer(Protocol):
    """One party's model and rows, for one stage."""

    @property
    def model(self) -> "nn.Module": ...

    @property
    def steps(self) -> int:
        """Local steps in a round, for a strategy that takes any."""

    def begin(self, number: int) -> None:
        """Seed this round's random draws, so that it depends on no round before it."""

    def backward(self, factor: float) -> float:
        """Set the gradients to those of this party's part of the pooled loss, times a factor. Returns that part."""

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The scores, labels and summed loss of the validation rows."""


@contextmanager
def watched(party: str, number: int) -> Iterator[None]:
    """Turn a value that is out of range into an error that names the round and the party."""
    try:
        yield
    except RangeError as error:
        raise DivergenceError(
            f"training diverged in round {number} at {party}: {error}; lower training.learning_rate, "
            "and look for extreme values in that party's columns and edge weights"
        ) from None


class LossGuard:
    """Notices divergence in a model whose gradients are bounded, and so fit any sum however wild its weights."""

    def __init__(self) -> None:
        self._limit: float | None = None

    def check(self, loss: float) -> None:
        self._limit = self._limit or 1e4 * max(1.0, loss)
        if loss > self._limit:
            raise RangeError("the loss has grown more than ten-thousandfold")
