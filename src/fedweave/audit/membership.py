"""Was this record trained on? A model fits such records better than others (Yeom et al., 2018).

The attacker holds candidate records with their labels: the victim's training rows and its test rows.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from fedweave.audit.marks import auc, auc_marks, found_at
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.data.splits import TEST, TRAIN
from fedweave.store.result import Finding
from fedweave.tasks import Task
from fedweave.tasks.classification import Classification, MultiLabel
from fedweave.tasks.regression import Regression

TITLE = "Membership inference from the model"
_FEWEST = 5


def _fit(task: Task, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Minus each row's loss."""
    if isinstance(task, Classification):
        return np.log(scores[np.arange(len(y)), y[:, 0].astype(int)] + 1e-300)
    if isinstance(task, MultiLabel):
        return np.nanmean(np.log(1 - np.abs(y - scores) + 1e-300), axis=1)
    return -np.nanmean(np.square(y - scores), axis=1)


def infer_members(
    scene: Scene, labels_of: Callable[[str], np.ndarray], fit: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Iterator[Finding]:
    """`labels_of` takes a party's name. `fit` takes scores and labels, and is higher for a row where they agree."""
    task = scene.config.task
    for attacker, victim in scene.pairs():
        data = scene.parties[victim]
        y = labels_of(victim)
        predictable = ~(y[:, 0] >= task.width) if isinstance(task, Classification) else True
        groups = [np.flatnonzero(data.rows(split) & predictable) for split in (TRAIN, TEST)]
        if min(map(len, groups)) < _FEWEST:
            continue
        members, others = (fit(scene.scores(victim)[rows], y[rows]) for rows in groups)
        alone = scene.scores_alone(attacker, victim)
        unaided = 0.5 if alone is None else auc(*(fit(alone[rows], y[rows]) for rows in groups))
        yield Finding(
            attack="membership inference",
            source="the trained model",
            role=attacker,
            victim=victim,
            baseline_is="a model trained on its own data" if unaided > 0.5 else "a coin",
            **auc_marks(auc(members, others), len(members), len(others), unaided),
            more={"share found at 1% false alarms": found_at(members, others, 0.01)},
        )


def attack(scene: Scene) -> Iterator[Finding]:
    task = scene.config.task
    labels = scene.schema.labels
    if not (isinstance(task, Classification | MultiLabel | Regression) and (labels.classes or labels.scalings)):
        raise NotApplicableError("it needs labels that all parties share")
    return infer_members(scene, scene.labels, partial(_fit, task))
