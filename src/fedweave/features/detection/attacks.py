"""Was this picture trained on? In place of a loss, the attacker asks how sure the model is of the true boxes."""

from collections.abc import Iterator

import numpy as np

from fedweave.audit import membership, updates
from fedweave.audit.runner import Attacks
from fedweave.audit.scene import Scene
from fedweave.features.detection.model import unpadded
from fedweave.features.detection.roles import true_boxes
from fedweave.features.detection.task import FOUND, TRUE, Detection, hits
from fedweave.settings.base import Settings
from fedweave.store.result import Finding


def _sureness(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    pairs = ((unpadded(found, FOUND), unpadded(truth, TRUE)) for found, truth in zip(scores, y, strict=True))
    return np.array([found[hits(found, truth), 1].sum() / max(len(truth), 1) for found, truth in pairs])


def _infer_members(scene: Scene) -> Iterator[Finding]:
    task = scene.config.task
    assert isinstance(task, Detection)
    return membership.infer_members(
        scene, lambda name: true_boxes(scene.parties[name].content, task.classes), _sureness
    )


def attacks(job: Settings) -> Attacks:
    return {membership.TITLE: _infer_members, updates.TITLE: updates.attack_on_augmented_rows}
