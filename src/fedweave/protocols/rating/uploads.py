"""What a device's gradient goes through on its way to the server, in each of the three modes.

A party that plays several devices protects each one's gradient by itself, and sends their sum.
"""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.crypto.keys import derive_key
from fedweave.crypto.rings import RING64
from fedweave.errors import InputError, ProtocolError, RangeError
from fedweave.job import COORDINATOR, Job
from fedweave.job.topics.rating import LAPLACE_STEPS, most_real_rows, row_clip
from fedweave.nn.fedgnn import FedGNN, Gradients
from fedweave.privacy import bulk
from fedweave.privacy.accounting import noise_for
from fedweave.privacy.noise import Gaussian, clipped
from fedweave.protocols.rating.devices import Batch
from fedweave.protocols.rating.server import Distortion, Summed

COUNTS, DENSE, ROWS = "ratings of each item", "model updates", "item rows and weight gradients"
SECRET_VARIABLE = "FEDWEAVE_PSEUDO_SECRET"
_SHORTEST_SECRET = 32
_CHUNK = 2**17
"""Numbers that get their noise together, which suits the cache."""


@dataclass(frozen=True)
class Terms:
    """What all roles know before the first round."""

    job: Job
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
        self.terms, self.privacy = terms, terms.job.privacy
        self._rows = torch.zeros(terms.items, terms.network.width, dtype=torch.float64)
        self._weights = torch.zeros(terms.network.size, dtype=torch.float64)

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
        rows, weights = self._rows, self._weights
        self._rows, self._weights = torch.zeros_like(rows), torch.zeros_like(weights)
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
        self._weight_of_a_rating = self._spare = 1.0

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
        rows, weights = gradients.rows * self._shares(batch)[..., None], gradients.weights * self._WEIGHTS_SHARE
        weights[:, :2] = 0
        whole = torch.from_numpy(clipped(torch.cat([rows.flatten(1), weights], dim=1).numpy(), self.privacy.clip))
        parts = whole.split([rows[0].numel(), weights.shape[1]], dim=1)
        super().add(number, batch, replace(gradients, rows=parts[0].reshape(rows.shape), weights=parts[1]))

    def collect(self, link: Link, noise: float) -> Summed:
        summed, clip = super().collect(link, noise), self.privacy.clip
        slope = self._weight_of_a_rating * min(1.0, clip * math.sqrt(noise))
        return replace(summed, distortion=Distortion(slope, self._variance * clip**2))


@dataclass(frozen=True)
class Slots:
    """The rows that a batch's devices upload, the same in every round. The real ones come first."""

    items: Tensor
    """`[num_devices, num_rows]`."""
    places: Tensor
    """For each of the first rows, where its rating stands in the device's graph."""
    real: Tensor
    """Whether each of those first rows is real."""


def lasting_secret() -> bytes | None:
    """The one that this machine's owner keeps for all runs, so that a user's pseudo items stay the same for good."""
    if not (text := os.environ.get(SECRET_VARIABLE)):
        return None
    if len(text) < _SHORTEST_SECRET:
        raise InputError(f"{SECRET_VARIABLE}: needs {_SHORTEST_SECRET} random characters; try `openssl rand -hex 32`")
    return derive_key(os.fsencode(text), "pseudo items")


