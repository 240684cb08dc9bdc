"""The learner's part. Its last layer exists only under the holder's key, and it sees no label and no gradient."""

import hashlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from gmpy2 import mpz

from fedweave.comm.ciphers import receive_ciphertexts, receive_key, send_ciphertexts
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto import paillier
from fedweave.job import Job
from fedweave.nn import ridge
from fedweave.privacy.noise import random_words
from fedweave.protocols.transfer import messages
from fedweave.protocols.transfer.messages import BITS, SETS, packing_for

_DIGEST_BYTES = 16
_SAME_CODE = 1e-6


def _digests(keys: pa.Array) -> list[bytes]:
    return [hashlib.blake2b(key.encode(), digest_size=_DIGEST_BYTES).digest() for key in keys.to_pylist()]


class Learner:
    """A row of targets fills `lanes` ciphertexts, which lie side by side in every list of them."""

    key: paillier.PublicKey
    smoother: ridge.Smoother
    penalty: float

    def __init__(self, link: Link, job: Job, classes: int) -> None:
        self.link, self.cores, self.classes, (self.holder,) = link, job.training.threads, classes, link.peers

    @property
    def lanes(self) -> int:
        return packing_for(self.key).count(SETS * self.classes)

    def _weighed(self, ciphertexts: list[mpz], matrix: np.ndarray) -> list[mpz]:
        """One row of ciphertexts for each column of the matrix."""
        factors, lanes = paillier.fixed_point(matrix, BITS), self.lanes
        columns = [paillier.products(self.key, ciphertexts[lane::lanes], factors, self.cores) for lane in range(lanes)]
        return [one for row in zip(*columns, strict=True) for one in row]

    def _plain(self, codes: np.ndarray) -> list[mpz]:
        return self._weighed(self.summary, self.smoother.weights(codes, self.penalty).T) if len(codes) else []

    def _left_out(self, shared: np.ndarray, penalty: float) -> list[mpz]:
        """The scores of some shared rows, each from a fit without its own targets."""
        if not len(shared):
            return []
        weights, own = self.smoother.left_out(self.codes[shared], penalty)
        factors = np.repeat(paillier.fixed_point(own, 2 * BITS), self.lanes).tolist()
        targets = (self.targets[row * self.lanes + lane] for row in shared.tolist() for lane in range(self.lanes))
        terms = zip(self._weighed(self.summary, weights.T), map(self.key.times, targets, factors), strict=True)
        return list(map(self.key.add, terms))

    def _send(self, tag: str, ciphertexts: list[mpz]) -> None:
        fresh = paillier.refresh_all(self.key, ciphertexts, self.cores)
        send_ciphertexts(self.link, self.holder, tag, self.key, fresh, kind=Kind.SCORES)

    def learn(self, keys: pa.Array, codes: np.ndarray) -> None:
        """From the shared rows, in their agreed order."""
        self.key, self.codes, self.digests = receive_key(self.link, self.holder), codes, _digests(keys)
        self.targets = receive_ciphertexts(self.link, self.holder, messages.TARGETS, self.key, len(codes) * self.lanes)
        self.smoother = ridge.Smoother.fitted(codes)
        self.summary = self._weighed(self.targets, self.smoother.basis(codes))
        for penalty in ridge.PENALTIES:
            self._send(messages.TRIALS, self._left_out(messages.trial_rows(len(codes)), penalty))
        self.penalty = ridge.PENALTIES[self.link.recv(self.holder, messages.CHOICE)["penalty"]]

    def predict(self, keys: pa.Array, codes: np.ndarray) -> np.ndarray:
        """Shared rows that have not changed go first, in their order, and are left out. The rest are shuffled."""
        places = dict(zip(self.digests, range(len(self.digests)), strict=True))
        shared = np.array([places.get(digest, -1) for digest in _digests(keys)], int)
        same = (shared >= 0) & (np.abs(codes - self.codes[shared]).max(axis=1) < _SAME_CODE)
        first, rest = np.flatnonzero(same)[np.argsort(shared[same])], np.flatnonzero(~same)
        rest = rest[np.argsort(random_words(len(rest)))]
        self._send(messages.SCORES, self._left_out(shared[first], self.penalty) + self._plain(codes[rest]))
        return self.link.recv(self.holder, messages.ANSWERS)["values"][np.argsort(np.concatenate([first, rest]))]

    def state(self) -> dict[str, np.ndarray]:
        lists = {"public key": self.key.numbers, "summary": self.summary, "targets": self.targets}
        digests = np.frombuffer(b"".join(self.digests), np.uint8).reshape(-1, _DIGEST_BYTES)
        plain = {"digests": digests, "codes": self.codes, "penalty": np.array([self.penalty])}
        return {name: self.key.to_array(one) for name, one in lists.items()} | plain | ridge.arrays_of(self.smoother)

    def load(self, stored: Mapping[str, np.ndarray]) -> None:
        self.key = paillier.PublicKey(*(int.from_bytes(row.tobytes(), "little") for row in stored["public key"]))
        self.summary, self.targets = (self.key.from_array(stored[name]) for name in ("summary", "targets"))
        self.digests, self.codes = [row.tobytes() for row in stored["digests"]], stored["codes"]
        self.smoother, self.penalty = ridge.part_from(ridge.Smoother, stored), float(stored["penalty"][0])
