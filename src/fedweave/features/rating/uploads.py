"""What a device's gradient goes through on its way to the server, in each of the three modes.

A party that plays several devices protects each one's gradient by itself, and sends their sum.

Laplace noise comes from AES keyed by the operating system, and the draws behind pseudo items from a secret key.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.special import ndtri
from torch import Tensor

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.crypto.masks import keystream
from fedweave.crypto.rings import RING64
from fedweave.features.rating.model import Batch, FedGNN, Gradients
from fedweave.features.rating.server import Distortion, Summed
from fedweave.features.rating.settings import LAPLACE_STEPS
from fedweave.privacy.accounting import noise_for
from fedweave.privacy.noise import Gaussian, clipped, random_words
from fedweave.settings.base import Settings

ROUNDING = 1e-3
"""The most that single precision adds to the epsilon of one number under `laplace`."""
_TAIL = 8 * LAPLACE_STEPS

COUNTS = "ratings of each item"
DENSE = "model updates"
ROWS = "item rows and weight gradients"
CHUNK = 2**17
"""Numbers that get their noise together, which suits the cache."""


def _draws(count: int, dtype: type[np.generic]) -> np.ndarray:
    return random_words(-(-count * np.dtype(dtype).itemsize // 8)).view(dtype)[:count]


def laplace(count: int) -> np.ndarray:
    """Whole numbers and a half, with probabilities in proportion to exp(-|x| / LAPLACE_STEPS).

    Added to whole numbers they stay exact, so no low-order bit tells the input (Mironov, 2012).
    """
    signed = _draws(count, np.int32).astype(np.float32)
    signed += np.float32(0.5)
    sizes = np.abs(signed)
    sizes *= np.float32(2.0**-31)
    np.log(sizes, out=sizes)
    sizes *= np.float32(-LAPLACE_STEPS)
    np.floor(sizes, out=sizes)
    sizes += np.float32(0.5)
    far = np.flatnonzero(sizes > _TAIL)
    if len(far):  # The tail has no memory, and a fresh draw has all its bits.
        sizes[far] = _TAIL + np.abs(laplace(len(far)))
    return np.copysign(sizes, signed, out=sizes)


@cache
def _quantiles() -> np.ndarray:
    return ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)


def normal(key: bytes, count: int) -> np.ndarray:
    """Standard normal to 16 bits, from a secret key: for decoys, not for a guarantee."""
    words = np.empty(-(-count // 4), np.uint64)
    keystream(key, words)
    return _quantiles().take(words.view(np.uint16)[:count], mode="wrap")


def waiting_times(key: bytes, names: np.ndarray) -> np.ndarray:
    """For each 64-bit name, an exponential draw that follows from it and a secret key.

    The least k of these over weights are a weighted sample, which changes little if the names or the weights do.
    """
    blocks = np.repeat(names.astype("<u8"), 2).tobytes()
    words = np.frombuffer(Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(blocks), "<u4")
    return -np.log((words[::4] + 0.5) * 2.0**-32)


def permutation(count: int) -> np.ndarray:
    return np.argsort(random_words(count))


@dataclass(frozen=True)
class Terms:
    """What all roles know before the first round."""

    job: Settings
    network: FedGNN
    items: int
    holders: Sequence[str]
    trainers: Sequence[str]
    ratings: int
    user_names: np.ndarray | None = None
    item_names: np.ndarray | None = None
    """A holder's digests of its users and of the catalogue. Without them, positions stand in."""

    def sum_of(self, tag: str) -> SecureSum:
        return SecureSum(tag, self.trainers, senders=self.holders)


