"""What a party sends in a round, and what the coordinator makes of the sum."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from fedweave.job import Training
from fedweave.protocols.horizontal.weights import Weights

Backward = Callable[[float], float]
"""Sets the gradients to those of this party's part of the pooled loss, times a factor. Returns that part."""


def _optimiser(parameters: Iterable[Tensor], training: Training) -> torch.optim.Optimizer:
    assert training.learning_rate is not None and training.weight_decay is not None
    kind = torch.optim.Adam if training.optimizer == "adam" else torch.optim.SGD
    return kind(parameters, lr=training.learning_rate, weight_decay=training.weight_decay)


class Strategy(ABC):
    """Each role has an instance of its own for one training, and calls the method of its side."""

    def __init__(self, training: Training) -> None:
        self.training = training
        self._optimiser: torch.optim.Optimizer | None = None

    @abstractmethod
    def update(self, weights: Weights, backward: Backward, share: float) -> tuple[np.ndarray, float]:
        """Party: its term of the sum, and its part of the loss. `share` is its share of the training rows."""

    @abstractmethod
    def step(self, parameters: Tensor, total: Tensor) -> None:
        """Coordinator: move the parameters in place."""


class SummedGradient(Strategy):
    """One optimiser step a round, at the coordinator, on the gradient of the pooled loss."""

    def update(self, weights: Weights, backward: Backward, share: float) -> tuple[np.ndarray, float]:
        loss = backward(1.0)
        return weights.gradient(), loss

    def step(self, parameters: Tensor, total: Tensor) -> None:
        self._optimiser = self._optimiser or _optimiser([parameters], self.training)
        parameters.grad = total
        self._optimiser.step()


class FedAvg(Strategy):
    """McMahan et al., 2017. A party keeps its optimiser's state from round to round."""

    def update(self, weights: Weights, backward: Backward, share: float) -> tuple[np.ndarray, float]:
        assert self.training.local_steps is not None
        self._optimiser = self._optimiser or _optimiser(weights.trainable, self.training)
        start, losses = weights.parameters(), []
        for _ in range(self.training.local_steps):
            losses.append(backward(1 / share if share else 0.0))
            self._optimiser.step()
        return (weights.parameters() - start) * share, losses[0]

    def step(self, parameters: Tensor, total: Tensor) -> None:
        parameters += total


STRATEGIES: dict[str, type[Strategy]] = {"gradient": SummedGradient, "fedavg": FedAvg}
