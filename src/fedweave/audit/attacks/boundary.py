"""Under `exact`: the features of foreign neighbours, from the vectors that cross the border.

A first layer sends xW for each such node, up to a factor, and every party knows W. Each round adds
equations, until they settle x.
"""

from collections.abc import Iterator

import numpy as np

from fedweave.audit.marks import cosines, recovered
from fedweave.audit.neighbours import BY_OWN_FEATURES, MOST_ROWS, beside
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.comm.collectives import BOUNDARY_VECTORS
from fedweave.nn import GNN
from fedweave.nn.layers import SAGELSTMLayer
from fedweave.store.audit import Finding
from fedweave.training.plan import WEIGHTS

TITLE = "Features from boundary vectors"
_MOST_FEATURES = 10_000


def _equations(scene: Scene, attacker: str, victim: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each round, W and the victim's first vectors. Those of a validation pass have no dropout."""
    validates = any(sizes.val for sizes in scene.trained[attacker].layout.sizes.values())
    for order, messages in scene.recording.rounds(attacker, WEIGHTS):
        vectors = (one.payload["rows"] for sender, one in messages if (sender, one.tag) == (victim, BOUNDARY_VECTORS))
        first = next(vectors, None)
        if first is not None and not order["final"] and (order["round"] or not validates):
            model = scene.model_at(order)
            if not isinstance(model, GNN):
                return
            layer = "narrow" if isinstance(model.layers[0], SAGELSTMLayer) else "project"
            weight = model.get_parameter(f"layers.0.{layer}.weight").detach().cpu().double().numpy()
            if len(weight) == first.shape[1]:
                yield weight, first


def _features(scene: Scene, attacker: str, victim: str) -> Iterator[Finding]:
    here, there = scene.borders(attacker, victim)
    equations = list(_equations(scene, attacker, victim))
    if not equations:
        return
    senders = scene.sample(np.arange(len(there.senders)), MOST_ROWS)
    weights = np.vstack([weight for weight, _ in equations])
    vectors = np.vstack([rows[senders].T for _, rows in equations]).astype(float)
    guesses = np.linalg.lstsq(weights, vectors, rcond=1e-7)[0].T
    own = scene.features(attacker, here.receivers)
    truth = scene.features(victim, there.senders[senders])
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


def attack(scene: Scene) -> Iterator[Finding]:
    scene.require_boundary_vectors()
    scene.require_coordinator()
    if scene.job.model.aggregator == "pool":
        raise NotApplicableError("it has no attack on the pool aggregator's, which are as raw as any other model's")
    if scene.schema.features.width > _MOST_FEATURES:
        raise NotApplicableError(f"it solves for {_MOST_FEATURES:,} features at most")
    for attacker, victim in scene.pairs():
        yield from _features(scene, attacker, victim)
