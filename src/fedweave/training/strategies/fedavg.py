"""FedAvg (McMahan et al., 2017): local steps, and then the mean of how far the parties moved."""

import numpy as np

from fedweave.training.config import Arrays
from fedweave.training.strategies.base import LocalWork, Strategy


class FedAvg(Strategy):
    def update(self, work: LocalWork) -> np.ndarray:
        return work.descend()

    def step(self, state: Arrays, mean: np.ndarray, share: float) -> None:
        state["parameters"] += (self.training.server_learning_rate or 1.0) * mean
