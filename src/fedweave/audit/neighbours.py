"""What a party can guess of a foreign neighbour from its own nodes alone: the baseline of the attacks along edges."""

import numpy as np

from fedweave.audit.scene import Scene
from fedweave.data.cross_edges import Border
from fedweave.data.splits import TRAIN, VAL

MOST_ROWS = 2000
BY_OWN_FEATURES = "the features of its own nodes next to them"
BY_OWN_LABELS = "the labels, known or predicted, of its own nodes next to them"


def beside(border: Border, senders: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For some of the peer's nodes, the mean of `values` over the own nodes that they point at.

    `values` has a row for each of the border's receivers.
    """
    edges = border.incoming.T.tocsr()[senders]
    return (edges @ values) / np.maximum(edges.sum(axis=1), 1e-300)[:, None]


def own_beliefs(scene: Scene, attacker: str) -> np.ndarray:
    """For each of the attacker's nodes, its label as one-hot if it trains or validates, else its own model's scores."""
    data = scene.parties[attacker]
    width = scene.config.task.width
    alone = scene.scores_alone(attacker, attacker)
    beliefs = np.full((len(data.ids), width), 1 / width) if alone is None else alone.copy()
    known = data.rows(TRAIN) | data.rows(VAL)
    beliefs[known] = np.eye(width)[scene.labels(attacker)[known, 0].astype(int)]
    return beliefs
