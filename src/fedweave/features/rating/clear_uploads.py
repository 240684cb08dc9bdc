"""Uploads as published: the rows of real and pseudo items in the clear, clipped and noised by each device."""

import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto.keys import derive_key
from fedweave.errors import InputError, ProtocolError, RangeError
from fedweave.features.rating.data import held_out_by_lot
from fedweave.features.rating.model import Batch, Gradients
from fedweave.features.rating.server import Distortion, Summed
from fedweave.features.rating.settings import LAPLACE_STEPS, most_real_rows, row_clip
from fedweave.features.rating.uploads import CHUNK, ROWS, Terms, Uploads, laplace, normal, waiting_times
from fedweave.names import COORDINATOR
from fedweave.privacy.noise import own_key

SECRET_VARIABLE = "FEDWEAVE_PSEUDO_SECRET"

_SHORTEST_SECRET = 32


@dataclass(frozen=True)
class Slots:
    """The rows that a batch's devices upload, the same in every round. The real ones come first."""

    items: Tensor
    """`[num_devices, num_rows]`."""
    places: Tensor
    """For each of the first rows, where its rating stands in the device's graph."""
    real: Tensor
    """Whether each of those first rows is real."""


def lasting_secret() -> bytes:
    """The same in all runs, whatever their seed: of two draws of pseudo items, the rows in both would be real."""
    text = os.environ.get(SECRET_VARIABLE)
    if not text:
        return own_key("pseudo items")
    if len(text) < _SHORTEST_SECRET:
        raise InputError(f"{SECRET_VARIABLE}: needs {_SHORTEST_SECRET} random characters; try `openssl rand -hex 32`")
    return derive_key(os.fsencode(text), "pseudo items")


