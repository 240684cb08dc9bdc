"""Column statistics on shares, where a coordinator that sits at no party can deal."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fedweave.crypto.masks import add_masks
from fedweave.crypto.rings import RING64
from fedweave.data.pool import Column, Pool, Total, from_ladder, ladder, own_moments, tails
from fedweave.mpc import Mpc, Shared, encode

STATISTICS = "column statistics"

Margins = Callable[[np.ndarray], np.ndarray]
"""Gives a party's whole numbers for `[candidates, items]` places on a grid."""

_AT_ONCE = 2**14
"""Comparisons that take about as long as one more step of a search."""
_COUNT_BITS = 40
_SIZES = np.append(0, np.ldexp(1 + np.arange(16) / 16, np.arange(-64, 128)[:, None]))
_SIZE_LIMITS = np.square((_SIZES[1:] + _SIZES[:-1]) / 2)
_PLACES = 16
"""A mean is told to this part of the deviation."""
_MOST_MOVES = 16
_ROUNDING = 1e-13


def _among(columns: Column, chosen: np.ndarray) -> Column:
    return lambda index: columns(chosen[index])


class SharesPool(Pool):
    """Counts and histograms stay shared. Only comparisons with them are opened, and then sums over enough rows.

    Args:
        joined: gives this role's `Mpc`, which is made when it is first needed.
    """

    def __init__(self, total: Total, least: int, rows: int, joined: Callable[[], Mpc]) -> None:
        super().__init__(total, least, rows)
        self._joined = joined

    def _summed(self, own: np.ndarray) -> Shared:
        """Under the masks of a secure sum, so that those who collude to read the shares still get only the total."""
        mpc = self._joined()
        link = mpc.link
        encoded = own.astype(np.uint64).ravel()
        for peer in link.mask_neighbours(link.parties) if link.name in mpc.parties else ():
            secret, number = link.next_mask(peer)
            add_masks(encoded, RING64, link.name, {peer: secret}, number)
        return mpc.total(own.shape, encoded.reshape(own.shape))

    def _reached(self, own: np.ndarray, limits: np.ndarray | int, width: int) -> np.ndarray:
        """Opens how many of the sums along the first axis are at least their limit."""
        mpc = self._joined()
        return mpc.publish(mpc.numbers(~mpc.below(self._summed(own) - limits, [0], width)[0]).sum(0), STATISTICS)

    def _search(self, margins: Margins, size: int, items: int, limits: np.ndarray | int, width: int) -> np.ndarray:
        """For each item, at how many of `size` places the summed margins reach the limit. They must fall."""
        steps = next((count for count in (1, 2) if items * size ** (1 / count) <= _AT_ONCE), 3)
        base = math.ceil((size + 1) ** (1 / steps))
        found = np.zeros(items, np.int64)
        for stride in (base**power for power in reversed(range(steps if items else 0))):
            places = found + stride * np.arange(1, base)[:, None] - 1
            found += stride * self._reached(margins(np.minimum(places, size - 1)), limits, width)
        return np.minimum(found, size)

    def reach(self, counts: np.ndarray, limits: np.ndarray | int) -> np.ndarray:
        return self._reached(counts[None], limits, _COUNT_BITS) > 0 if counts.size else np.zeros(counts.shape, bool)

    def sizes(self, histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.least == 1:
            return super().sizes(histograms)
        count, size = histograms.shape
        ranks = ladder(self.least, self.rows)
        own = tails(histograms)
        columns = np.repeat(np.arange(count), len(ranks))
        bins = self._search(lambda at: own[columns, at], size, len(columns), np.tile(ranks, count), _COUNT_BITS)
        bins = bins.reshape(count, len(ranks))
        return from_ladder(bins, ranks, size), bins[:, 0] > 1


class PairPool(SharesPool):
    """Between two parties, of which either could take its own part from an exact sum. None is opened."""

    opens_sums = False

    def _quotients(self, sums: np.ndarray, counts: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """How many of the rising, positive `limits` each pooled quotient reaches. With no count, none."""

        def margins(at: np.ndarray) -> np.ndarray:
            return encode(np.clip(sums / limits[at], -(2.0**36), 2.0**36) - counts, 12)

        return self._search(margins, len(limits), len(sums), 1, 52)

    def counts(self, own: np.ndarray) -> np.ndarray:
        """To within 6%. A count under `least` is told as that."""
        steps = np.floor(self.least * np.ldexp(1 + np.arange(8) / 8, np.arange(self.rows.bit_length())[:, None]))
        told = np.unique(np.append(0, steps)).astype(np.int64)
        limits = np.append(1, (told[2:] + told[1:-1] + 1) // 2)
        flat = own.ravel().astype(np.int64)
        takes_limits = self._joined().first
        reached = self._search(lambda at: flat - takes_limits * limits[at], len(limits), len(flat), 0, _COUNT_BITS)
        return told[reached].reshape(own.shape)

    def root_mean_squares(self, counts: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """To within 3%."""
        return _SIZES[self._quotients(squares, counts, _SIZE_LIMITS)]

    def moments(
        self, columns: Column, centres: Sequence[float], weights: Column | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each centre moves towards its mean, until that lies within the deviation."""
        means = np.array(centres, float)
        deviations = np.zeros(len(means))
        moving = np.arange(len(means))
        limits = (np.arange(-_PLACES, _PLACES) + 0.5) / _PLACES + 2
        for _ in range(_MOST_MOVES):
            counts, offsets, squares = own_moments(
                _among(columns, moving), means[moving].tolist(), weights and _among(weights, moving)
            )
            sizes = self.root_mean_squares(counts, squares)
            varies = sizes > _ROUNDING * np.abs(means[moving])
            moving = moving[varies]
            sizes = sizes[varies]
            counts = counts[varies]
            shifts = self._quotients(offsets[varies] / sizes + 2 * counts, counts, limits) / _PLACES - 1
            means[moving] += shifts * sizes
            is_near = np.abs(shifts) <= 0.5
            deviations[moving[is_near]] = (sizes * np.sqrt(1 - shifts**2))[is_near]
            moving = moving[~is_near]
            if not len(moving):
                break
        return means, deviations
