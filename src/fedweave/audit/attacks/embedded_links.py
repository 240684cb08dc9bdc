"""A party's edges from the embeddings that the server gets: propagation makes those of neighbours alike."""

from collections.abc import Iterator

import numpy as np

from fedweave.audit.marks import auc, auc_marks, unit_rows
from fedweave.audit.overlaps import last_embeddings, plan_in
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.names import COORDINATOR
from fedweave.store.audit import Finding

TITLE = "Link stealing from embeddings"
SETTING = "vertical"
MODELS = ("vfgnn", "mlp")


def attack(scene: Scene) -> Iterator[Finding]:
    victims = [name for name, offer in plan_in(scene).offers.items() if offer.edges]
    if not victims:
        raise NotApplicableError("no party brings edges")
    for victim in victims:
        rows, embeddings = last_embeddings(scene, victim)
        pairs = scene.edges_and_others(scene.parties[victim].edges.adjacency[rows][:, rows])
        if pairs:
            units = unit_rows(embeddings - embeddings.mean(axis=0))
            edges, others = (np.sum(units[one[0]] * units[one[1]], axis=1) for one in pairs)
            yield Finding(
                attack="link stealing",
                source="the victim's embeddings",
                role=COORDINATOR,
                victim=victim,
                baseline_is="a coin",
                **auc_marks(auc(edges, others), len(edges), len(others)),
            )