class Rows(Uploads):
    """As published: a device uploads the rows of its items in the clear, among pseudo rows, clipped and noised.

    Args:
        secret: from which each device's pseudo items follow.
    """

    def __init__(self, terms: Terms, secret: bytes | None = None) -> None:
        super().__init__(terms)
        self.secret, self.clip, self._most = (
            secret or lasting_secret() or os.urandom(32),
            row_clip(terms.job),
            most_real_rows(terms.job),
        )
        self.noisy = bool(self.privacy.pseudo_items or self.privacy.laplace)
        self.size = min(terms.items, self.privacy.pseudo_items + (self._most or terms.items))
        """Rows in an upload: exactly, with pseudo items, and else at most."""
        self.step = (self.privacy.laplace or LAPLACE_STEPS) / LAPLACE_STEPS
        """The unit of what `protected` gives."""
        self.slots: list[Slots] = []
        self._senders, self._counts, self._persistence = np.zeros(terms.items), np.zeros(terms.items), 0.0

    def _times(self, purpose: str, user: int, items: np.ndarray) -> np.ndarray:
        users, names = self.terms.user_names, self.terms.item_names
        key = derive_key(self.secret, purpose, int(user if users is None else users[user]))
        return bulk.waiting_times(key, items if names is None else names[items])

    def _real_slots(self, batch: Batch) -> Slots:
        """A device with more ratings than an upload has room for keeps to a secret choice of them."""
        items, present = batch.graphs.items, batch.graphs.present
        places = torch.arange(min(items.shape[1], self._most or items.shape[1])).repeat(len(items), 1)
        for row, count in enumerate(present.sum(1).long().tolist()):
            if count > places.shape[1]:
                times = self._times("real", batch.users[row], items[row, :count].numpy())
                places[row] = torch.from_numpy(np.argsort(times)[: places.shape[1]])
        return Slots(items.gather(1, places), places, present.gather(1, places) > 0)

    def _padded(self, batch: Batch, slots: Slots, counts: np.ndarray) -> Slots:
        """Pseudo items are drawn by popularity, or the popular rows of an upload would be the real ones."""
        items, rarity = np.empty((len(batch.users), self.size), np.int64), 1 / (counts + 0.5)
        for row, user in enumerate(batch.users.tolist()):
            real = slots.items[row].numpy()[slots.real[row].numpy()]
            times = self._times("pseudo", user, np.arange(len(counts))) * rarity
            times[real] = np.inf
            items[row] = np.append(real, np.argpartition(times, self.size - len(real) - 1)[: self.size - len(real)])
        return replace(slots, items=torch.from_numpy(items))

    def count(self, batches: Sequence[Batch]) -> np.ndarray:
        """Two more numbers tell how far the pseudo rows of a usual device lean to one side."""
        self.slots = [self._real_slots(batch) for batch in batches]
        degrees = np.concatenate([[], *(slots.real.sum(1).numpy() for slots in self.slots)])
        return np.append(self._by_item([(one.items, one.real) for one in self.slots]), [len(degrees), sum(degrees**-2)])

    def counted(self, total: np.ndarray) -> np.ndarray:
        self._counts, self._persistence = total[:-2], total[-1] / total[-2]
        return self._counts

    def prepare(self, batches: Sequence[Batch], counts: np.ndarray) -> None:
        if self.privacy.pseudo_items:
            self.slots = [self._padded(*pair, counts) for pair in zip(batches, self.slots, strict=True)]
        self._senders = self._by_item([(slots.items, self.sent(slots)) for slots in self.slots])

    def sent(self, slots: Slots) -> Tensor:
        """Which of the slots are uploaded."""
        return torch.ones_like(slots.items, dtype=torch.bool) if self.privacy.pseudo_items else slots.real

    def _with_decoys(self, rows: Tensor, real: Tensor) -> Tensor:
        """Gaussian rows with the mean and the whole covariance of the device's real ones."""
        (devices, width, first), count = rows.shape, real.sum(2, keepdim=True)
        mean = (rows * real).sum(2, keepdim=True) / count
        centred = ((rows - mean) * real).double()
        covariance = centred @ centred.mT / count
        covariance.diagonal(dim1=1, dim2=2).mul_(1 + 1e-9).add_(1e-30)
        draws = torch.from_numpy(bulk.normal(devices * width * self.size)).view(devices, width, self.size)
        padded = torch.baddbmm(mean, torch.linalg.cholesky_ex(covariance)[0].to(rows), draws.to(rows))
        padded[..., :first] = torch.where(real, rows, padded[..., :first])
        return padded

    def _noised(self, values: Tensor) -> Tensor:
        """Takes and gives values in steps."""
        if self.clip and not self.privacy.laplace:
            return values.clamp_(-self.clip, self.clip)
        if self.clip:
            bound = math.floor(self.clip / self.step + 1e-9)
            values.clamp_(-bound, bound).round_().add_(torch.from_numpy(bulk.laplace(values.numel())).view_as(values))
        return values

    def protected(self, slots: Slots, rows: Tensor, devices: slice = slice(None)) -> Tensor:
        """What these devices of a batch upload for their slots, `[num_devices, width, num_rows]`, in steps."""
        places, real = slots.places[devices], slots.real[devices, None]
        rows = (rows[devices].gather(1, places[..., None].expand(-1, -1, rows.shape[2])) / self.step).mT
        if self.privacy.pseudo_items:
            return self._noised(self._with_decoys(rows, real))
        return self._noised(rows.contiguous()) * real

    def add(self, number: int, batch: Batch, gradients: Gradients) -> None:
        if not (gradients.rows.isfinite().all() and gradients.weights.isfinite().all()):
            raise RangeError("a gradient is not a finite number")
        slots, width = self.slots[number], self.terms.network.width
        size, total = (
            max(1, _CHUNK // (slots.items.shape[1] * width)),
            gradients.rows.new_zeros(width, self.terms.items),
        )
        for devices in (slice(start, start + size) for start in range(0, len(batch.users), size)):
            uploads = self.protected(slots, gradients.rows, devices).transpose(0, 1).flatten(1)
            total.scatter_add_(1, slots.items[devices].reshape(1, -1).expand(width, -1), uploads)
        self._rows += total.T
        self._weights += self._noised(gradients.weights / self.step).sum(0, dtype=torch.float64)

    def send(self, link: Link) -> None:
        if link.name in self.terms.trainers:
            (rows, weights), items = self._taken(), np.flatnonzero(self._senders)
            values = {"rows": rows[items] * self.step, "weights": weights * self.step}
            payload: dict[str, Any] = {key: one.astype(self.terms.job.training.dtype) for key, one in values.items()}
            payload |= {"items": items.astype(np.int32), "senders": self._senders[items].astype(np.int32)}
            onward = [
                (self.terms.sum_of(ROWS).kind_for(name), name) for name in self.terms.holders if name != link.name
            ]
            link.send(COORDINATOR, Kind.UPDATE, ROWS, payload, onward=onward)

    def collect(self, link: Link, noise: float) -> Summed:
        (rows, weights), senders = self._taken(), np.zeros(self.terms.items)
        for party in self.terms.trainers:
            upload = link.recv(party, ROWS)
            try:
                rows[upload["items"]] += upload["rows"]
                senders[upload["items"]] += upload["senders"]
                weights += upload["weights"]
            except (KeyError, IndexError, ValueError):
                raise ProtocolError(f"{party} sent {ROWS} that do not fit the model") from None
        if not (self.noisy or self.clip):
            return Summed(rows, weights)
        # Pseudo rows repeat their device's mean, and being many they would push all items along with it.
        rows -= np.outer(senders - self._counts, rows.sum(axis=0) / senders.sum())
        decoys = (senders - self._counts) * min(1 / noise, (self.clip or math.inf) ** 2)
        fresh = 2 * (self.privacy.laplace or 0.0) ** 2 * senders + decoys * (1 - self._persistence)
        slope, waste = _clipping(self.clip * math.sqrt(noise)) if self.clip else (1.0, 0.0)
        lasting = decoys * self._persistence + self._counts * waste / noise
        return Summed(
            rows,
            weights,
            Distortion(slope, fresh, lasting, skewed=bool(self.clip), padded=bool(self.privacy.pseudo_items)),
        )


def _clipping(bound: float) -> tuple[float, float]:
    """A clipped standard normal is a multiple of the whole one, plus a rest: the factor, and the rest's variance."""
    slope = math.erf(bound / math.sqrt(2))
    square = slope - bound * math.sqrt(2 / math.pi) * math.exp(-(bound**2) / 2) + bound**2 * (1 - slope)
    return slope, square - slope**2


def uploads_for(terms: Terms) -> Uploads:
    if not terms.job.privacy.secure_aggregation:
        return Rows(terms)
    return PrivateDense(terms) if terms.job.privacy.epsilon else Dense(terms)
