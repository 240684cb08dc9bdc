"""Plays a party's part in a prediction by itself, again and again, for a model that needs no other role."""

import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.link import Link
from fedweave.core.play import Predictor
from fedweave.data.party import PartyData
from fedweave.errors import ProtocolError
from fedweave.training.config import TrainingConfig
from fedweave.training.device import cpu_threads, random_state_kept
from fedweave.training.fit import Prediction

if TYPE_CHECKING:
    from torch import Tensor, nn

_ONE_AT_A_TIME = threading.Lock()
"""Torch's random state and its count of threads belong to the whole process."""


class _Unplugged:
    def send(self, to: str, frame: bytes) -> None:
        pass

    def receive(self, senders: Collection[str], deadline: float | None) -> tuple[str, bytes] | None:
        raise ProtocolError(f"a model that scores offline waited for {', '.join(senders)}")

    def now(self) -> float:
        return time.monotonic()


@dataclass(frozen=True)
class _KeepingNetworks(TrainingConfig):
    """Builds a network once for the same stored weights."""

    stored: frozenset[int] = frozenset()
    """The identities of the model's arrays, which outlive this."""
    built: dict[Any, tuple["nn.Module", "Tensor"]] = field(default_factory=dict)

    def network(self, width: int, seed: int, weights: Mapping[str, np.ndarray] | None = None) -> "nn.Module":
        import torch

        arrays = tuple(map(id, (weights or {}).values()))
        if not arrays or not self.stored.issuperset(arrays):
            return super().network(width, seed, weights)
        key = width, seed, arrays
        if key not in self.built:
            self.built[key] = super().network(width, seed, weights), torch.get_rng_state()
        network, random_state = self.built[key]
        torch.set_rng_state(random_state)  # A network that draws as it scores then draws the same each time.
        return network


class Offline:
    def __init__(self, predictor: Predictor) -> None:
        stored = frozenset(map(id, predictor.model.all_weights.values()))
        self._predictor = replace(predictor, config=_KeepingNetworks(**vars(predictor.config), stored=stored))

    def predict(self, data: PartyData) -> Prediction:
        """Leaves torch's random state as it found it."""
        link = Link(Gate(data.name, [Kind.SEALED]), [data.name], _Unplugged())
        threads = self._predictor.config.training.threads
        with _ONE_AT_A_TIME, cpu_threads(threads), random_state_kept():
            return self._predictor.predict(link, data)
