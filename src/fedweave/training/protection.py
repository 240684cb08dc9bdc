"""The places at which differential privacy enters training. This base class protects nothing."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import numpy as np

from fedweave.comm.link import Link
from fedweave.store.checkpoint import Checkpoint

if TYPE_CHECKING:
    from fedweave.training.config import Stage, TrainingConfig
    from fedweave.training.fit import PartyFit
    from fedweave.training.worker import LocalTrainer

Arrays = dict[str, np.ndarray]


class Protection:
    """Each role has its own, in its recipe."""

    hides_loss = False
    """Whether the parties send zero in place of their training loss."""

    def join(
        self, link: Link, config: "TrainingConfig", stage: "Stage", learner: "LocalTrainer"
    ) -> tuple["Stage", "LocalTrainer"]:
        """Party, before a stage: the stage cut to the rounds that all can pay for, and the learner to use."""
        return stage, learner

    def limit(self, link: Link, stage: "Stage", checkpoint: Checkpoint) -> "Stage":
        """The coordinator's side of `join`."""
        return stage

    def release(self, update: np.ndarray, moved: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Party: what may be summed in place of its update and its buffers' change, both weighted by `share`."""
        return update, moved

    def mean(self, total: np.ndarray, members: Collection[str], share: float) -> np.ndarray:
        """Coordinator: from the sum over `members`, who hold this share of the rows, the mean."""
        return total / share

    def once(self, name: str, draw: Callable[[float], Arrays]) -> Arrays:
        """Party: a release that is paid for and drawn once, with the noise that `draw` is given."""
        return draw(0.0)

    def close(self, config: "TrainingConfig", fit: "PartyFit") -> "PartyFit":
        """Party, after training: note its guarantees in the findings and in the model."""
        return fit
