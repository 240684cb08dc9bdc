"""Attacks on a sealed model of nodes."""

from functools import partial

import numpy as np
import scipy.sparse

from fedweave.audit import membership, results
from fedweave.audit.runner import Attacks
from fedweave.audit.scene import Scene
from fedweave.data import cells
from fedweave.settings.base import Settings
from fedweave.tasks.classification import Classification, MultiLabel

RECORDING = results.SharesRecording


def _border(scene: Scene, attacker: str, victim: str, most: int) -> results.Border:
    """The victim's rows at the far end of an edge from one of the attacker's."""
    own = scene.parties[attacker]
    other = scene.parties[victim]
    cross = own.edges.cross
    theirs = cells.positions(cross.far_ids, other.ids)
    far = scene.sample(np.intersect1d(cross.far, np.flatnonzero(theirs >= 0)), most)
    entries = np.ones(len(cross.own)), (cross.far, cross.own)
    touching = scipy.sparse.csr_array(entries, (len(cross.far_ids), len(own.ids)))[far]
    has_classes = isinstance(scene.config.task, Classification | MultiLabel)
    classes = scene.labels(victim)[theirs[far], 0] if has_classes else None
    return results.Border(cross.far_ids.take(far), touching, scene.features(victim, theirs[far]), classes)


def attacks(job: Settings) -> Attacks:
    return {results.TITLE: partial(results.attack_borders, border_of=_border), membership.TITLE: membership.attack}
