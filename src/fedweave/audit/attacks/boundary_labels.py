"""Under `exact`: the labels of foreign neighbours. The last layer's gradient for one is negative in its class alone."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse.linalg

from fedweave.audit.marks import class_marks
from fedweave.audit.neighbours import BY_OWN_LABELS, own_beliefs
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.comm.collectives import BOUNDARY_GRADIENTS
from fedweave.data.splits import TRAIN
from fedweave.store.audit import Finding
from fedweave.tasks.classification import Classification

TITLE = "Labels from boundary gradients"


def _labels(scene: Scene, attacker: str, victim: str) -> Iterator[Finding]:
    (here, there) = scene.borders(attacker, victim)
    task = scene.config.task
    gradients = scene.recording.payloads(attacker, BOUNDARY_GRADIENTS, victim)
    if not (gradients and gradients[0]["rows"].shape[1] == task.width):
        return
    trains = scene.parties[victim].rows(TRAIN)[there.receivers]
    truth = scene.labels(victim)[there.receivers, 0]
    if len(set(truth[trains])) < 2:
        return
    # Each row sums over the victim's nodes that one own node points at, so they are told apart by least squares.
    edges = here.outgoing.T
    columns = gradients[0]["rows"].astype(float).T
    parts = [scipy.sparse.linalg.lsqr(edges, column, atol=1e-10, btol=1e-10)[0] for column in columns]
    guesses = -np.column_stack(parts)
    votes = here.outgoing @ own_beliefs(scene, attacker)[here.senders]
    unaided = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-300)
    yield Finding(
        attack="label inference",
        source=BOUNDARY_GRADIENTS,
        role=attacker,
        victim=victim,
        baseline_is=BY_OWN_LABELS,
        **class_marks(guesses[trains], truth[trains], unaided[trains]),
    )


def attack(scene: Scene) -> Iterator[Finding]:
    scene.require_boundary_vectors()
    if not isinstance(scene.config.task, Classification):
        raise NotApplicableError("it needs one column of classes")
    for attacker, victim in scene.pairs():
        yield from _labels(scene, attacker, victim)
