"""What a party does to its embeddings before they leave, and what that has cost."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from fedweave.errors import FedweaveError, RefusalError
from fedweave.privacy.accounting import Spend, epsilon_of
from fedweave.privacy.noise import SIGMA_BITS, Gaussian, clipped, discrete_gaussian
from fedweave.settings.base import Settings
from fedweave.store.account import Account
from fedweave.store.checkpoint import digest_of_arrays

_DIGESTS = "released/digests"
_RELEASED = "released/rows"
_DIGEST_BYTES = 16
_TOO_OFTEN = "a row was asked for more often than the privacy budget pays for; it was not released"


class RowMechanism:
    """Clips each row and adds Gaussian noise. Replacing a row moves it by up to twice the bound.

    Args:
        noise: the deviation over that sensitivity.
        most: the releases of any one row that the budget pays for.
        shrink: apply the James-Stein estimator, which lowers the squared error and costs no privacy.
    """

    def __init__(self, rows: int, bound: float, noise: float, most: int, *, shrink: bool) -> None:
        self.bound = bound
        self.noise = noise
        self.most = most
        self.shrink = shrink
        self.counts = np.zeros(rows, int)

    def __call__(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        if len(np.unique(rows)) < len(rows) or self.counts[rows].max(initial=0) >= self.most:
            raise FedweaveError(_TOO_OFTEN)
        self.counts[rows] += 1
        # One row's rounding counts in the sensitivity, though the noise for all is drawn at once.
        deviation = Gaussian(2 * self.bound, self.noise, values.shape[1]).deviation
        steps = np.rint(clipped(values, self.bound) * (2**SIGMA_BITS / deviation)).astype(np.int64)
        noisy = (steps + discrete_gaussian(values.size).reshape(values.shape)) * (deviation / 2**SIGMA_BITS)
        if self.shrink and values.shape[1] >= 3:
            squares = np.maximum(np.square(noisy).sum(axis=1, keepdims=True), 1e-300)
            noisy *= np.maximum(1 - (values.shape[1] - 2) * deviation**2 / squares, 0)
        return noisy.astype(values.dtype)

    def spent(self, delta: float) -> dict[str, float]:
        """For the row that was released most often."""
        releases = int(self.counts.max(initial=0))
        total = epsilon_of([Spend(self.noise, steps=releases)], delta)
        single = epsilon_of([Spend(self.noise, steps=1)], delta)
        return {"epsilon": total, "delta": delta, "release_epsilon": single, "releases": releases}


class Spending:
    """A mechanism's releases for one label holder's model. Each is in the party's account before it leaves.

    While the weights change, the account counts the releases of the row that has had the most, up to `rounds`. What
    follows from settled weights is kept there, and a resumed run sends it again as it was.
    """

    def __init__(self, mechanism: RowMechanism, account: Account, name: str, rounds: int) -> None:
        self._mechanism = mechanism
        self._account = account
        self._name = name
        self._rounds = rounds
        self._counts = np.full(len(mechanism.counts), self.spent)
        mechanism.counts += self.spent
        self._weights: str | None = None
        self._kept = 0

    @property
    def spent(self) -> int:
        return self._account.steps(self._name)

    def settle(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = digest_of_arrays({name: tensor.cpu().numpy() for name, tensor in weights.items()})

    def _as_before(self, rows: np.ndarray, noisy: np.ndarray, weights: str) -> np.ndarray:
        self._kept += 1
        source = np.frombuffer(weights.encode(), np.uint8)
        release = {"rows": np.ascontiguousarray(rows), "weights": source, "values": noisy}
        kept = self._account.once(f"{self._name} release {self._kept}", lambda: release)
        if not (np.array_equal(kept["rows"], rows) and np.array_equal(kept["weights"], source)):
            raise RefusalError(
                "--resume: the stopped run has released embeddings from other weights, and the privacy budget pays "
                "for no second release; start the run afresh"
            )
        return kept["values"]

    def __call__(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        noisy = self._mechanism(rows, values)
        if self._weights:
            return self._as_before(rows, noisy, self._weights)
        self._counts[rows] += 1
        most = self._counts[rows].max(initial=0)
        if most > self._rounds:
            raise FedweaveError(_TOO_OFTEN)
        if most > self.spent:
            self._account.count(self._name)
        return noisy


def to_max_norm(gradients: np.ndarray) -> np.ndarray:
    """Lifts each row's expected squared length to the largest, by noise along the row (Li et al., 2022).

    It blunts the attack by length, and guarantees nothing.
    """
    squares = np.square(gradients.astype(float)).sum(axis=1, keepdims=True)
    deviation = np.sqrt(squares.max(initial=0) / np.maximum(squares, 1e-300) - (squares > 0))
    draws = discrete_gaussian(len(gradients))[:, None] / 2**SIGMA_BITS
    return (gradients * (1 + deviation * draws)).astype(gradients.dtype)


class Releases:
    """Under `privacy.release_once`, a row that has not changed is sent with the noise that it had before, also in
    later predictions, which tells nothing new."""

    def __init__(
        self, job: Settings, keys: pa.Array, mechanism: RowMechanism | None, stored: Mapping[str, Tensor]
    ) -> None:
        self.mechanism = mechanism
        self.spending: Spending | None = None
        self._rounds = job.training.rounds
        self._keys = keys
        self._once = job.privacy.release_once
        digests = stored[_DIGESTS].numpy() if _DIGESTS in stored else ()
        rows = stored[_RELEASED].numpy() if _RELEASED in stored else ()
        self._earlier = {digest.tobytes(): row for digest, row in zip(digests, rows, strict=True)}
        self._sent: dict[int, np.ndarray] = {}

    def begin(self, account: Account, number: int) -> None:
        """For the model of the label holder with this number."""
        if self.mechanism:
            self.spending = Spending(self.mechanism, account, f"embeddings {number}", self._rounds)

    def _digest(self, key: str, row: np.ndarray) -> bytes:
        # Coarse, so that the last bits, which vary with the batch, do not make a new row of an old one.
        content = np.rint(row * 256).astype(np.int16).tobytes() + key.encode()
        return hashlib.blake2b(content, digest_size=_DIGEST_BYTES).digest()

    def __call__(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        if self.spending is None or not self._once:
            return self.spending(rows, values) if self.spending else values
        first = np.flatnonzero([row not in self._sent for row in rows.tolist()])
        if len(first):
            digests = list(map(self._digest, self._keys.take(rows[first]).to_pylist(), values[first]))
            new = np.array([digest not in self._earlier for digest in digests])
            noisy = self.spending(rows[first[new]], values[first[new]])
            self._earlier |= zip((one for one, is_new in zip(digests, new, strict=True) if is_new), noisy, strict=True)
            self._sent |= zip(rows[first].tolist(), map(self._earlier.__getitem__, digests), strict=True)
        return np.stack([self._sent[row] for row in rows.tolist()])

    def state(self) -> dict[str, Tensor]:
        if not self._earlier:
            return {}
        digests = np.frombuffer(b"".join(self._earlier), np.uint8).reshape(-1, _DIGEST_BYTES)
        return {_DIGESTS: torch.tensor(digests), _RELEASED: torch.tensor(np.stack(list(self._earlier.values())))}


def guarantee(job: Settings, mechanism: RowMechanism, what: str, *, has_edges: bool) -> dict[str, Any]:
    """For `PartyResult.dp`. The unit is one released row, which is less than the entity behind it."""
    if what == "gradients":
        gaps = ["what one label does to the weights, and so to other rows' gradients", "when training stops"]
    elif job.privacy.release_once:
        gaps = ["the scaling and projection that the party fitted to its rows", "later predictions for changed rows"]
    else:
        gaps = ["what one row does to the weights, and so to other rows' embeddings", "each later prediction"]
    if what == "embeddings" and has_edges:
        gaps.append("what a node or an edge does to its neighbours' embeddings")
    if what == "embeddings" and job.model.initial == "joint":
        gaps.append("the joint initial embedding, which the other parties see without noise")
    observer = "the coordinator" if job.model.initial == "joint" and what == "embeddings" else "everyone"
    return {"unit": f"row of {what}", "observer": observer, **mechanism.spent(job.privacy.delta), "not_covered": gaps}
