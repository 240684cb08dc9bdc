"""Under `exact`: the features and labels of foreign neighbours, from the vectors that cross the border.

A first layer sends xW for each such node, up to a factor, and every party knows W. Each round adds
equations, until they settle x. The last layer's gradient for a neighbour is negative in its class alone.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse.linalg

from fedweave.audit.marks import compared, cosines, recovered
from fedweave.audit.neighbours import BY_OWN_FEATURES, BY_OWN_LABELS, MOST_ROWS, beside, own_beliefs
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.comm.collectives import BOUNDARY_GRADIENTS, BOUNDARY_VECTORS
from fedweave.data.splits import TRAIN
from fedweave.nn import GNN
from fedweave.protocols.horizontal.training import WEIGHTS
from fedweave.store.audit import Finding
from fedweave.tasks.classification import Classification

TITLE = "Features and labels from boundary vectors"
_MOST_FEATURES = 10_000


def _equations(scene: Scene, attacker: str, victim: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each round, W and the victim's first vectors. Those of a validation pass have no dropout."""
    validates = any(sizes.val for sizes in scene.trained[attacker].layout.sizes.values())
    for order, messages in scene.recording.rounds(attacker, WEIGHTS):
        vectors = (one.payload["rows"] for sender, one in messages if (sender, one.tag) == (victim, BOUNDARY_VECTORS))
        if (first := next(vectors, None)) is not None and not order["final"] and (order["round"] or not validates):
            model = scene.model_at(order)
            if not isinstance(model, GNN):
                return
            weight = model.get_parameter("layers.0.project.weight").detach().cpu().double().numpy()
            if len(weight) == first.shape[1]:
                yield weight, first


def _features(scene: Scene, attacker: str, victim: str) -> Iterator[Finding]:
    here, there = scene.borders(attacker, victim)
    if scene.schema.features.width > _MOST_FEATURES or not (equations := list(_equations(scene, attacker, victim))):
        return
    senders = scene.sample(np.arange(len(there.senders)), MOST_ROWS)
    weights = np.vstack([weight for weight, _ in equations])
    vectors = np.vstack([rows[senders].T for _, rows in equations]).astype(float)
    guesses = np.linalg.lstsq(weights, vectors, rcond=1e-7)[0].T
    own, truth = scene.features(attacker, here.receivers), scene.features(victim, there.senders[senders])
    # A GCN scales by the node's degree. Features are centred, or else sum to 1, so the factor hides nothing.
    if scene.schema.features.mostly_sparse:
        guesses /= np.maximum(np.abs(guesses).sum(axis=1, keepdims=True), 1e-300)
    centre = own.mean(axis=0) * scene.schema.features.mostly_sparse
    yield Finding(
        attack="feature recovery",
        source=BOUNDARY_VECTORS,
        role=attacker,
        victim=victim,
        baseline_is=BY_OWN_FEATURES,
        **recovered(cosines(guesses, truth, centre), cosines(beside(here, senders, own), truth, centre)),
    )


def _labels(scene: Scene, attacker: str, victim: str) -> Iterator[Finding]:
    (here, there), task = scene.borders(attacker, victim), scene.recipe.task
    gradients = scene.recording.payloads(attacker, BOUNDARY_GRADIENTS, victim)
    if not (isinstance(task, Classification) and gradients and gradients[0]["rows"].shape[1] == task.width):
        return
    trains = scene.parties[victim].rows(TRAIN)[there.receivers]
    if not trains.any():
        return
    # Each row sums over the victim's nodes that one own node points at, so they are told apart by least squares.
    edges, columns = here.outgoing.T, gradients[0]["rows"].astype(float).T
    parts = [scipy.sparse.linalg.lsqr(edges, column, atol=1e-10, btol=1e-10)[0] for column in columns]
    truth = scene.labels(victim)[there.receivers, 0]
    unaided = (here.outgoing @ own_beliefs(scene, attacker)[here.senders]).argmax(axis=1)
    yield Finding(
        attack="label inference",
        source=BOUNDARY_GRADIENTS,
        role=attacker,
        victim=victim,
        measure="share of training labels guessed",
        baseline_is=BY_OWN_LABELS,
        **compared((np.argmin(parts, axis=0) == truth)[trains], (unaided == truth)[trains]),
    )


def attack(scene: Scene) -> Iterator[Finding]:
    if scene.job.cross_edges != "exact" or not scene.job.task.startswith("node"):
        raise NotApplicableError('only node tasks under privacy.cross_edges = "exact" send them')
    if scene.job.model.name == "nodeformer":
        raise NotApplicableError("it has no attack on NodeFormer's, which are as raw as any other model's")
    scene.require_plain_graph()
    for attacker, victim in scene.pairs():
        yield from _features(scene, attacker, victim)
        yield from _labels(scene, attacker, victim)
