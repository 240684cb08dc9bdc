"""The places at which differential privacy enters training. This base class protects nothing."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fedweave.comm.link import Link
from fedweave.protocols.horizontal.guard import Guard
from fedweave.store.checkpoint import Checkpoint

if TYPE_CHECKING:
    from fedweave.protocols.horizontal.method import PartyFit
    from fedweave.protocols.horizontal.recipe import Recipe, Stage
    from fedweave.protocols.horizontal.training import Learner

Arrays = dict[str, np.ndarray]


class Protection:
    """Each role has its own, in its recipe."""

    def join(self, link: Link, recipe: "Recipe", stage: "Stage", learner: "Learner") -> tuple["Stage", "Learner"]:
        """Party, before a stage: the stage cut to the rounds that all can pay for, and the learner to use."""
        return stage, learner

    def limit(self, link: Link, stage: "Stage", checkpoint: Checkpoint) -> "Stage":
        """The coordinator's side of `join`."""
        return stage

    def guard(self, recipe: "Recipe", stage: "Stage") -> Guard:
        return Guard()

    def once(self, name: str, draw: Callable[[float], Arrays]) -> Arrays:
        """Party: a release that is paid for and drawn once, with the noise that `draw` is given."""
        return draw(0.0)

    def close(self, recipe: "Recipe", fit: "PartyFit") -> "PartyFit":
        """Party, after training: note its guarantees in the findings and in the model."""
        return fit
