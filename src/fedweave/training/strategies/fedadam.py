"""FedAdam (Reddi et al., 2021): the coordinator takes Adam's step along the mean update, without bias correction."""

import numpy as np

from fedweave.training.config import Arrays
from fedweave.training.strategies.fedavg import FedAvg

BETA_1 = 0.9
BETA_2 = 0.99
TAU = 1e-3


class FedAdam(FedAvg):
    def second_moment(self, before: np.ndarray | float, square: np.ndarray) -> np.ndarray:
        return BETA_2 * before + (1 - BETA_2) * square

    def step(self, state: Arrays, mean: np.ndarray, share: float) -> None:
        first = BETA_1 * state.get("first moment", 0.0) + (1 - BETA_1) * mean
        second = self.second_moment(state.get("second moment", TAU**2), mean**2)
        state["first moment"] = first
        state["second moment"] = second
        state["parameters"] += (self.training.server_learning_rate or 0.01) * first / (np.sqrt(second) + TAU)
