"""The label holder's part. It has the key, and sees the scores of the learner's rows but none of its columns."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedweave.comm.ciphers import publish_key, receive_ciphertexts, send_ciphertexts
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto import paillier
from fedweave.features.transfer import messages, model, teaching
from fedweave.features.transfer.messages import BITS, SETS, packing_for
from fedweave.privacy.noise import share_redrawn
from fedweave.settings.base import Settings


def private_key(stored: Mapping[str, np.ndarray]) -> paillier.PrivateKey:
    return paillier.PrivateKey(*(int.from_bytes(row.tobytes(), "little") for row in stored["private key"]))


def unpacked(key: paillier.PublicKey, plaintexts: Sequence[int], width: int) -> np.ndarray:
    """As rows of so many values."""
    packing = packing_for(key)
    return np.array(packing.unpack(plaintexts), float).reshape(-1, packing.count(width) * packing.slots)[:, :width]


class Holder:
    def __init__(self, link: Link, job: Settings, classes: int, stored: Mapping[str, np.ndarray] | None = None) -> None:
        self.link = link
        self.job = job
        self.classes = classes
        (self.learner,) = link.peers
        if stored is None:
            self.key = publish_key(link, link.peers, job.privacy.key_bits)
        else:
            self.key = private_key(stored)
            self.calibration: model.Calibration = model.part_from(model.Calibration, stored)

    def state(self) -> dict[str, np.ndarray]:
        return {"private key": self.key.public.to_array(self.key.numbers), **model.arrays_of(self.calibration)}

    def _send(self, tag: str, rows: np.ndarray) -> None:
        packing = packing_for(self.key.public)
        plaintexts = [one for row in rows.tolist() for one in packing.pack(row)]
        ciphertexts = paillier.encrypt_all(self.key, plaintexts, self.job.training.threads)
        send_ciphertexts(self.link, self.learner, tag, self.key.public, ciphertexts)

    def _receive(self, tag: str, width: int) -> np.ndarray:
        ciphertexts = receive_ciphertexts(self.link, self.learner, tag, self.key.public)
        return unpacked(self.key.public, paillier.decrypt_all(self.key, ciphertexts, self.job.training.threads), width)

    def _as_scores(self, rows: np.ndarray) -> np.ndarray:
        return np.ldexp(rows, -3 * BITS).reshape(-1, SETS, self.classes)

    def _scores(self, tag: str) -> np.ndarray:
        return self._as_scores(self._receive(tag, SETS * self.classes))

    def _trial(self) -> teaching.Trial:
        rows = self._receive(messages.TRIALS, SETS * self.classes + 1)
        marked = rows[rows[:, -1] >= 0]
        return teaching.Trial(self._as_scores(marked[:, :-1]), marked[:, -1].astype(int))

    def teach(self, y: np.ndarray, beliefs: np.ndarray, prior: np.ndarray, rng: np.random.Generator) -> teaching.Choice:
        """For the rows that teach: each one's class or -1, and what the holder's own classifier says of it.

        `beliefs` owe nothing to any shared label, or else a row's label would come back to its trial score through its
        neighbours' targets, and the trials would understate what solving gains.
        """
        width = SETS * self.classes
        syllabus = teaching.Syllabus.drawn(y, beliefs, prior, rng)
        self._send(messages.TARGETS, paillier.fixed_point(syllabus.targets.reshape(-1, width), BITS))
        # A mark lies in the slot after a row's scores, so that the learner can add it to them and shuffle the rows.
        marks = syllabus.marks[messages.trial_rows(len(y))]
        self._send(messages.MARKS, np.pad(marks[:, None], ((0, 0), (width, 0))))

        offered = self.link.recv(self.learner, messages.LESSONS)["count"]
        left_out = [self._trial() for _ in range(offered)]
        solved = [self._trial() for _ in range(offered)]
        epsilon = self.job.privacy.epsilon
        redrawn = share_redrawn(self.classes, epsilon) if epsilon else 0.0
        choice = teaching.choose(left_out, solved, prior, redrawn, labels_count=syllabus.labels_count)
        self.calibration = choice.calibration
        self.link.send(self.learner, Kind.SCORES, messages.CHOICE, {"lesson": choice.lesson})
        return choice

    def answer(self) -> np.ndarray:
        """Returns what it sent. Rounding keeps each row's likeliest class in first place."""
        exact = self.calibration(self._scores(messages.SCORES))
        digits = self.job.privacy.score_digits
        first = np.eye(self.classes)[exact.argmax(axis=1)]
        coarse = np.round(exact, digits) + first * 1e-6 if digits else first
        values = coarse / coarse.sum(axis=1, keepdims=True)
        self.link.send(self.learner, Kind.SCORES, messages.ANSWERS, {"values": values})
        return values