class Rows(Uploads):
    """As published: a device uploads the rows of its items in the clear, among pseudo rows, clipped and noised."""

    def __init__(self, terms: Terms) -> None:
        super().__init__(terms)
        self.clip = row_clip(terms.job)
        self._most = most_real_rows(terms.job)
        self.noisy = bool(self.privacy.pseudo_items or self.privacy.laplace)
        self.size = min(terms.items, self.privacy.pseudo_items + (self._most or terms.items))
        """Rows in an upload: exactly, with pseudo items, and else at most."""
        self.step = (self.privacy.laplace or LAPLACE_STEPS) / LAPLACE_STEPS
        """The unit of what `protected` gives."""
        self.slots: list[Slots] = []
        self._senders = np.zeros(terms.items)
        self._counts = np.zeros(terms.items)
        self._persistence = 0.0

    @cached_property
    def _secret(self) -> bytes:
        return lasting_secret()

    def _times(self, purpose: str, user: int, items: np.ndarray) -> np.ndarray:
        users = self.terms.user_names
        names = self.terms.item_names
        key = derive_key(self._secret, purpose, int(user if users is None else users[user]))
        return waiting_times(key, items if names is None else names[items])

    def _real_slots(self, batch: Batch) -> Slots:
        """A device with more ratings than an upload has room for keeps to a secret choice of them."""
        items = batch.graphs.items
        present = batch.graphs.present
        places = torch.arange(min(items.shape[1], self._most or items.shape[1])).repeat(len(items), 1)
        for row, count in enumerate(present.sum(1).long().tolist()):
            if count > places.shape[1]:
                times = self._times("real", batch.users[row], items[row, :count].numpy())
                places[row] = torch.from_numpy(np.argsort(times)[: places.shape[1]])
        return Slots(items.gather(1, places), places, present.gather(1, places) > 0)

    def _held_out(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        user_names = self.terms.user_names
        item_names = self.terms.item_names
        if user_names is None or item_names is None:
            return np.zeros((2, len(items)), bool)
        return held_out_by_lot(self.terms.job, user_names[users], item_names[items])

    def _lots_in_use(self, batches: Sequence[Batch]) -> np.ndarray:
        """Whether no real row has a lot that tests, and whether none has one that validates."""
        in_use = np.ones(2, bool)
        for batch, slots in zip(batches, self.slots, strict=True):
            devices, places = np.nonzero(slots.real.numpy())
            in_use &= ~self._held_out(batch.users[devices], slots.items.numpy()[devices, places]).any(axis=1)
        return in_use

    def _padded(self, batch: Batch, slots: Slots, counts: np.ndarray, lots: np.ndarray) -> Slots:
        """Pseudo items are drawn by popularity, or the popular rows of an upload would be the real ones.

        Those that one of `lots` would hold out come last, since the job's seed would show them to be pseudo items.
        """
        items = np.empty((len(batch.users), self.size), np.int64)
        rarity = 1 / (counts + 0.5)
        for row, user in enumerate(batch.users.tolist()):
            real = slots.items[row].numpy()[slots.real[row].numpy()]
            times = self._times("pseudo", user, np.arange(len(counts))) * rarity
            times[self._held_out(np.array([user]), np.arange(len(counts)))[lots].any(axis=0)] += times.max()
            times[real] = np.inf
            items[row] = np.append(real, np.argpartition(times, self.size - len(real) - 1)[: self.size - len(real)])
        return replace(slots, items=torch.from_numpy(items))

    def count(self, batches: Sequence[Batch]) -> np.ndarray:
        """Two more numbers tell how far the pseudo rows of a usual device lean to one side."""
        self.slots = [self._real_slots(batch) for batch in batches]
        degrees = np.concatenate([[], *(slots.real.sum(1).numpy() for slots in self.slots)])
        return np.append(self._by_item([(one.items, one.real) for one in self.slots]), [len(degrees), sum(degrees**-2)])

    def counted(self, total: np.ndarray) -> np.ndarray:
        self._counts = total[:-2]
        self._persistence = total[-1] / total[-2]
        return self._counts

    def prepare(self, batches: Sequence[Batch], counts: np.ndarray) -> None:
        if self.privacy.pseudo_items:
            lots = self._lots_in_use(batches)
            self.slots = [self._padded(*pair, counts, lots) for pair in zip(batches, self.slots, strict=True)]
        self._senders = self._by_item([(slots.items, self.sent(slots)) for slots in self.slots])

    def sent(self, slots: Slots) -> Tensor:
        """Which of the slots are uploaded."""
        return torch.ones_like(slots.items, dtype=torch.bool) if self.privacy.pseudo_items else slots.real

    def _with_decoys(self, rows: Tensor, real: Tensor) -> Tensor:
        """Gaussian rows with the mean and the whole covariance of the device's real ones.

        The same real rows get the same decoys. Otherwise a round that is repeated would show which are which.
        """
        devices, width, first = rows.shape
        count = real.sum(2, keepdim=True)
        mean = (rows * real).sum(2, keepdim=True) / count
        centred = ((rows - mean) * real).double()
        covariance = centred @ centred.mT / count
        covariance.diagonal(dim1=1, dim2=2).mul_(1 + 1e-9).add_(1e-30)
        key = derive_key(self._secret, "decoys", hashlib.sha256(covariance.numpy().tobytes()).hexdigest())
        draws = torch.from_numpy(normal(key, devices * width * self.size)).view(devices, width, self.size)
        padded = torch.baddbmm(mean, torch.linalg.cholesky_ex(covariance)[0].to(rows), draws.to(rows))
        padded[..., :first] = torch.where(real, rows, padded[..., :first])
        return padded

    def _noised(self, values: Tensor) -> Tensor:
        """Takes and gives values in steps."""
        if self.clip and not self.privacy.laplace:
            return values.clamp_(-self.clip, self.clip)
        if self.clip:
            bound = math.floor(self.clip / self.step + 1e-9)
            values.clamp_(-bound, bound).round_().add_(torch.from_numpy(laplace(values.numel())).view_as(values))
        return values

    def protected(self, slots: Slots, rows: Tensor, devices: slice = slice(None)) -> Tensor:
        """What these devices of a batch upload for their slots, `[num_devices, width, num_rows]`, in steps."""
        places = slots.places[devices]
        real = slots.real[devices, None]
        rows = (rows[devices].gather(1, places[..., None].expand(-1, -1, rows.shape[2])) / self.step).mT
        if self.privacy.pseudo_items:
            return self._noised(self._with_decoys(rows, real))
        return self._noised(rows.contiguous()) * real

    def add(self, number: int, batch: Batch, gradients: Gradients) -> None:
        if not (gradients.rows.isfinite().all() and gradients.weights.isfinite().all()):
            raise RangeError("a gradient is not a finite number")
        slots = self.slots[number]
        width = self.terms.network.width
        size = max(1, CHUNK // (slots.items.shape[1] * width))
        total = gradients.rows.new_zeros(width, self.terms.items)
        for devices in (slice(start, start + size) for start in range(0, len(batch.users), size)):
            uploads = self.protected(slots, gradients.rows, devices).transpose(0, 1).flatten(1)
            total.scatter_add_(1, slots.items[devices].reshape(1, -1).expand(width, -1), uploads)
        self._rows += total.T
        self._weights += self._noised(gradients.weights / self.step).sum(0, dtype=torch.float64)

    def send(self, link: Link) -> None:
        if link.name in self.terms.trainers:
            rows, weights = self._taken()
            items = np.flatnonzero(self._senders)
            values = {"rows": rows[items] * self.step, "weights": weights * self.step}
            payload: dict[str, Any] = {key: one.astype(self.terms.job.training.dtype) for key, one in values.items()}
            payload |= {"items": items.astype(np.int32), "senders": self._senders[items].astype(np.int32)}
            onward = [
                (self.terms.sum_of(ROWS).kind_for(name), name) for name in self.terms.holders if name != link.name
            ]
            link.send(COORDINATOR, Kind.UPDATE, ROWS, payload, onward=onward)

    def collect(self, link: Link, noise: float) -> Summed:
        rows, weights = self._taken()
        senders = np.zeros(self.terms.items)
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
        slope = 1.0
        waste = 0.0
        if self.clip:
            slope, waste = _clipping(self.clip * math.sqrt(noise))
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
