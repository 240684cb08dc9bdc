"""The common rows of a vertical job, in the order in which its messages have them."""

import numpy as np
import pyarrow.compute as pc

from fedweave.audit.scene import Scene
from fedweave.data import cells
from fedweave.data.joining import common
from fedweave.job import COORDINATOR
from fedweave.protocols.vertical.members import plan_of
from fedweave.protocols.vertical.plan import EMBEDDINGS, Plan


def plan_in(scene: Scene) -> Plan:
    return plan_of(next(iter(scene.trained.values())).layout)


def common_rows(scene: Scene, holder: str, party: str) -> np.ndarray:
    keys = common([scene.parties[name].content.keys for name in plan_in(scene).members(holder)])
    return cells.positions(keys.take(pc.sort_indices(keys)), scene.parties[party].content.keys)


def last_embeddings(scene: Scene, party: str) -> tuple[np.ndarray, np.ndarray]:
    """Some of a party's rows, and the embeddings that it sent for them last: the trained ones, for the last holder."""
    values = scene.recording.latest[COORDINATOR, party, EMBEDDINGS].payload["values"][0]
    return common_rows(scene, plan_in(scene).holders[-1], party)[-len(values) :], values.astype(float)
