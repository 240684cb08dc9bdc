"""Where a privacy guarantee takes hold of the training loop."""

import numpy as np

from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.store.checkpoint import LoopState


class Guard:
    """Each role has its own, for one stage. This one changes nothing."""

    equal_weights = False
    """Every party with training rows has the weight 1 / their number, in place of its share of the rows."""
    hides_statistics = False
    """Parties send zeros in place of their loss and of the change in their buffers."""
    protects = False
    """Whether `protect` is called."""
    spends = False
    """Whether the checkpoint is saved after each `admit`, before any party hears of the round."""

    def protect(self, update: np.ndarray, number: int) -> np.ndarray:
        """Party: what it releases in this round in place of its update, which is not yet weighted or compressed."""
        return update

    def admit(self, state: LoopState) -> bool:
        """Coordinator: whether the parties may train once more. It is asked again for a round that is replayed.

        What it writes in `state.notes` is checkpointed. After a refusal the weights are validated, and training ends.
        """
        return True

    def divisor(self, weight: float) -> float:
        """Coordinator: what divides a sum that lacks some parties, given the weight of those in it."""
        return weight


def guard_for(recipe: Recipe, stage: Stage) -> Guard:
    return Guard()
