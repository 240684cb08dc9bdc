"""What the holder teaches with, and how it picks a lesson that does not give its labels away."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedweave.features.transfer import model
from fedweave.features.transfer.messages import SETS, trial_rows
from fedweave.tasks.counting import rank_metrics, rank_tally

MOST_GAIN = 0.04
"""The AUC that solving a lesson may add to its scores. The promise is 0.05: the rest is room for better attacks."""
_NOISE = 0.3
"""As a share of the targets' deviation. Exact sums of a few distinct values could be taken apart, however few."""
_FEWEST_LABELS = 20
_SAVING_FOR_A_ROW = 0.03
_LEAST_SAVING = 2.0
"""The loss that the shared rows' own labels must save, to be used: for each row, and in all."""
_USUAL_DIGITS = 2
_LABELS = 0
_BELIEFS = 1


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
    def drawn(cls, y: np.ndarray, beliefs: np.ndarray, prior: np.ndarray, rng: np.random.Generator) -> "Syllabus":
        """A row without a label draws one from its beliefs, so that the labelled rows do not stand out in a sum."""
        known = y >= 0
        classes = np.where(known, y, rng.multinomial(1, beliefs).argmax(axis=1))
        targets = np.stack([np.eye(len(prior))[classes], beliefs], axis=1) - prior
        if len(y):
            targets += _NOISE * targets.std(axis=0) * rng.normal(size=targets.shape)
        if known[trial_rows(len(y))].sum() >= _FEWEST_LABELS:
            return cls(targets, y, labels_count=True)
        return cls(targets, classes, labels_count=False)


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
    blends = [[_BELIEFS], [_LABELS, _BELIEFS]] if labels_count else [[_BELIEFS]]
    best = Choice(None, model.Calibration(np.zeros(SETS), model.true_log_prior(prior, redrawn)))
    least = np.inf
    for lesson, trial in enumerate(left_out):
        if len(set(trial.marks)) < 2:
            continue
        for sets in blends:
            if np.abs(trial.scores[:, sets]).max() < 1e-6:
                continue
            calibration, loss = _calibrated(trial, sets, prior, redrawn)
            if _LABELS in sets:
                loss += max(_SAVING_FOR_A_ROW * len(trial.marks), _LEAST_SAVING)
            gain = _gain(calibration, trial, solved[: lesson + 1])
            if loss < least and gain <= MOST_GAIN:
                best = Choice(lesson, calibration, gain)
                least = loss
    return best
