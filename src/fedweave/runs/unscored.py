"""The rows that `predict` leaves without a score, and why."""

import numpy as np

from fedweave.data.cells import show_id
from fedweave.data.party import PartyData
from fedweave.features.detection import settings
from fedweave.features.graphs import settings as graphs
from fedweave.settings.base import Settings


def unscored_rows(job: Settings, scores: np.ndarray) -> np.ndarray:
    """Their numbers. A picture's scores have gaps where it has fewer boxes than it may have."""
    if job.task == settings.TASK:
        return np.zeros(0, int)
    return np.flatnonzero(np.isnan(scores).any(axis=1))


def _cause(job: Settings, data: PartyData) -> str:
    if job.setting == "vertical":
        others = " or ".join(name for name in job.parties if name != data.name)
        return f"{others} does not hold their ids, and the model needs every party's columns"
    if job.task in graphs.TASKS:
        return "their structures do not parse" if graphs.has_molecules(job) else "they have no nodes"
    return "the model's output for them is not a number"


def about_unscored(job: Settings, data: PartyData, rows: np.ndarray) -> list[str]:
    if not len(rows):
        return []
    return [
        f"{data.source}: {len(rows):,} of {len(data.ids):,} rows have no score, since {_cause(job, data)}; "
        f"the first is {show_id(data.ids, rows[0])}"
    ]
