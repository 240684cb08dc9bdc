"""The common rows of a vertical job, in the order in which its messages have them."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from fedweave.audit.marks import auc, auc_marks, class_marks
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.core.vertical.members import plan_of
from fedweave.data import cells
from fedweave.data.joining import common
from fedweave.data.splits import TRAIN
from fedweave.protocols.vertical_plan import Plan
from fedweave.store.audit import Finding
from fedweave.tasks.classification import Classification


def plan_in(scene: Scene) -> Plan:
    return plan_of(next(iter(scene.trained.values())).layout)


def common_rows(scene: Scene, holder: str, party: str) -> np.ndarray:
    keys = common([scene.parties[name].content.keys for name in plan_in(scene).members(holder)])
    return cells.positions(keys.take(pc.sort_indices(keys)), scene.parties[party].content.keys)


def training_mask(scene: Scene, holder: str) -> np.ndarray:
    return scene.parties[holder].rows(TRAIN)[common_rows(scene, holder, holder)]


def providers_and_labels(scene: Scene) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each attacker, a holder of one column of classes in whose model it is, and the labels of their common rows."""
    plan = plan_in(scene)
    holders = [name for name in plan.holders if isinstance(scene.trained[name].config.task, Classification)]
    if not holders:
        raise NotApplicableError("it needs a holder with one column of classes")
    for holder in holders:
        y = scene.labels(holder)[common_rows(scene, holder, holder), 0]
        y[y >= scene.trained[holder].config.task.width] = np.nan
        yield from ((party, holder, y) for party in plan.members(holder)[1:])


def either_way(scores: np.ndarray, y: np.ndarray) -> float:
    """AUC. One known label would tell the attacker which end is which."""
    value = auc(scores[y == 1], scores[y == 0])
    return max(value, 1 - value)


def guessed_labels(
    scene: Scene,
    party: str,
    holder: str,
    source: str,
    scores: np.ndarray,
    y: np.ndarray,
    without: np.ndarray | None = None,
) -> Iterator[Finding]:
    """Marks scores for the common rows, NaN where there is no guess. `without` has those made from no message."""
    asked = ~np.isnan(scores[:, 0] + y)
    train = training_mask(scene, holder)
    fresh = asked & ~train
    asked = asked & train
    if len(set(y[asked])) < 2:
        return
    more = {}
    if scores.shape[1] > 1:
        marks = class_marks(scores[asked], y[asked], None if without is None else without[asked])
    else:
        unaided = 0.5 if without is None else either_way(without[asked, 0], y[asked])
        positives = int(y[asked].sum())
        marks = auc_marks(either_way(scores[asked, 0], y[asked]), positives, int(asked.sum()) - positives, unaided)
        if len(set(y[fresh])) > 1:
            more["AUC on rows that did not train"] = either_way(scores[fresh, 0], y[fresh])
    yield Finding(
        attack="label inference",
        source=source,
        role=party,
        victim=holder,
        baseline_is="a coin" if without is None else "its own columns and those labels",
        more=more,
        **marks,
    )
