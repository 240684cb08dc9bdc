"""One optimiser step a round, at the coordinator, on the gradient of the pooled loss."""

from typing import Any

import numpy as np
import torch

from fedweave.training.config import Arrays
from fedweave.training.strategies.base import LocalWork, Optimiser, Strategy


class SummedGradient(Strategy):
    weighted = True
    _own: Optimiser | None = None
    """For the parameters that stay with a party."""
    _own_state: dict[str, Any] | None = None
    keeps_with_local = ("_own_state",)

    def _step_own(self, work: LocalWork) -> None:
        if self._own is None:
            self._own = Optimiser(work.weights.local, self.training)
            if self._own.adam and self._own_state:
                self._own.adam.load_state_dict(self._own_state)
        self._own.step(work.learning_rate)
        self._own_state = self._own.adam.state_dict() if self._own.adam else None

    def update(self, work: LocalWork) -> np.ndarray:
        # The gradient may reach into other parties' rows, so no party may scale its loss by a factor of its own.
        work.backward(pooled=True)
        if work.weights.local:
            self._step_own(work)
        return work.weights.gradient()

    def step(self, state: Arrays, mean: np.ndarray, share: float) -> None:
        parameters = torch.from_numpy(state["parameters"])
        parameters.grad = torch.from_numpy(mean).to(parameters.dtype)
        optimiser = Optimiser([parameters], self.training)
        prefix = "optimiser "
        moments = optimiser.adam.state[parameters] if optimiser.adam else {}
        moments |= {
            name.removeprefix(prefix): torch.from_numpy(one) for name, one in state.items() if name.startswith(prefix)
        }
        taken = state.setdefault("steps taken", np.zeros(1))
        optimiser.step(self.training.rate_at(taken[0] / self.training.rounds))
        taken += 1
        state |= {prefix + name: tensor.numpy() for name, tensor in moments.items()}
