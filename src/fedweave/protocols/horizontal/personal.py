"""From a party's trained network to what it stores: the shared weights, and those that are its own."""

from collections.abc import Callable

from torch import nn

from fedweave.protocols.horizontal.method import PartyFit, Prediction
from fedweave.protocols.horizontal.recipe import Recipe
from fedweave.protocols.horizontal.training import Learner
from fedweave.protocols.horizontal.weights import Weights


def finish(recipe: Recipe, learner: Learner, rounds: int, predict: Callable[[nn.Module], Prediction]) -> PartyFit:
    """After the rounds, which left their best weights in the learner's model."""
    weights = Weights(learner.model)
    return PartyFit(
        weights=weights.shared_state(), own=weights.local_state(), rounds=rounds, prediction=predict(learner.model)
    )
