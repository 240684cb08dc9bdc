"""FedProx (Li et al., 2020): the local loss gains (μ/2)‖y - w‖², which holds a party near the round's weights w."""

import numpy as np

from fedweave.training.strategies.base import LocalWork
from fedweave.training.strategies.fedavg import FedAvg


class FedProx(FedAvg):
    def update(self, work: LocalWork) -> np.ndarray:
        mu = 0.01 if self.training.proximal is None else self.training.proximal
        start = work.weights.shaped(work.start)
        return work.descend(lambda position, value: mu * (value - start[position]))
