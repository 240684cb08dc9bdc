"""SCAFFOLD (Karimireddy et al., 2020, option II): each step swaps a party's usual gradient for the federation's.

Unlike the paper, the means weigh the parties by their rows. The change in a party's control is a
gradient too, so it travels in the same sum as the update.
"""

import numpy as np

from fedweave.training.config import Arrays
from fedweave.training.strategies.base import LocalWork
from fedweave.training.strategies.fedavg import FedAvg

_LONGEST_STEP = 0.5
"""Plain steps grow with the gradient, which has no bound where a model sums over neighbours or a loss is squared."""


class Scaffold(FedAvg):
    keeps = ("_control", "_earlier")
    _control: np.ndarray | float = 0.0
    _earlier: np.ndarray | float = 0.0

    def broadcast(self, state: Arrays) -> Arrays:
        return {"control": state.setdefault("control", np.zeros_like(state["parameters"]))}

    def update(self, work: LocalWork) -> np.ndarray:
        control = work.received["control"]
        drift = work.weights.shaped(control - self._control)
        moved = work.descend(lambda position, _: drift[position], clip=_LONGEST_STEP / work.learning_rate)
        change = -control - moved / (max(work.steps, 1) * work.learning_rate)
        self._earlier = self._control
        self._control = self._control + change
        return np.concatenate([moved, change])

    def discard(self) -> None:
        self._control = self._earlier

    def step(self, state: Arrays, mean: np.ndarray, share: float) -> None:
        moved, change = np.split(mean, 2)
        super().step(state, moved, share)
        self.broadcast(state)["control"] += share * change
