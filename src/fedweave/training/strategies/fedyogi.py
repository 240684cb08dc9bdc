"""FedYogi (Reddi et al., 2021): FedAdam with a second moment that fades only as fast as new updates come."""

import numpy as np

from fedweave.training.strategies.fedadam import BETA_2, FedAdam


class FedYogi(FedAdam):
    def second_moment(self, before: np.ndarray | float, square: np.ndarray) -> np.ndarray:
        return before - (1 - BETA_2) * square * np.sign(before - square)
