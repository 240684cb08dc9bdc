"""Are these two nodes linked? A GNN makes the predictions of neighbours alike (He et al., 2021).

The attacker is taken to have got hold of the victim's predictions, and asks about edges inside that party.
Like features alone predict links, so the baseline is the same attack on a model that saw no edge.
"""

from collections.abc import Iterator

import numpy as np

from fedweave.audit.marks import auc, auc_marks, unit_rows
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.store.audit import Finding

TITLE = "Link stealing from predictions"


def _likeness(scores: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Correlation. With one or two outputs that is always ±1, so there the distance serves."""
    if scores.shape[1] <= 2:
        return -np.abs(scores[pairs[0]] - scores[pairs[1]]).sum(axis=1)
    centred = unit_rows(scores - scores.mean(axis=1, keepdims=True))
    return np.sum(centred[pairs[0]] * centred[pairs[1]], axis=1)


def attack(scene: Scene) -> Iterator[Finding]:
    if scene.job.task not in ("node-classification", "node-regression"):
        raise NotApplicableError("it is for node classification and regression")
    scene.require_plain_graph()
    for attacker, victim in scene.pairs():
        pairs = scene.edges_and_others(scene.parties[victim].edges.adjacency)
        if not pairs:
            continue
        edges, others = pairs
        value, baseline = (
            auc(_likeness(scores, edges), _likeness(scores, others))
            for scores in (scene.trained[victim].fit.prediction.scores, scene.scores_without_edges()[victim])
        )
        yield Finding(
            attack="link stealing",
            source="the victim's predictions, if it had them",
            role=attacker,
            victim=victim,
            baseline_is="the predictions of an MLP that saw no edge" if baseline > 0.5 else "a coin",
            **auc_marks(value, edges.shape[1], others.shape[1], baseline),
        )
