"""The one training loop of every horizontal task, and of its baselines.

In each round the coordinator sends the weights. Each party answers with two masked vectors: how
those weights do on its validation rows, and its update. The coordinator learns only their sums. The
parties learn the next weights, and so the sum of the updates.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.errors import DivergenceError, RangeError
from fedweave.job import COORDINATOR
from fedweave.progress import Progress
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.strategies import STRATEGIES
from fedweave.protocols.horizontal.validation import Validation
from fedweave.protocols.horizontal.weights import Weights
from fedweave.store.result import Curve

_WEIGHTS = "model weights"


class Learner(Protocol):
    """One party's model and rows, for one stage."""

    model: nn.Module

    def backward(self, factor: float) -> float:
        """See `strategies.Backward`."""

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The scores, labels and summed loss of the validation rows."""


def _sums(recipe: Recipe, stage: Stage) -> tuple[SecureSum, Validation]:
    masked = recipe.privacy.secure_aggregation
    # Where vectors cross edges, a party without labels still has a part in the gradient.
    contributors = list(stage.sizes) if recipe.privacy.cross_edges == "exact" else stage.trainers
    updates = SecureSum("model updates", contributors, masked=masked)
    return updates, Validation(recipe.task, stage.validators, masked=masked)


@contextmanager
def _watched(party: str, number: int) -> Iterator[None]:
    try:
        yield
    except RangeError as error:
        raise DivergenceError(
            f"training diverged in round {number} at {party}: {error}; lower training.learning_rate, "
            "and look for extreme values in that party's columns and edge weights"
        ) from None


def train_party(link: Link, recipe: Recipe, stage: Stage, learner: Learner) -> int:
    """Leaves the best round's weights in the learner's model, and returns that round."""
    updates, validation = _sums(recipe, stage)
    strategy = STRATEGIES[recipe.training.strategy_name](recipe.training)
    weights = Weights(learner.model)
    share = stage.sizes[link.name].train / stage.train_rows
    torch.manual_seed(recipe.seed_for(stage.number, link.parties.index(link.name)))
    while True:
        order = link.recv(COORDINATOR, _WEIGHTS)
        weights.load(order["parameters"], order["buffers"])
        if order["final"]:
            return order["round"]
        if order["round"] and stage.validators:
            with _watched(link.name, order["round"]):
                validation.contribute(link, *learner.validate())
        if order["round"] < stage.rounds:
            with _watched(link.name, order["round"] + 1):
                update, loss = strategy.update(weights, learner.backward, share)
                moved = (weights.buffers() - order["buffers"]) * share
                updates.contribute(link, np.concatenate([update, moved, [loss]]))


class _Best:
    """The best round by the metric, then by the loss; and when either last improved."""

    def __init__(self, sign: int) -> None:
        self._sign = sign
        self._rank = (-math.inf, -math.inf)
        self._loss = math.inf
        self.improved_in = 0

    def is_beaten(self, number: int, metric: float | None, loss: float) -> bool:
        rank = (0.0 if metric is None else self._sign * metric, -loss)
        if rank[0] > self._rank[0] or loss < self._loss * (1 - 1e-4):
            self.improved_in, self._loss = number, min(loss, self._loss)
        beaten, self._rank = rank > self._rank, max(rank, self._rank)
        return beaten


def train_coordinator(link: Link, recipe: Recipe, stage: Stage, progress: Progress) -> Curve:
    """Without validation rows, every round is run and the last one kept."""
    updates, validation = _sums(recipe, stage)
    strategy = STRATEGIES[recipe.training.strategy_name](recipe.training)
    weights = Weights(stage.initial_model(recipe))
    parameters, buffers = torch.from_numpy(weights.parameters()), weights.buffers()
    best, patience = _Best(recipe.task.sign), recipe.training.patience
    history: list[tuple[float | None, float | None, float | None]] = []

    for number in range(stage.rounds + 1):
        progress(stage.title, number, stage.rounds)
        state: dict[str, Any] = {"round": number, "parameters": parameters.numpy().copy(), "buffers": buffers}
        for party in link.parties:
            link.send(party, updates.kind_for(party), _WEIGHTS, state | {"final": False})
        metric = validation_loss = train_loss = None
        if number and stage.validators:
            metric, validation_loss = validation.collect(link)
        if validation_loss is None or best.is_beaten(number, metric, validation_loss):
            kept = state
        if number < stage.rounds:
            total = updates.collect(link)
            strategy.step(parameters, torch.from_numpy(total[: len(parameters)]).to(parameters.dtype))
            buffers, train_loss = buffers + total[len(parameters) : -1], float(total[-1])
        history.append((train_loss, validation_loss, metric))
        if stage.validators and patience and number - best.improved_in >= patience:
            break

    for party in link.parties:
        link.send(party, updates.kind_for(party), _WEIGHTS, kept | {"final": True})
    train_losses, validation_losses, metrics = map(list, zip(*history, strict=True))
    return Curve(
        train_loss=train_losses,
        validation_loss=validation_losses,
        validation_metric=metrics,
        best_round=kept["round"],
    )
