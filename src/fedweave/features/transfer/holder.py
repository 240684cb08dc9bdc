"""The label holder's part under Paillier. It has the key, and sees the scores of the learner's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedweave.comm.ciphers import publish_key, receive_ciphertexts, send_ciphertexts
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto import paillier
from fedweave.features.transfer import messages, model
from fedweave.features.transfer.messages import BITS, SETS, packing_for, trial_rows
from fedweave.privacy.noise import share_redrawn
from fedweave.settings.base import Settings
from fedweave.tasks.counting import rank_metrics, rank_tally

MOST_GAIN = 0.04
"""The AUC that solving a lesson may add to its scores. The promise is 0.05: the rest is room for better attacks."""
NOISE = 0.3
"""As a share of the targets' deviation. Exact sums of a few distinct values could be taken apart, however few."""
_FEWEST_LABELS = 20
_SAVING_FOR_A_ROW = 0.03
_LEAST_SAVING = 2.0
"""The loss that the shared rows' own labels must save, to be used: for each row, and in all."""
_USUAL_DIGITS = 2
LABELS = 0
BELIEFS = 1


@dataclass(frozen=True)
class Syllabus:
    """For the rows that teach."""

    targets: np.ndarray
    """`[rows, sets, classes]`: a row's class, and what the holder's other rows say of it."""
    marks: np.ndarray
    """The class that a row's trial scores are marked against, or -1."""
    labels_count: bool
    """Whether enough marks are labels to tell what the first set of targets gives away. If not, it goes unused."""

    @classmethod
    def exact(cls, y: np.ndarray, beliefs: np.ndarray, prior: np.ndarray, rng: np.random.Generator) -> "Syllabus":
        """A row without a label draws one from its beliefs, so that the labelled rows do not stand out in a sum."""
        known = y >= 0
        classes = np.where(known, y, rng.multinomial(1, beliefs).argmax(axis=1))
        targets = np.stack([np.eye(len(prior))[classes], beliefs], axis=1) - prior
        if known[trial_rows(len(y))].sum() >= _FEWEST_LABELS:
            return cls(targets, y, labels_count=True)
        return cls(targets, classes, labels_count=False)

    @classmethod
    def drawn(cls, y: np.ndarray, beliefs: np.ndarray, prior: np.ndarray, rng: np.random.Generator) -> "Syllabus":
        """With noise in each row's targets."""
        exact = cls.exact(y, beliefs, prior, rng)
        if not len(y):
            return exact
        noise = NOISE * exact.targets.std(axis=0) * rng.normal(size=exact.targets.shape)
        return replace(exact, targets=exact.targets + noise)


@dataclass(frozen=True)
class Trial:
    """Scores, `[rows, sets, classes]`, of rows that the holder knows only by their marks."""

    scores: np.ndarray
    marks: np.ndarray


@dataclass(frozen=True)
class Choice:
    lesson: int | None
    """None if the learner is taught nothing, and gets the shares of the classes for every row."""
    calibration: model.Calibration
    gain: float = 0.0


def mean_auc(scores: np.ndarray, y: np.ndarray) -> float:
    """Of each class against the rest."""
    histograms = rank_tally(scores, np.eye(scores.shape[1])[y], exact=True).total()
    found = [auc for histogram in histograms if (auc := rank_metrics(histogram)["auc"]) is not None]
    return float(np.mean(found)) if found else 0.5


def _calibrated(trial: Trial, sets: list[int], prior: np.ndarray, redrawn: float) -> tuple[model.Calibration, float]:
    """The other sets get a slope of zero, so no answer depends on them."""
    fit, loss = model.Calibration.fitted(trial.scores[:, sets], trial.marks, prior, redrawn)
    slopes = np.zeros(trial.scores.shape[1])
    slopes[sets] = fit.slopes
    return model.Calibration(slopes, fit.offsets), loss


def _gain(calibration: model.Calibration, left_out: Trial, solved: Sequence[Trial]) -> float:
    """How much better the best of the solved targets rank the marks than scores that owe nothing to their own row."""
    exact = calibration(left_out.scores)
    plain = min(mean_auc(scores, left_out.marks) for scores in (exact, exact.round(_USUAL_DIGITS)))
    best = max(mean_auc(calibration(trial.scores), trial.marks) for trial in solved)
    return best - max(plain, 0.5)


