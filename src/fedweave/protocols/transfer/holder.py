"""The label holder's part. It has the key, and sees the scores of the learner's rows but none of its columns."""

from collections.abc import Mapping

import numpy as np

from fedweave.comm.ciphers import publish_key, receive_ciphertexts, send_ciphertexts
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto import paillier
from fedweave.job import Job
from fedweave.nn import ridge
from fedweave.privacy.noise import share_redrawn
from fedweave.protocols.transfer import messages
from fedweave.protocols.transfer.messages import BITS, SETS, packing_for


class Holder:
    def __init__(self, link: Link, job: Job, classes: int, stored: Mapping[str, np.ndarray] | None = None) -> None:
        self.link, self.job, self.classes, (self.learner,) = link, job, classes, link.peers
        if stored is None:
            self.key = publish_key(link, link.peers, job.privacy.key_bits)
        else:
            self.key = paillier.PrivateKey(*(int.from_bytes(row.tobytes(), "little") for row in stored["private key"]))
            self.calibration: ridge.Calibration = ridge.part_from(ridge.Calibration, stored)

    def state(self) -> dict[str, np.ndarray]:
        return {"private key": self.key.public.to_array(self.key.numbers), **ridge.arrays_of(self.calibration)}

    def _scores(self, tag: str) -> np.ndarray:
        packing, width = packing_for(self.key.public), SETS * self.classes
        ciphertexts = receive_ciphertexts(self.link, self.learner, tag, self.key.public)
        slots = packing.unpack(paillier.decrypt_all(self.key, ciphertexts, self.job.training.threads))
        rows = np.ldexp(np.array(slots, float), -3 * BITS).reshape(-1, packing.count(width) * packing.slots)
        return rows[:, :width].reshape(-1, SETS, self.classes)

    def teach(self, y: np.ndarray, guesses: np.ndarray, beliefs: np.ndarray, prior: np.ndarray) -> None:
        """For the shared rows: each one's class or -1, and what the holder's own classifiers say of it.

        `guesses` stand in for a missing class. `beliefs` owe nothing to any shared label, or else a row's label would
        come back to its trial score through its neighbours' targets, and the calibration would be overconfident.
        """
        key, packing, known = self.key, packing_for(self.key.public), y >= 0
        labels = np.where(known[:, None], np.eye(self.classes)[y], guesses)
        targets = paillier.fixed_point(np.hstack([labels - prior, beliefs - prior]), BITS)
        plaintexts = [one for row in targets.tolist() for one in packing.pack(row)]
        ciphertexts = paillier.encrypt_all(key, plaintexts, self.job.training.threads)
        send_ciphertexts(self.link, self.learner, messages.TARGETS, key.public, ciphertexts)

        candidates = [self._scores(messages.TRIALS) for _ in ridge.PENALTIES]
        # Without a label among them, the trials are marked against the holder's own guesses.
        rows = messages.trial_rows(len(y))
        marked = known[rows] if known[rows].any() else slice(None)
        truth = labels[rows][marked].argmax(axis=1)
        epsilon = self.job.privacy.epsilon
        redrawn = share_redrawn(self.classes, epsilon) if epsilon and known[rows].any() else 0.0
        best, self.calibration = ridge.best_calibration([one[marked] for one in candidates], truth, prior, redrawn)
        self.link.send(self.learner, Kind.SCORES, messages.CHOICE, {"penalty": best})

    def answer(self) -> np.ndarray:
        """Returns what it sent. Rounding keeps each row's likeliest class in first place."""
        exact, digits = self.calibration(self._scores(messages.SCORES)), self.job.privacy.score_digits
        first = np.eye(self.classes)[exact.argmax(axis=1)]
        coarse = np.round(exact, digits) + first * 1e-6 if digits else first
        values = coarse / coarse.sum(axis=1, keepdims=True)
        self.link.send(self.learner, Kind.SCORES, messages.ANSWERS, {"values": values})
        return values
