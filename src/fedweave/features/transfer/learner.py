"""The learner's part under Paillier. Its last layer exists only under the holder's key, and it sees no label.

The fits that the learner offers, each a ridge regression on the leading components of its codes.

The learner can copy any layer that scores its rows, and so comes to know the sums of targets that the layer was made
from. A lesson therefore takes few sums, and lets no row weigh much in them.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
import pyarrow as pa
from gmpy2 import mpz

from fedweave.comm.ciphers import receive_ciphertexts, receive_key, send_ciphertexts
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto import paillier
from fedweave.features.transfer import messages, model
from fedweave.features.transfer.messages import BITS, SETS, packing_for
from fedweave.privacy.noise import random_words
from fedweave.settings.base import Settings

PENALTY = 0.5
"""A code's squared length is 1 on average."""
_MOST_LESSONS = 6
_ROWS_FOR_A_SUM = 3
_UNEVENNESS = 3.0
"""How many times the mean leverage a row may have."""
_LEVERAGE_LIMITS = (0.03, 0.7)
_MOST_REWEIGHINGS = 30

LAYER_FORMAT = 2
_ZERO = mpz(1)
"""A ciphertext of zero, under any key."""

Rows = list[list[mpz]]
"""Each row of targets or scores fills one ciphertext or more."""

_DIGEST_BYTES = 16
_SAME_CODE = 1e-6