class Uploads(ABC):
    """Each role has its own. A party calls `count` and `prepare`, and in each round `add` and then `send`."""

    noisy = False

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.privacy = terms.job.privacy
        self._rows = torch.zeros(terms.items, terms.network.width, dtype=torch.float64)
        self._weights = torch.zeros(terms.network.size, dtype=torch.float64)

    @property
    def spends(self) -> bool:
        """Whether each upload adds to an epsilon."""
        return bool(self.privacy.epsilon or self.privacy.laplace)

    def count(self, batches: Sequence[Batch]) -> np.ndarray:
        """Party: its term of the ratings of each item."""
        return self._by_item([(batch.graphs.items, batch.graphs.present) for batch in batches])

    def counted(self, total: np.ndarray) -> np.ndarray:
        """Coordinator: the ratings of each item, from the sum of those terms."""
        return total

    def withheld(self, counts: np.ndarray) -> np.ndarray:
        """A mask of the items whose gradients no device sends."""
        return np.zeros(len(counts), bool)

    def prepare(self, batches: Sequence[Batch], counts: np.ndarray) -> None:  # noqa: B027
        """Party, once the counts are known."""

    def add(self, number: int, batch: Batch, gradients: Gradients) -> None:
        """Party: take the gradients of the batch at this position."""
        self._rows.index_add_(0, batch.graphs.items.ravel(), gradients.rows.flatten(0, 1).double())
        self._weights += gradients.weights.sum(0, dtype=torch.float64)

    @abstractmethod
    def send(self, link: Link) -> None: ...

    @abstractmethod
    def collect(self, link: Link, noise: float) -> Summed:
        """Coordinator. `noise` is the variance of a rating's error."""

    def _by_item(self, parts: Sequence[tuple[Tensor, Tensor]]) -> np.ndarray:
        total = torch.zeros(self.terms.items, dtype=torch.float64)
        for items, amounts in parts:
            total.index_add_(0, items.ravel(), amounts.ravel().double())
        return total.numpy()

    def _taken(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self._rows
        weights = self._weights
        self._rows = torch.zeros_like(rows)
        self._weights = torch.zeros_like(weights)
        return rows.numpy(), weights.numpy()


class Dense(Uploads):
    """The whole table under masks, so that no list of items leaves.

    The rows of items with fewer than `privacy.min_count` ratings stay zero. Such a row would be nearly one user's
    gradient, and those of one user are so alike that they would give that user's list of rare items.
    """

    def withheld(self, counts: np.ndarray) -> np.ndarray:
        return (counts < self.privacy.min_count) & (not self.noisy)

    def prepare(self, batches: Sequence[Batch], counts: np.ndarray) -> None:
        self._withheld = self.withheld(counts)

    def _released(self, values: np.ndarray) -> np.ndarray:
        return values

    def send(self, link: Link) -> None:
        rows, weights = self._taken()
        rows[self._withheld] = 0
        values = np.append(rows, weights)
        self.terms.sum_of(DENSE).contribute(
            link, self._released(values) if link.name in self.terms.trainers else values
        )

    def collect(self, link: Link, noise: float) -> Summed:
        rows, weights = np.split(self.terms.sum_of(DENSE).collect(link), [self._rows.numel()])
        return Summed(rows.reshape(self._rows.shape), weights)


class PrivateDense(Dense):
    """Differential privacy for a user: each one's whole gradient is clipped, and the sum gets Gaussian noise.

    A user with K ratings weighs each by 1 / √K, in the counts too. So the counts have sensitivity 1, and clipping
    treats all users alike.
    """

    noisy = True
    _WEIGHTS_SHARE = 0.1
    """Keeps the few weights from taking the norm that the item rows need."""

    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        assert self.privacy.epsilon is not None
        self.releases = terms.job.training.rounds + 1
        self.multiplier = noise_for(self.privacy.epsilon, self.privacy.delta, steps=self.releases)
        self.shared_by = max(1, len(terms.trainers) - 1)
        """A party knows its own share of the noise, so that of the others must be enough."""
        self._variance = self.multiplier**2 * len(terms.trainers) / self.shared_by
        self._weight_of_a_rating = 1.0
        self._spare = 1.0

    def _noised(self, values: np.ndarray, bound: float) -> np.ndarray:
        return Gaussian(bound, self.multiplier * self._spare, len(values), self.shared_by, 2.0**-RING64.fraction_bits)(
            values
        )

    def _released(self, values: np.ndarray) -> np.ndarray:
        return self._noised(values, self.privacy.clip)

    @staticmethod
    def _shares(batch: Batch) -> Tensor:
        return batch.graphs.present.double() / batch.graphs.present.sum(1, keepdim=True).double().sqrt()

    def count(self, batches: Sequence[Batch]) -> np.ndarray:
        counts = self._by_item([(batch.graphs.items, self._shares(batch)) for batch in batches])
        if self.terms.job.simulates_devices:  # One draw stands for the shares of all devices, of which one is spare.
            users = sum(len(batch.users) for batch in batches)
            self._spare = math.sqrt(users / max(1, users - 1))
        return self._noised(counts, 1.0) if batches else counts

    def counted(self, total: np.ndarray) -> np.ndarray:
        mean = max(total.mean(), math.sqrt(self._variance / len(total)))
        kept = max(0.0, 1 - self._variance / max(total.var(), 1e-12))
        self._weight_of_a_rating = mean * len(total) / self.terms.ratings
        return np.maximum(mean + kept * (total - mean), mean / 10) / self._weight_of_a_rating

    def add(self, number: int, batch: Batch, gradients: Gradients) -> None:
        rows = gradients.rows * self._shares(batch)[..., None]
        weights = gradients.weights * self._WEIGHTS_SHARE
        weights[:, :2] = 0
        whole = torch.from_numpy(clipped(torch.cat([rows.flatten(1), weights], dim=1).numpy(), self.privacy.clip))
        parts = whole.split([rows[0].numel(), weights.shape[1]], dim=1)
        super().add(number, batch, replace(gradients, rows=parts[0].reshape(rows.shape), weights=parts[1]))

    def collect(self, link: Link, noise: float) -> Summed:
        summed = super().collect(link, noise)
        clip = self.privacy.clip
        slope = self._weight_of_a_rating * min(1.0, clip * math.sqrt(noise))
        return replace(summed, distortion=Distortion(slope, self._variance * clip**2))
