"""The lots by which ratings are held out. Every role can draw them, for any user and item."""

import numpy as np

from fedweave.data import digests
from fedweave.job import Job


def held_out_by_lot(job: Job, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """`[2, count]`: whether each pair of digests tests and whether it validates, where no column says so."""
    lots = digests.lots(digests.of_pairs(users, items, directed=True), "rating split", job.seed)
    return np.stack([lots >= 1 - job.training.test, lots < job.training.validation])
