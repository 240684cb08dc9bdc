"""FedBuff (Nguyen et al., 2022): a step as soon as a few updates have come, with stale ones counting for less.

Unlike the paper, the mean weighs the parties by their rows. `training/buffered.py` does the waiting.
"""

import math

from fedweave.training.strategies.fedavg import FedAvg


class FedBuff(FedAvg):
    resumable = False

    def buffer_size(self, trainers: int) -> int:
        return self.training.buffer_size or min(10, math.ceil(trainers / 2))

    def discount(self, staleness: int) -> float:
        """For an update whose weights are this many steps old. Zero drops it."""
        limit = 100 if self.training.max_staleness is None else self.training.max_staleness
        return 1 / math.sqrt(1 + staleness) if staleness <= limit else 0.0
