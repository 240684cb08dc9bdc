"""What a party sends in a round, and what the coordinator makes of the sum."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch

from fedweave.job import Training
from fedweave.protocols.horizontal.weights import Weights

Backward = Callable[[float], float]
"""Sets the gradients to those of this party's part of the pooled loss, times a factor. Returns that part."""


def _optimiser(parameters: list, training: Training) -> torch.optim.Optimizer:
    assert training.learning_rate is not None and training.weight_decay is not None
    kind = torch.optim.Adam if training.optimizer == "adam" else torch.optim.SGD
    return kind(parameters, lr=training.learning_rate, weight_decay=training.weight_decay)


def local_optimiser(weights: Weights, training: Training) -> torch.optim.Optimizer:
    return _optimiser(weights.trainable + weights.local, training)


class Strategy(ABC):
    """A strategy keeps nothing between rounds outside the coordinator's `arrays`, which are checkpointed."""

    def __init__(self, training: Training) -> None:
        self.training = training

    @abstractmethod
    def update(self, weights: Weights, backward: Backward, share: float, steps: int) -> tuple[np.ndarray, float]:
        """Party: its term of the sum, and its part of the loss. `share` is its share of the training rows."""

    @abstractmethod
    def step(self, arrays: dict[str, np.ndarray], total: np.ndarray) -> None:
        """Coordinator: move `arrays["parameters"]`."""


class SummedGradient(Strategy):
    """One optimiser step a round, at the coordinator, on the gradient of the pooled loss."""

    _own: torch.optim.Optimizer | None = None

    def update(self, weights: Weights, backward: Backward, share: float, steps: int) -> tuple[np.ndarray, float]:
        loss = backward(1.0)
        if weights.local:
            self._own = self._own or _optimiser(weights.local, self.training)
            self._own.step()
        return weights.gradient(), loss

    def step(self, arrays: dict[str, np.ndarray], total: np.ndarray) -> None:
        parameters = torch.from_numpy(arrays["parameters"])
        parameters.grad = torch.from_numpy(total).to(parameters.dtype)
        optimiser, prefix = _optimiser([parameters], self.training), "optimiser "
        state = optimiser.state[parameters]
        state |= {
            name.removeprefix(prefix): torch.from_numpy(one) for name, one in arrays.items() if name.startswith(prefix)
        }
        optimiser.step()
        arrays |= {prefix + name: tensor.numpy() for name, tensor in state.items()}


class FedAvg(Strategy):
    """McMahan et al., 2017. A party starts each round with a new optimiser."""

    def update(self, weights: Weights, backward: Backward, share: float, steps: int) -> tuple[np.ndarray, float]:
        optimiser, start, losses = local_optimiser(weights, self.training), weights.parameters(), []
        for _ in range(steps):
            losses.append(backward(1 / share if share else 0.0))
            optimiser.step()
        return (weights.parameters() - start) * share, losses[0] if losses else 0.0

    def step(self, arrays: dict[str, np.ndarray], total: np.ndarray) -> None:
        arrays["parameters"] += total


STRATEGIES: dict[str, type[Strategy]] = {"gradient": SummedGradient, "fedavg": FedAvg}
