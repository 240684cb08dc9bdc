"""Monotone bins: neighbours whose odds go the wrong way are joined (Ayer et al., 1955)."""

import numpy as np


def joined_until_monotone(bad: np.ndarray, good: np.ndarray, sign: int) -> np.ndarray:
    """For bins in their order, the place of the first one in each one's run. A bin without rows joins a neighbour."""

    def is_in_order(start: int, middle: int, end: int) -> bool:
        runs = [(bad[run].sum(), good[run].sum()) for run in (slice(start, middle), slice(middle, end))]
        before, after = (max(bads, 0.5) / max(goods, 0.5) for bads, goods in runs)
        return all(map(sum, runs)) and sign * (after - before) > 0

    starts: list[int] = []
    for place in range(len(bad)):
        starts.append(place)
        while len(starts) > 1 and not is_in_order(starts[-2], starts[-1], place + 1):
            starts.pop()
    return np.repeat(starts, np.diff([*starts, len(bad)]))
