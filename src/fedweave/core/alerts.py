"""A party's queue of alerts: the rows most likely to be of the class of interest, within `report.alert_budget`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedweave.core.attribution.base import Attribution, evenly
from fedweave.core.attribution.words import Wording
from fedweave.tasks.classification import Classification
from fedweave.training.config import TrainingConfig

REASONS = 3
_MOST_USUAL = 256
_NOTHING = 1e-9
"""A part of this size is rounding."""


class Queue(NamedTuple):
    rows: np.ndarray
    scores: np.ndarray
    reasons: list[list[str]]
    """The names of each row's leading inputs."""
    wording: Wording
    only: str | None = None
    """What the reasons explain, if not the whole score."""


def alert_column(config: TrainingConfig) -> int | None:
    """The score by which alerts are ranked. None if the job asks for no queue, or this party's labels give none."""
    task = config.task
    if not config.job.report.alert_budget:
        return None
    if isinstance(task, Classification):
        return (1 if task.alert_class is None else task.alert_class) if task.alert_budget else None
    return task.width - 1 if config.job.extensions.task else None


def queue_sizes(config: TrainingConfig, rows: int) -> tuple[int, int]:
    """Of so many scored rows: the alerts, as the alert metrics count them, and the usual rows to compare them with."""
    alerts = min(rows, max(1, round((config.job.report.alert_budget or 0) * rows)))
    return alerts, min(rows - alerts, _MOST_USUAL)


def ranked(config: TrainingConfig, scores: np.ndarray, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Among the scored rows under the mask: the alerts, from the highest score down, and some usual rows of all scores.

    Rows of one score keep their order.
    """
    own = scores[:, alert_column(config)]
    rows = np.flatnonzero(asked & ~np.isnan(own))
    rows = rows[np.argsort(-own[rows], kind="stable")]
    alerts, usual = queue_sizes(config, len(rows))
    return rows[:alerts], evenly(rows[alerts:], usual)


def leading(attribution: Attribution) -> list[list[str]]:
    """For each row, the inputs that raise its score, the strongest first. One is spare, as two may read alike."""
    order = np.argsort(-attribution.parts, axis=1, kind="stable")[:, : REASONS + 1]
    raises = np.take_along_axis(attribution.parts, order, axis=1) > _NOTHING
    return [[attribution.names[one] for one in inputs[kept]] for inputs, kept in zip(order, raises, strict=True)]


def _as_text(reason: str) -> str:
    """A spreadsheet would take it for a formula."""
    return f"'{reason}" if reason.lstrip().startswith(("=", "+", "-", "@")) else reason


def reason_columns(wording: Wording, rows: np.ndarray, names: Sequence[Sequence[str]]) -> dict[str, list[str | None]]:
    """A cell is empty where no further input raises the score."""
    texts = [
        [*dict.fromkeys(_as_text(str(wording.of(name, row))) for name in own), *[None] * REASONS]
        for row, own in zip(rows.tolist(), names, strict=True)
    ]
    return {f"reason_{place + 1}": [one[place] for one in texts] for place in range(REASONS)}