def price_of_labels(rows: int) -> float:
    return max(_SAVING_FOR_A_ROW * rows, _LEAST_SAVING)


def as_probabilities(rounded: np.ndarray, likeliest: np.ndarray) -> np.ndarray:
    """Each row's likeliest class stays in first place, however coarse the rounding."""
    values = rounded + np.eye(rounded.shape[1])[likeliest] * 1e-6
    return values / values.sum(axis=1, keepdims=True)


def choose(
    left_out: Sequence[Trial], solved: Sequence[Trial], prior: np.ndarray, redrawn: float, *, labels_count: bool
) -> Choice:
    """The lesson and blend of targets with the least loss, among those whose gain is at most `MOST_GAIN`.

    Args:
        left_out: for each lesson, each row's scores from a fit without it.
        solved: for each lesson, the targets as the learner would solve its sums for them. It can work out a narrower
            lesson from a wider one, so those count too.
        redrawn: the share of the marks that is noise, under label DP.
    """
    blends = [[BELIEFS], [LABELS, BELIEFS]] if labels_count else [[BELIEFS]]
    best = Choice(None, model.Calibration(np.zeros(SETS), model.true_log_prior(prior, redrawn)))
    least = np.inf
    for lesson, trial in enumerate(left_out):
        if len(set(trial.marks)) < 2:
            continue
        for sets in blends:
            if np.abs(trial.scores[:, sets]).max() < 1e-6:
                continue
            calibration, loss = _calibrated(trial, sets, prior, redrawn)
            if LABELS in sets:
                loss += price_of_labels(len(trial.marks))
            gain = _gain(calibration, trial, solved[: lesson + 1])
            if loss < least and gain <= MOST_GAIN:
                best = Choice(lesson, calibration, gain)
                least = loss
    return best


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

    def _trial(self) -> Trial:
        rows = self._receive(messages.TRIALS, SETS * self.classes + 1)
        marked = rows[rows[:, -1] >= 0]
        return Trial(self._as_scores(marked[:, :-1]), marked[:, -1].astype(int))

    def teach(self, y: np.ndarray, beliefs: np.ndarray, prior: np.ndarray, rng: np.random.Generator) -> Choice:
        """For the rows that teach: each one's class or -1, and what the holder's own classifier says of it.

        `beliefs` owe nothing to any shared label, or else a row's label would come back to its trial score through its
        neighbours' targets, and the trials would understate what solving gains.
        """
        width = SETS * self.classes
        syllabus = Syllabus.drawn(y, beliefs, prior, rng)
        self._send(messages.TARGETS, paillier.fixed_point(syllabus.targets.reshape(-1, width), BITS))
        # A mark lies in the slot after a row's scores, so that the learner can add it to them and shuffle the rows.
        marks = syllabus.marks[messages.trial_rows(len(y))]
        self._send(messages.MARKS, np.pad(marks[:, None], ((0, 0), (width, 0))))

        offered = self.link.recv(self.learner, messages.LESSONS)["count"]
        left_out = [self._trial() for _ in range(offered)]
        solved = [self._trial() for _ in range(offered)]
        epsilon = self.job.privacy.epsilon
        redrawn = share_redrawn(self.classes, epsilon) if epsilon else 0.0
        choice = choose(left_out, solved, prior, redrawn, labels_count=syllabus.labels_count)
        self.calibration = choice.calibration
        self.link.send(self.learner, Kind.SCORES, messages.CHOICE, {"lesson": choice.lesson})
        return choice

    def answer(self) -> np.ndarray:
        """Returns what it sent."""
        exact = self.calibration(self._scores(messages.SCORES))
        digits = self.job.privacy.score_digits
        values = as_probabilities(np.round(exact, digits) if digits else np.zeros_like(exact), exact.argmax(axis=1))
        self.link.send(self.learner, Kind.SCORES, messages.ANSWERS, {"values": values})
        return values
