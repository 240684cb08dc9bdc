"""Private graph expansion: a matcher finds, for each user, others who rated the same items.

The holders share a key that neither the matcher nor the coordinator gets. The matcher sees nameless users in a secret
order, each with keyed tokens of their items and a noised vector. It answers with the vectors of each one's neighbours,
shuffled. It does see who shares which token, and may name popular tokens by their counts.
"""

import hmac
import os
from collections.abc import Sequence

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data.digests import occurrence
from fedweave.features.rating.model import Devices
from fedweave.features.rating.settings import LAPLACE_STEPS, holders
from fedweave.features.rating.uploads import laplace, permutation
from fedweave.privacy.noise import random_words
from fedweave.settings.base import Settings
from fedweave.store.account import Account

KEY = "key to the tokens"
TOKENS = "item tokens"
VECTORS = "user embeddings"
NEIGHBOURS = "neighbours' embeddings"
_BOUND = 2.0
"""On the L1 norm of a vector that is sent."""
_MOST_RATERS = 32
"""Of one token, a sample of so many are candidates, which keeps the work linear in the ratings."""
_MOST_PAIRS = 2**21


def neighbours_of(lengths: np.ndarray, tokens: np.ndarray, most: int) -> np.ndarray:
    """For each user, up to `most` others by the cosine of their tokens, and then -1.

    Args:
        lengths: how many of the `tokens`, one user's after another's, each user has.
    """
    distinct, codes = np.unique(tokens, return_inverse=True)
    users = np.repeat(np.arange(len(lengths)), lengths)
    shape = (len(lengths), len(distinct))
    sampled = occurrence(codes, random_words(len(codes))) < _MOST_RATERS
    held = scipy.sparse.csr_array((np.ones(len(codes)), (users, codes)), shape)
    raters = scipy.sparse.csr_array((lengths[users[sampled]] ** -0.5, (codes[sampled], users[sampled])), shape[::-1])
    found = np.full((len(lengths), most), -1)
    size = max(1, _MOST_PAIRS * len(lengths) // max(1, len(codes) * _MOST_RATERS))
    for start in range(0, len(lengths), size):
        shared = held[start : start + size] @ raters
        for user, (low, high) in enumerate(zip(shared.indptr, shared.indptr[1:], strict=False), start):
            others = shared.indices[low:high] != user
            best = shared.indices[low:high][others][np.argsort(-shared.data[low:high][others])[:most]]
            found[user, : len(best)] = best
    return found


def anonymous(found: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The neighbours' vectors, in a new order each time, with zeros for none."""
    order = np.argsort(random_words(found.size).reshape(found.shape), axis=1)
    return np.vstack([vectors, np.zeros((1, vectors.shape[1]), vectors.dtype)])[np.take_along_axis(found, order, 1)]


def noised(vectors: np.ndarray, epsilon: float | None) -> np.ndarray:
    """Clipped in L1, with Laplace noise. The epsilon is that of a whole vector."""
    vectors = vectors * (_BOUND / np.maximum(np.abs(vectors).sum(axis=1, keepdims=True), _BOUND))
    if epsilon is None:
        return vectors
    step = 2 * _BOUND / epsilon / LAPLACE_STEPS
    steps = np.trunc(np.nan_to_num(vectors) / step * (1 - 1e-6)) + laplace(vectors.size).reshape(vectors.shape)
    return (steps * step).astype(vectors.dtype)


def has_matcher(job: Settings) -> bool:
    """A lone party, simulated devices among them, plays the matcher itself."""
    return len(holders(job)) < len(job.parties)


def _agree_key(link: Link, names: Sequence[str]) -> bytes:
    if link.name != names[0]:
        return link.recv(names[0], KEY)["key"].tobytes()
    key = os.urandom(32)
    for name in names[1:]:
        link.send(name, Kind.SEALED, KEY, {"key": np.frombuffer(key, np.uint8)})
    return key


class Expansion:
    """A holder's side."""

    def __init__(self, link: Link, job: Settings, catalogue: np.ndarray, devices: Devices, account: Account) -> None:
        self._link = link
        self._job = job
        self._devices = devices
        self._account = account
        self.exchanges = 0
        self.neighbours: Tensor | None = None
        tokens: dict[int, np.ndarray] = {}
        key = _agree_key(link, holders(job))
        hashed = b"".join(hmac.digest(key, digest.tobytes(), "sha256")[:8] for digest in catalogue.astype("<u8"))
        for batch in devices.raters:
            rows = zip(batch.users, np.frombuffer(hashed, "<u8")[batch.graphs.items.numpy()], strict=True)
            tokens |= {user: np.sort(row[: devices.degrees[user]]) for user, row in rows}
        self._order = np.array(list(tokens), np.int64)[permutation(len(tokens))]
        lengths = devices.degrees[self._order]
        joined = np.concatenate([np.zeros(0, np.uint64), *(tokens[user] for user in self._order)])
        if has_matcher(job):
            # A holder that gets one vector for several of its users learns what that neighbour shares with them.
            onward = [(Kind.OVERLAP, name) for name in holders(job) if name != link.name]
            link.send(job.privacy.matcher, Kind.OVERLAP, TOKENS, {"lengths": lengths, "tokens": joined}, onward=onward)
        else:
            self._found = neighbours_of(lengths, joined, job.model.neighbours)

    def _released(self, vectors: Tensor) -> np.ndarray:
        """A resumed run repeats an exchange with the noise that it had."""
        epsilon = self._job.privacy.neighbour_epsilon

        def draw() -> dict[str, np.ndarray]:
            return {"vectors": noised(vectors.numpy(), epsilon)}

        return (self._account.once(f"exchange {self.exchanges}", draw) if epsilon else draw())["vectors"]

    def meet(self, neighbours: Tensor) -> None:
        self.neighbours = neighbours
        self._devices.meet(neighbours)

    def exchange(self, vectors: Tensor) -> None:
        link = self._link
        matcher = self._job.privacy.matcher
        sent = self._released(vectors)[self._order]
        if has_matcher(self._job):
            onward = [(Kind.EMBEDDINGS, name) for name in holders(self._job) if name != link.name]
            link.send(matcher, Kind.EMBEDDINGS, VECTORS, {"vectors": sent}, onward=onward)
            answer = link.recv(matcher, NEIGHBOURS)["vectors"]
        else:
            answer = anonymous(self._found, sent)
        neighbours = vectors.new_zeros(len(vectors), *answer.shape[1:])
        neighbours[self._order] = torch.tensor(answer)
        self.meet(neighbours)
        self.exchanges += 1

    def close(self) -> None:
        if has_matcher(self._job):
            self._link.send(self._job.privacy.matcher, Kind.SEALED, VECTORS, {})


def match(link: Link, job: Settings) -> None:
    """The matcher's role."""
    names = holders(job)
    lists = [link.recv(name, TOKENS) for name in names]
    lengths = np.concatenate([one["lengths"] for one in lists])
    tokens = np.concatenate([one["tokens"] for one in lists])
    found = neighbours_of(lengths, tokens, job.model.neighbours)
    ends = np.cumsum([len(one["lengths"]) for one in lists])
    while all(sent := [link.recv(name, VECTORS) for name in names]):
        answers = anonymous(found, np.vstack([one["vectors"] for one in sent]))
        for name, answer in zip(names, np.split(answers, ends[:-1]), strict=True):
            link.send(name, Kind.EMBEDDINGS, NEIGHBOURS, {"vectors": answer})
