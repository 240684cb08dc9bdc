"""Shorter uploads. A party keeps what it could not send, and adds it to its next update (error feedback).

Buffers and the loss are never compressed. They travel beside the update, as its tail.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedweave.comm.quorum import only
from fedweave.comm.sums import SecureSum
from fedweave.crypto.rings import PackedRing
from fedweave.errors import InputError, ProtocolError, RangeError
from fedweave.training.plan import UPDATES, Plan
from fedweave.training.weights import Weights

TAILS = "buffers, loss and sizes of updates"

Order = Mapping[str, Any]


class Uncompressed:
    """Each role has its own. A vector is a party's weighted update followed by its tail.

    Args:
        layers: the size of each shared parameter.
        tail: the number of buffer values, and one for the loss.
    """

    party_keeps: Sequence[str] = ()
    """The attributes that change from round to round at a party."""
    coordinator_keeps: Sequence[str] = ()

    def __init__(self, plan: Plan, layers: Sequence[int], tail: int) -> None:
        self.plan = plan
        self.tail = tail
        self.layers = np.array(layers)
        self.size = sum(layers)
        self._unsent: np.ndarray | float = 0.0

    def instructions(self) -> dict[str, np.ndarray]:
        """Coordinator: what the parties must agree on for this round."""
        return {}

    def sums(self, cohort: Sequence[str] | None) -> list[SecureSum]:
        return [only(self.plan.updates, cohort)]

    def terms(self, party: str, vector: np.ndarray, order: Order) -> list[np.ndarray]:
        """Party: its term of each of the `sums`."""
        return [vector]

    def total(self, totals: Mapping[str, np.ndarray], weight: float) -> np.ndarray:
        """Coordinator: the sum of the vectors of parties that have this weight in all."""
        return totals[UPDATES]

    def pack(self, update: np.ndarray) -> dict[str, Any]:
        """Party: the payload of an update that is sent singly."""
        return {"update": update}

    def unpack(self, payload: Mapping[str, Any]) -> np.ndarray:
        return payload["update"]

    def _with_unsent(self, update: np.ndarray) -> np.ndarray:
        if len(update) != self.size:
            raise InputError("training.compression: the strategy's update is not one value a parameter; remove the key")
        if not np.isfinite(update).all():
            raise RangeError("a value to be summed is not a finite number")
        return update + self._unsent

    def _by_layer(self, values: np.ndarray) -> np.ndarray:
        return np.array([part.sum() for part in np.split(values, np.cumsum(self.layers)[:-1])])


class TopK(Uncompressed):
    """Stich et al., 2018: the largest values, in half precision, with their positions."""

    party_keeps = ("_unsent",)

    def pack(self, update: np.ndarray) -> dict[str, Any]:
        wanted = self._with_unsent(update)
        count = math.ceil((self.plan.config.training.upload_share or 0.02) * self.size)
        positions = np.sort(np.argpartition(np.abs(wanted), -count)[-count:]).astype(np.int32)
        scale = np.abs(wanted[positions]).max(keepdims=True).astype(np.float64)
        halves = (wanted[positions] / (scale[0] or 1.0)).astype("<f2")
        wanted[positions] -= halves * scale
        self._unsent = wanted
        return {"positions": positions, "halves": halves.view(np.uint8), "scale": scale}

    def unpack(self, payload: Mapping[str, Any]) -> np.ndarray:
        update = np.zeros(self.size)
        update[payload["positions"]] = payload["halves"].view("<f2") * payload["scale"]
        return update


class _Steered(Uncompressed):
    """The parties also sum one figure for each layer, from which the coordinator steers the next round."""

    party_keeps = ("_unsent",)

    def sums(self, cohort: Sequence[str] | None) -> list[SecureSum]:
        (updates,) = super().sums(cohort)
        return [updates, replace(updates, tag=TAILS)]

    def _split(self, totals: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        if len(totals[TAILS]) != self.tail + len(self.layers):
            raise ProtocolError(f"the parties sent {TAILS} of the wrong size")
        return np.split(totals[TAILS], [self.tail])


class Quantised(_Steered):
    """Each value is one of a few multiples of a step that all parties share, so that masked sums still work.

    A party gets levels in proportion to its weight, and the ring has room for all of them at once. So
    no sum can wrap around.
    """

    coordinator_keeps = ("_typical",)
    _RANGE = 2.0
    """Times the typical size of a value. For a normal distribution that is 2.5 standard deviations."""

    def __init__(self, plan: Plan, layers: Sequence[int], tail: int) -> None:
        super().__init__(plan, layers, tail)
        self._usual_levels = 2 ** ((plan.config.training.bits or 3) - 1) - 1
        self._typical = np.full(len(layers), plan.config.training.learning_rate)
        self._cohort: Sequence[str] | None = None

    def _levels(self, cohort: Sequence[str] | None) -> tuple[dict[str, int], float]:
        """By party, its levels on each side of zero; and the weight that one level stands for."""
        weights = {party: self.plan.weight(party) for party in cohort or self.plan.stage.sizes}
        unit = sum(weights.values()) / sum(map(bool, weights.values())) / self._usual_levels
        return {party: max(1, round(weight / unit)) for party, weight in weights.items()}, unit

    def _steps(self, typical: np.ndarray, cohort: Sequence[str] | None) -> np.ndarray:
        return np.repeat(self._RANGE * typical * self._levels(cohort)[1], self.layers)

    def instructions(self) -> dict[str, np.ndarray]:
        return {"typical": self._typical}

    def sums(self, cohort: Sequence[str] | None) -> list[SecureSum]:
        self._cohort = cohort
        updates, tails = super().sums(cohort)
        return [replace(updates, ring=PackedRing(sum(self._levels(cohort)[0].values()))), tails]

    def terms(self, party: str, vector: np.ndarray, order: Order) -> list[np.ndarray]:
        wanted = self._with_unsent(vector[: -self.tail])
        cohort = order.get("cohort")
        steps = self._steps(order["typical"], cohort)
        levels = self._levels(cohort)[0][party]
        digits = np.clip(np.rint(wanted / steps), -levels, levels)
        # Without a bound, what is cut off in rounds with too small a step would come back as one overshoot.
        self._unsent = np.clip(wanted - digits * steps, -levels * steps, levels * steps)
        # Weighted by size, so that the many zeros of a sparse update do not shrink the step.
        typical = self._by_layer(wanted**2) / np.maximum(self._by_layer(np.abs(wanted)), 1e-300)
        return [digits, np.concatenate([vector[-self.tail :], typical])]

    def total(self, totals: Mapping[str, np.ndarray], weight: float) -> np.ndarray:
        update = totals[UPDATES][: self.size] * self._steps(self._typical, self._cohort)
        tail, typical = self._split(totals)
        self._typical = np.where(typical > 0, typical / weight, self._typical)
        return np.concatenate([update, tail])


class Layers(_Steered):
    """After FedVision (Liu et al., 2020): only the layers that changed most.

    Unlike there, a layer's change is the norm of its update for each value, which cannot cancel, and the
    coordinator picks one set for all parties from the last round's sum of those, so that masks still work.
    """

    coordinator_keeps = ("_chosen", "_credit")
    _CARRIED = 0.75
    """Of what was not sent. Each round's update starts from the same unsent layer, so their plain sum overshoots."""

    def __init__(self, plan: Plan, layers: Sequence[int], tail: int) -> None:
        super().__init__(plan, layers, tail)
        self._allowance = (plan.config.training.upload_share or 0.5) * self.size
        self._chosen = np.ones(len(layers), bool)
        self._credit = 0.0

    def instructions(self) -> dict[str, np.ndarray]:
        return {"layers": self._chosen}

    def terms(self, party: str, vector: np.ndarray, order: Order) -> list[np.ndarray]:
        wanted = self._with_unsent(vector[: -self.tail])
        sent = np.repeat(order["layers"], self.layers)
        self._unsent = np.where(sent, 0.0, wanted * self._CARRIED)
        change = np.sqrt(self._by_layer(wanted**2) / np.maximum(self.layers, 1))
        return [wanted[sent], np.concatenate([vector[-self.tail :], change])]

    def total(self, totals: Mapping[str, np.ndarray], weight: float) -> np.ndarray:
        update = np.zeros(self.size)
        tail, change = self._split(totals)
        update[np.repeat(self._chosen, self.layers)] = totals[UPDATES]
        self._choose(change)
        return np.concatenate([update, tail])

    def _choose(self, change: np.ndarray) -> None:
        """A layer larger than the allowance overdraws it, and later rounds pay that back."""
        self._credit += self._allowance - self.layers[self._chosen].sum()
        self._chosen = self.layers <= max(self.layers.min(), self._allowance / 10 / len(self.layers))
        left = self._credit + self._allowance - self.layers[self._chosen].sum()
        for layer in np.argsort(-change, kind="stable"):
            if left > 0 and not self._chosen[layer]:
                self._chosen[layer] = True
                left -= self.layers[layer]


COMPRESSIONS: dict[str, type[Uncompressed]] = {
    "none": Uncompressed,
    "quantise": Quantised,
    "top-k": TopK,
    "layers": Layers,
}


def compression_for(plan: Plan, weights: Weights) -> Uncompressed:
    layers = [parameter.numel() for parameter in weights.trainable]
    return COMPRESSIONS[plan.config.training.compression](plan, layers, len(weights.buffers()) + 1)
