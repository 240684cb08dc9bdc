"""Under `scores`: the features and labels of foreign neighbours, from the first sums that they send.

Many sums have a single term, and so show one node's score. That is a guess of the label,
and a map from scores to features can be learned on the attacker's own nodes.
"""

from collections.abc import Iterator

import numpy as np

from fedweave.audit.marks import class_marks, cosines, recovered, ridge
from fedweave.audit.neighbours import BY_OWN_FEATURES, BY_OWN_LABELS, MOST_ROWS, beside, own_beliefs
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.data.cross_edges import Border
from fedweave.data.splits import TEST, TRAIN
from fedweave.features.nodes.propagation import SCORE_SUMS
from fedweave.store.audit import Finding
from fedweave.tasks.classification import Classification

TITLE = "Features and labels from neighbours' scores"


def _single_scores(border: Border, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions among the peer's senders of the nodes that are alone in some sum, and their scores."""
    edges = border.incoming
    rows = np.flatnonzero((np.diff(edges.indptr) == 1) & (sums[:, -1] > 0))
    senders, first = np.unique(edges.indices[edges.indptr[rows]], return_index=True)
    return senders, sums[rows[first], :-1] / sums[rows[first], -1:]


def _features(scene: Scene, attacker: str, victim: str, senders: np.ndarray, scores: np.ndarray) -> Finding:
    here, there = scene.borders(attacker, victim)
    taught = scene.sample(np.arange(len(scene.parties[attacker].ids)), 5 * MOST_ROWS)
    own = scene.features(attacker, taught)
    own_scores = scene.trained[attacker].fit.prediction.scores[taught]
    centre = own.mean(axis=0)
    edges = scene.parties[attacker].edges.adjacency[taught][:, taught].tocoo()
    decode = ridge(own_scores, own)
    nearby = beside(here, senders, scene.features(attacker, here.receivers))
    # How much of what scores do not explain is shared along an edge, among the attacker's own nodes.
    pairs = scene.sample(np.arange(edges.nnz), MOST_ROWS)
    left = (own - decode(own_scores))[edges.row[pairs]]
    right = own[edges.col[pairs]] - centre
    shared = np.sum(left * right) / max(np.sum(right * right), 1e-300)
    truth = scene.features(victim, there.senders[senders])
    guesses = decode(scores) + shared * (nearby - centre)
    return Finding(
        attack="feature recovery",
        source=SCORE_SUMS,
        role=attacker,
        victim=victim,
        baseline_is=BY_OWN_FEATURES,
        **recovered(cosines(guesses, truth, centre), cosines(nearby, truth, centre)),
    )


def _labels(scene: Scene, attacker: str, victim: str, senders: np.ndarray, scores: np.ndarray) -> Iterator[Finding]:
    (here, there) = scene.borders(attacker, victim)
    data = scene.parties[victim]
    rows = there.senders[senders]
    truth = scene.labels(victim)[rows, 0]
    trains = data.rows(TRAIN)[rows]
    tests = data.rows(TEST)[rows]
    if len(set(truth[trains])) < 2:
        return
    unaided = beside(here, senders, own_beliefs(scene, attacker)[here.receivers])
    tests = tests & (truth < scores.shape[1])
    more = {}
    if len(set(truth[tests])) > 1:
        more["the same for nodes that never trained"] = class_marks(scores[tests], truth[tests])["value"]
    yield Finding(
        attack="label inference",
        source=SCORE_SUMS,
        role=attacker,
        victim=victim,
        baseline_is=BY_OWN_LABELS,
        more=more,
        **class_marks(scores[trains], truth[trains], unaided[trains]),
    )


def attack(scene: Scene) -> Iterator[Finding]:
    if scene.job.cross_edges != "scores" or not scene.job.task.startswith("node"):
        raise NotApplicableError('it is for node tasks under privacy.cross_edges = "scores"')
    scene.require_plain_graph()
    for attacker, victim in scene.pairs():
        messages = scene.recording.payloads(attacker, SCORE_SUMS, victim)
        if not messages:
            continue
        senders, scores = _single_scores(scene.borders(attacker, victim)[0], messages[0]["sums"])
        chosen = scene.sample(np.arange(len(senders)), MOST_ROWS)
        if len(chosen):
            yield _features(scene, attacker, victim, senders[chosen], scores[chosen])
            if isinstance(scene.config.task, Classification):
                yield from _labels(scene, attacker, victim, senders, scores)
