"""Attacks on a model of edges."""

from functools import partial

import numpy as np
import scipy.sparse

from fedweave.audit import membership, results
from fedweave.audit.runner import Attacks, usual_attacks
from fedweave.audit.scene import Scene
from fedweave.data import cells
from fedweave.features.links.pairs import pairs_of
from fedweave.features.links.trees import node_columns
from fedweave.settings.base import Settings

RECORDING = results.SharesRecording


def _border(scene: Scene, attacker: str, victim: str, most: int) -> results.Border:
    """The victim's nodes that are ends of the attacker's edges."""
    own = pairs_of(scene.parties[attacker])
    other = pairs_of(scene.parties[victim]).nodes
    theirs = cells.positions(own.nodes.ids, other.ids)
    far = scene.sample(np.flatnonzero(own.nodes.far & np.append(other.listed, False)[theirs]), most)
    rows = own.sides.shape[1]
    entries = np.ones(2 * rows), (own.sides.ravel(), np.tile(np.arange(rows), 2))
    touching = scipy.sparse.csr_array(entries, (len(own.nodes), rows))[far]
    columns = np.array(list(node_columns(scene.schema, scene.parties[victim]))).reshape(-1, len(other))
    return results.Border(own.nodes.ids.take(far), touching, columns.T[theirs[far]])


def attacks(job: Settings) -> Attacks:
    if job.spec.mode is None:
        return usual_attacks(job)
    return {results.TITLE: partial(results.attack_borders, border_of=_border), membership.TITLE: membership.attack}
