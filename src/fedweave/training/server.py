"""The shared weights, and how a round's updates move them. Nothing here sends or receives."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fedweave.errors import InputError
from fedweave.settings.tables import Training
from fedweave.training.compression import compression_for
from fedweave.training.config import Arrays
from fedweave.training.plan import Plan
from fedweave.training.weights import Weights

BROADCAST = "strategy "
"""Starts the name of each array in an order that is the strategy's own."""


class Server:
    """A vector is a party's update, the change in its buffers, and its loss, all times its weight."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.weights = Weights(plan.stage.initial_model(plan.config))
        self.compression = compression_for(plan, self.weights)

    def initial(self) -> Arrays:
        return {"parameters": self.weights.parameters(), "buffers": self.weights.buffers()}

    def order(self, arrays: Arrays) -> dict[str, Any]:
        """What a party needs to train."""
        own = {BROADCAST + name: array for name, array in self.plan.strategy.broadcast(arrays).items()}
        return (
            {"parameters": arrays["parameters"], "buffers": arrays["buffers"]} | own | self.compression.instructions()
        )

    def weight(self, members: Collection[str]) -> float:
        return 1.0 if len(members) == len(self.plan.stage.sizes) else sum(map(self.plan.weight, members))

    def combined(self, vectors: Mapping[str, np.ndarray]) -> np.ndarray:
        """From single vectors by party, what `step` takes in place of their sum."""
        training = self.plan.config.training
        weight = self.plan.weight
        if training.aggregation == "mean":
            first, *rest = vectors.values()
            total = first.astype(np.float64)
            for vector in rest:
                total += vector
            return total
        own = np.stack([vector / weight(party) for party, vector in vectors.items() if weight(party)])
        return robust_mean(own, training).astype(np.float64) * self.weight(vectors)

    def step(self, arrays: Arrays, total: np.ndarray, members: Collection[str]) -> float | None:
        """Move the arrays in place. Returns the training loss, unless it is withheld."""
        protection = self.plan.config.protection
        weight = self.weight(members)
        tail = len(arrays["buffers"]) + 1
        mean = protection.mean(total, members, weight)
        if self.plan.strategy.step(arrays, mean[:-tail], weight) is not None:
            raise InputError('training.strategy: its step() must move state["parameters"], and return nothing')
        arrays |= {name: np.asarray(value) for name, value in arrays.items()}
        arrays["buffers"] += mean[-tail:-1]
        return None if protection.hides_loss else float(mean[-1])

    def keep_best(self, arrays: Arrays) -> None:
        arrays |= {f"kept {name}": arrays[name].copy() for name in ("parameters", "buffers")}


def robust_mean(vectors: np.ndarray, training: Training) -> np.ndarray:
    """A mean of the rows of `vectors` that a few wild ones cannot drag away (Yin et al., 2018). It sorts them in place.

    It works value by value, and ignores the parties' row counts, which a party could overstate. Each result lies
    between two honest values, so a running variance stays positive. The median is the mean that trims all it can.
    """
    most = (len(vectors) - 1) // 2
    # At least one goes at each end, also in a round that some parties missed.
    cut = most if training.aggregation == "median" else min(most, max(1, training.trimmed(len(vectors))))
    vectors.sort(axis=0)
    return vectors[cut : len(vectors) - cut].mean(axis=0)
