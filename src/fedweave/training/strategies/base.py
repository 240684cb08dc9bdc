"""The interface of a strategy, for those built in and for a user's own."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from fedweave.errors import InputError
from fedweave.own_code import imported
from fedweave.settings.round_keys import STRATEGIES
from fedweave.settings.tables import Training
from fedweave.training.config import Arrays
from fedweave.training.weights import Weights


class Optimiser:
    """The job's optimiser. Plain descent is written out, since torch's class costs more than a small model's step."""

    def __init__(self, parameters: Sequence[Tensor], training: Training) -> None:
        self._parameters = parameters
        self._decay = training.weight_decay or 0.0
        self.adam = torch.optim.Adam(parameters, weight_decay=self._decay) if training.optimizer == "adam" else None

    def step(self, learning_rate: float) -> None:
        if self.adam:
            self.adam.param_groups[0]["lr"] = learning_rate
            self.adam.step()
            return
        with torch.no_grad():
            for parameter in self._parameters:
                gradient = parameter.grad
                if gradient is not None:
                    gradient = gradient.add(parameter, alpha=self._decay) if self._decay else gradient
                    parameter.add_(gradient, alpha=-learning_rate)


def local_optimiser(weights: Weights, training: Training) -> Optimiser:
    return Optimiser(weights.trainable + weights.local, training)


class LocalWork:
    """One party's turn. Its model holds the round's weights.

    Attributes:
        weights: `.trainable` lists the shared parameters, `.parameters()` and `.gradient()` give them as one
            flat vector, and `.shaped(vector)` turns such a vector into tensors like them.
        start: the shared parameters at the start of the round, flat and read-only.
        received: what the strategy's `broadcast` gave at the coordinator.
        steps: the local steps that the job asks for.
        learning_rate: of this round.
        share: this party's share of all training rows. It may be zero.
    """

    def __init__(
        self,
        weights: Weights,
        backward: Callable[[float], float],
        training: Training,
        *,
        start: np.ndarray,
        received: Mapping[str, np.ndarray],
        steps: int,
        learning_rate: float,
        share: float,
    ) -> None:
        self.weights = weights
        self.start = start
        self.received = received
        self.steps = steps
        self.share = share
        self.learning_rate = learning_rate
        self._backward = backward
        self._training = training
        self.losses: list[float] = []
        """Of each batch so far, times `share`."""

    def backward(self, *, pooled: bool = False) -> None:
        """Set the gradients to those of the mean loss on the next batch; with `pooled`, times `share`."""
        self.losses.append(self._backward(1.0 if pooled else 1 / self.share if self.share else 0.0))

    def descend(
        self, correction: Callable[[int, Tensor], Tensor] | None = None, *, clip: float | None = None
    ) -> np.ndarray:
        """Take the local steps with a new optimiser, and return how far the shared parameters moved.

        Args:
            correction: given a parameter's position in `weights.trainable` and its value, a term that is
                added to its gradient before each step.
            clip: the greatest length of the corrected gradient.
        """
        optimiser = local_optimiser(self.weights, self._training)
        for _ in range(self.steps):
            self.backward()
            if correction:
                for position, parameter in enumerate(self.weights.trainable):
                    term = correction(position, parameter.detach())
                    parameter.grad = term if parameter.grad is None else parameter.grad + term
            if clip:
                clip_grad_norm_(self.weights.trainable, clip)
            optimiser.step(self.learning_rate)
        return self.weights.parameters() - self.start


class Strategy(ABC):
    """Each role makes its own, from `[training]` and, as keyword arguments, `training.strategy_options`.

    The loop weights, protects and averages the updates. It keeps buffers, such as BatchNorm's, away from the
    strategy, and averages them plainly.
    """

    keeps: Sequence[str] = ()
    """The attributes in which a party keeps arrays or numbers from one round to the next. They are checkpointed, as is
    what the coordinator keeps in `state`."""
    keeps_with_local: Sequence[str] = ()
    """Those that it needs only for a model with local parameters."""
    resumable = True
    """Set this to False if a party keeps anything else."""
    weighted = False
    """Whether `update` has already multiplied by the party's share."""

    def __init__(self, training: Training) -> None:
        self.training = training

    @abstractmethod
    def update(self, work: LocalWork) -> np.ndarray:
        """Party: a flat vector, of the same length at all parties."""

    @abstractmethod
    def step(self, state: Arrays, mean: np.ndarray, share: float) -> None:
        """Coordinator: move `state["parameters"]` in place, given the mean of the updates.

        Args:
            state: may take further arrays, under names that do not start with "kept" or "buffers".
            share: of all training rows, held by the parties in the mean.
        """

    def broadcast(self, state: Arrays) -> Arrays:
        """Coordinator: what the parties get along with the weights."""
        return {}

    def discard(self) -> None:  # noqa: B027
        """Party: its last update came too late to be used."""


def strategy_of(training: Training) -> Strategy:
    name = training.strategy_name
    if name in STRATEGIES:
        return pkgutil.resolve_name(f"fedweave.training.strategies.{STRATEGIES[name]}")(training)
    kind = imported(name, "training.strategy")
    if not (isinstance(kind, type) and issubclass(kind, Strategy)):
        raise InputError(f"training.strategy: {name} is not a subclass of fedweave.extend.Strategy; make it one")
    try:
        return kind(training, **training.strategy_options)
    except TypeError as error:
        raise InputError(f"training.strategy: cannot make {name} ({error}); mend it, or strategy_options") from None