@dataclass(frozen=True)
class Lesson:
    """Of targets T the learner keeps the sums `basis`ᵀT. A row's scores are its code times `reader` times those."""

    basis: np.ndarray
    """`[rows, sums]`, orthonormal."""
    reader: np.ndarray
    """`[components, sums]`."""
    width: int
    """How many of the components it uses."""

    @classmethod
    def fitted(cls, codes: np.ndarray, width: int) -> "Lesson":
        leading = codes[:, :width]
        weighed = leading * row_weights(leading)[:, None]
        basis = orthonormal(weighed)
        reader = np.zeros((codes.shape[1], basis.shape[1]))
        reader[:width] = np.linalg.solve(weighed.T @ leading + PENALTY * np.eye(width), weighed.T @ basis)
        return cls(basis, reader, width)

    def left_out(self, codes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For these of the fitted codes, W and o such that W `basis`ᵀT + o t is a score that owes nothing to t."""
        weights = codes[rows] @ self.reader
        leverage = (weights * self.basis[rows]).sum(axis=1, keepdims=True)
        return weights / (1 - leverage), -leverage / (1 - leverage)


def orthonormal(columns: np.ndarray) -> np.ndarray:
    squares, directions = np.linalg.eigh(columns.T @ columns)
    kept = squares > 1e-8 * max(squares[-1], 1)
    return columns @ directions[:, kept] / np.sqrt(squares[kept])


def most_leverage(rows: int, width: int) -> float:
    """The largest share of a row's own target that the sums may give back."""
    return float(np.clip(_UNEVENNESS * width / rows, *_LEVERAGE_LIMITS))


def row_weights(codes: np.ndarray) -> np.ndarray:
    """Lowers the weights of unusual rows. One that no weight hides, as when it alone has some category, gets none."""
    limit = most_leverage(*codes.shape)
    weights = np.ones(len(codes))
    attempts = 0
    while (exposed := np.square(orthonormal(codes * weights[:, None])).sum(axis=1) > limit).any():
        weights[exposed] *= 0.7 if attempts < _MOST_REWEIGHINGS else 0.0
        attempts += 1
    return weights


def widths(rows: int, components: int) -> list[int]:
    """Of the lessons on so many rows, rising."""
    widest = min(rows // _ROWS_FOR_A_SUM, components)
    return sorted({widest >> halvings for halvings in range(_MOST_LESSONS)} - {0})


def lessons(codes: np.ndarray) -> list[Lesson]:
    offered = (Lesson.fitted(codes, width) for width in widths(*codes.shape))
    return [lesson for lesson in offered if lesson.basis.size]


def _secret_order(count: int) -> np.ndarray:
    return np.argsort(random_words(count))


def in_rows(ciphertexts: list[mpz], lanes: int) -> Rows:
    return [ciphertexts[start : start + lanes] for start in range(0, len(ciphertexts), lanes)]


class Learner:
    """A row's scores are its code times `reader` times `sums`. Nothing of a single row's targets is kept."""

    key: paillier.PublicKey
    reader: np.ndarray
    sums: Rows

    def __init__(self, link: Link, job: Settings, classes: int) -> None:
        self.link = link
        self.cores = job.training.threads
        self.classes = classes
        (self.holder,) = link.peers

    @property
    def lanes(self) -> int:
        return packing_for(self.key).count(SETS * self.classes)

    def _receive(self, tag: str, count: int, lanes: int) -> Rows:
        return in_rows(receive_ciphertexts(self.link, self.holder, tag, self.key, count * lanes), lanes)

    def _send(self, tag: str, rows: Rows) -> None:
        fresh = paillier.refresh_all(self.key, [one for row in rows for one in row], self.cores)
        send_ciphertexts(self.link, self.holder, tag, self.key, fresh, kind=Kind.SCORES)

    def _weighed(self, rows: Rows, matrix: np.ndarray) -> Rows:
        """For each row of the matrix, the sum of `rows` that it weighs."""
        if not matrix.size:
            return [[_ZERO] * self.lanes for _ in matrix]
        factors = paillier.fixed_point(matrix.T, BITS)
        lanes = [paillier.products(self.key, lane, factors, self.cores) for lane in zip(*rows, strict=True)]
        return [list(row) for row in zip(*lanes, strict=True)]

    def _added(self, first: Rows, second: Rows) -> Rows:
        pairs = zip(first, second, strict=True)
        return [[self.key.add(terms) for terms in zip_longest(*pair, fillvalue=_ZERO)] for pair in pairs]

    def _left_out(self, sums: Rows, targets: Rows, weights: np.ndarray, own: np.ndarray) -> Rows:
        """The scores of some rows, each from a fit without its own targets."""
        factors = paillier.fixed_point(own[:, 0], 2 * BITS).tolist()
        taken = [[self.key.times(one, factor) for one in row] for row, factor in zip(targets, factors, strict=True)]
        return self._added(self._weighed(sums, weights), taken)

    def _send_trial(self, scores: Rows, marks: Rows) -> None:
        """The holder can mark the scores, but is not told whose they are."""
        marked = self._added(scores, marks)
        self._send(messages.TRIALS, [marked[row] for row in _secret_order(len(marked))])

    def learn(self, codes: np.ndarray) -> Lesson | None:
        """From the rows that teach, in their agreed order. Returns the holder's choice."""
        self.key = receive_key(self.link, self.holder)
        tried = messages.trial_rows(len(codes))
        targets = self._receive(messages.TARGETS, len(codes), self.lanes)
        marks = self._receive(messages.MARKS, len(tried), packing_for(self.key).count(SETS * self.classes + 1))

        offered = lessons(codes)
        self.link.send(self.holder, Kind.SCHEMA, messages.LESSONS, {"count": len(offered)})
        all_sums = [self._weighed(targets, lesson.basis.T) for lesson in offered]
        tried_targets = [targets[row] for row in tried]
        for lesson, sums in zip(offered, all_sums, strict=True):
            self._send_trial(self._left_out(sums, tried_targets, *lesson.left_out(codes, tried)), marks)
        for lesson, sums in zip(offered, all_sums, strict=True):
            self._send_trial(self._weighed(sums, lesson.basis[tried]), marks)

        chosen = self.link.recv(self.holder, messages.CHOICE)["lesson"]
        if chosen is None:
            self.reader = np.zeros((codes.shape[1], 0))
            self.sums = []
            return None
        self.reader = offered[chosen].reader
        self.sums = all_sums[chosen]
        return offered[chosen]

    def _scores(self, codes: np.ndarray) -> Rows:
        return self._weighed(self.sums, codes @ self.reader)

    def _ask(self, scores: Rows, named: np.ndarray) -> np.ndarray:
        rest = np.setdiff1d(np.arange(len(scores)), named)
        order = np.concatenate([named, rest[_secret_order(len(rest))]])
        self._send(messages.SCORES, [scores[row] for row in order])
        return self.link.recv(self.holder, messages.ANSWERS)["values"][np.argsort(order)]

    def probabilities(self, codes: np.ndarray, named: np.ndarray | None = None) -> np.ndarray:
        """The `named` rows go first, in that order, for the holder to measure. The rest are shuffled."""
        return self._ask(self._scores(codes), np.zeros(0, int) if named is None else named)

    def state(self) -> dict[str, np.ndarray]:
        return {
            "public key": self.key.to_array(self.key.numbers),
            "summary": self.key.to_array([one for row in self.sums for one in row]),
            "reader": self.reader,
        }

    def load(self, stored: Mapping[str, np.ndarray]) -> None:
        self.key = paillier.PublicKey(*(int.from_bytes(row.tobytes(), "little") for row in stored["public key"]))
        self.sums = in_rows(self.key.from_array(stored["summary"]), self.lanes)
        self.reader = stored["reader"]


class FirstFormatLearner(Learner):
    def probabilities_from(self, stored: Mapping[str, np.ndarray], keys: pa.Array, codes: np.ndarray) -> np.ndarray:
        smoother = model.part_from(model.Smoother, stored)
        penalty = float(stored["penalty"][0])
        self.load({**stored, "reader": smoother.weights(np.eye(codes.shape[1]), penalty)})
        scores = self._scores(codes)

        places = {digest.tobytes(): place for place, digest in enumerate(stored["digests"])}
        digests = (hashlib.blake2b(key.encode(), digest_size=_DIGEST_BYTES).digest() for key in keys.to_pylist())
        shared = np.array([places.get(digest, -1) for digest in digests], int)
        unchanged = np.abs(codes - stored["codes"][shared]).max(axis=1) < _SAME_CODE
        rows = np.flatnonzero((shared >= 0) & unchanged)
        targets = in_rows(self.key.from_array(stored["targets"]), self.lanes)
        weights, own = smoother.left_out(stored["codes"][shared[rows]], penalty)
        left_out = self._left_out(self.sums, [targets[place] for place in shared[rows]], weights, own)
        for row, one in zip(rows, left_out, strict=True):
            scores[row] = one
        return self._ask(scores, np.zeros(0, int))
