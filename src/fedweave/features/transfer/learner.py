"""The learner's part. Its last layer exists only under the holder's key, and it sees no label and no gradient."""

from collections.abc import Mapping
from itertools import zip_longest

import numpy as np
from gmpy2 import mpz

from fedweave.comm.ciphers import receive_ciphertexts, receive_key, send_ciphertexts
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto import paillier
from fedweave.features.transfer import messages
from fedweave.features.transfer.lessons import Lesson, lessons
from fedweave.features.transfer.messages import BITS, SETS, packing_for
from fedweave.privacy.noise import random_words
from fedweave.settings.base import Settings

LAYER_FORMAT = 2
_ZERO = mpz(1)
"""A ciphertext of zero, under any key."""

Rows = list[list[mpz]]
"""Each row of targets or scores fills one ciphertext or more."""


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
