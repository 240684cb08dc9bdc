"""Means that a few wild updates cannot drag away (Yin et al., 2018).

They work value by value, and ignore the parties' row counts, which a party could overstate. Each
result lies between two honest values, so a running variance stays positive.
"""

import numpy as np

from fedweave.job import Training


def robust_mean(vectors: np.ndarray, training: Training) -> np.ndarray:
    """Of the rows of `vectors`, which are sorted in place. The median is the mean that trims all it can."""
    most = (len(vectors) - 1) // 2
    # At least one goes at each end, also in a round that some parties missed.
    cut = most if training.aggregation == "median" else min(most, max(1, training.trimmed(len(vectors))))
    vectors.sort(axis=0)
    return vectors[cut : len(vectors) - cut].mean(axis=0)
