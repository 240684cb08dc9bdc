"""The sign of each column that the trees of a horizontal job read."""

from collections.abc import Sequence

import numpy as np

from fedweave.data.monotone import own_signs, summarised
from fedweave.training.config import TrainingConfig
from fedweave.trees.monotone import BARRED

_FOLLOWS = {"mean": 1, "least": 1, "most": 1, "mean rank": 1, "high end": 1, "low end": -1}
"""How each statistic over neighbours moves when one of their values rises. A deviation can move either way."""


def column_signs(config: TrainingConfig, own: Sequence[str], derived: Sequence[str], width: int) -> np.ndarray | None:
    """For `width` columns, these first. A node is its neighbours' neighbour, so their values count too."""
    monotone = config.model.monotone
    if not monotone:
        return None
    signs = own_signs(monotone, own)
    for statistic, column in (summarised(config.schema, name) for name in derived):
        (sign,) = own_signs(monotone, [column])
        signs.append(sign and (sign * _FOLLOWS[statistic] if statistic in _FOLLOWS else BARRED))
    return np.pad(np.array(signs, int), (0, width - len(signs)))
