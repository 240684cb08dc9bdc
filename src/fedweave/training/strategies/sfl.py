"""A party's side of SFL. Its loss gains (μ/2)(‖y - u‖² + ‖y - w‖²), for personal weights u and shared ones w."""

import numpy as np

from fedweave.training.config import Arrays
from fedweave.training.strategies.base import LocalWork
from fedweave.training.strategies.fedavg import FedAvg


class Sfl(FedAvg):
    def broadcast(self, state: Arrays) -> Arrays:
        return {"shared": state["parameters"]}

    def update(self, work: LocalWork) -> np.ndarray:
        mu = 0.01 if self.training.proximal is None else self.training.proximal
        between = work.weights.shaped((work.start + work.received["shared"]) / 2)
        return work.descend(lambda position, value: 2 * mu * (value - between[position]))
