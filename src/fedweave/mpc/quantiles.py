"""Coarse bin edges, found on shares. No count is opened.

For some ranks of each column, the digits of the value at that rank are opened from the top down. A range of values is
looked into only while it holds two of those ranks, and so at least `least` rows. An edge is the roundest number that
lies between two ranks. Where rows stand for several, the ranks count those, and `least` still counts each row once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedweave.mpc.base import Mpc
from fedweave.mpc.values import WORD, Shared, concatenate, encode

EDGES = "bin edges"
_RANK_BITS = 12


@dataclass(frozen=True)
class Counter:
    """Counts the rows of columns whose values are keys: whole numbers without a sign."""

    below: Callable[[np.ndarray, np.ndarray], Shared]
    """Given columns `[n]` and keys `[k, n]`: how many rows lie below each key."""
    known: Shared
    """By column, the rows that have a value."""
    rows: int
    """A public bound on those."""
    bits: int
    """Of a key."""
    step: int
    """The bits that are opened at a time."""
    once: "Counter | None" = None
    """If this counts each row as often as it is repeated: one that does not."""


def own_counter(
    mpc: Mpc, columns: Sequence[np.ndarray] | None, count: int, rows: int, times: Sequence[np.ndarray] | None = None
) -> Counter:
    """For columns of 64-bit keys that each party holds for rows of its own.

    Args:
        times: for each key, how often its row is repeated. Every role gives a sequence, or none does.
    """
    ordered = None if columns is None else [np.sort(column) for column in columns]
    before = None
    if columns is not None and times is not None:
        before = [np.append(0, np.cumsum(one[np.argsort(keys)])) for keys, one in zip(columns, times, strict=True)]

    def repeated(column: int, places: np.ndarray | int) -> np.ndarray | int:
        return places if before is None else before[column][places]

    def below(chosen: np.ndarray, keys: np.ndarray) -> Shared:
        own = None
        if ordered is not None:
            own = np.empty(keys.shape, np.int64)
            starts = np.searchsorted(chosen, np.arange(count + 1))
            for column in np.unique(chosen):
                cells = slice(starts[column], starts[column + 1])
                own[:, cells] = repeated(column, np.searchsorted(ordered[column], keys[:, cells]))
        return mpc.total(keys.shape, own)

    own = None if ordered is None else np.array([repeated(at, len(one)) for at, one in enumerate(ordered)], np.int64)
    once = None if times is None else own_counter(mpc, columns, count, rows)
    return Counter(below, mpc.total((count,), own), rows, 64, 4, once)


def shared_counter(mpc: Mpc, columns: Shared, bits: int) -> Counter:
    """For shared keys, `[columns, rows]`."""
    count, rows = columns.shape

    def below(chosen: np.ndarray, keys: np.ndarray) -> Shared:
        blocks = mpc.blocks(len(chosen), len(keys) * rows)
        bits_of = (mpc.below(columns[chosen[block]], keys[:, block, None], bits + 2) for block in blocks)
        return concatenate([mpc.numbers(one).sum(-1) for one in bits_of], -1)

    return Counter(below, mpc.public(np.full(count, rows)), rows, bits, 2)


def _ranks(mpc: Mpc, counter: Counter, bins: int, least: int, width: int) -> Shared:
    """`[columns, bins]`: at least `least` rows apart, and closer in the tails, where a rare class often lies."""
    spare = counter.known - bins * least
    spare = spare - mpc.multiply(spare, mpc.numbers(mpc.below(spare, [0], width)[0]))
    places = np.arange(bins) + 0.5
    shares = encode(np.float32((1 - np.cos(np.pi * places / bins)) / 2), _RANK_BITS)
    return spare[:, None] * shares + encode(places * least, _RANK_BITS)


def _hold_enough(mpc: Mpc, once: Counter, column: np.ndarray, low: np.ndarray, bits: int, least: int) -> np.ndarray:
    """Which ranges of 2^bits keys hold `least` rows. One heavy row can hold two ranks, and its value must not show."""
    last = low + WORD(2**bits - 1)
    counts = once.below(column, np.stack([low, np.maximum(last, last + WORD(1))]))
    is_thin = mpc.below(counts[1] - counts[0], [least], (once.rows + least).bit_length() + 2)[0]
    return mpc.publish(mpc.numbers(is_thin), EDGES) == 0


def _search(mpc: Mpc, counter: Counter, ranks: Shared, least: int, width: int) -> np.ndarray:
    """For each rank, the lowest key of the range in which it is known to lie."""
    low = np.zeros(ranks.shape, WORD)
    for shift in range(counter.bits - counter.step, -1, -counter.step):
        together = np.pad(low[:, 1:] == low[:, :-1], ((0, 0), (1, 1)))
        crowded = together[:, 1:] | together[:, :-1]
        if counter.once and crowded.any():
            bits = shift + counter.step
            crowded[crowded.copy()] = _hold_enough(mpc, counter.once, np.nonzero(crowded)[0], low[crowded], bits, least)
        if not crowded.any():
            break
        column, _ = np.nonzero(crowded)
        opens_cell = ~together[:, :-1][crowded]
        keys = low[crowded][opens_cell] + (np.arange(1, 2**counter.step, dtype=WORD) << WORD(shift))[:, None]
        counts = counter.below(column[opens_cell], keys)[:, np.cumsum(opens_cell) - 1]
        wanted = ranks.reshape(1, -1)[:, np.flatnonzero(crowded)]
        is_beyond = ~mpc.below(wanted - (counts << _RANK_BITS), [0], width)[0]
        low[crowded] += mpc.publish(mpc.numbers(is_beyond).sum(0), EDGES).astype(WORD) << WORD(shift)
    return low


def _between(low: np.ndarray, bits: int) -> np.ndarray:
    """One column's edges. A value that holds two ranks gets a bin of its own."""
    keys = [key for key in low.tolist() if key < 2**bits - 1]
    common = {key for key, following in pairwise(keys) if key == following}
    edges = {edge for key in common for edge in (key, key + 1)}
    for key, following in pairwise(keys):
        if not {key, following} & common:
            differing = (key ^ following).bit_length() - 1
            edges.add(following >> differing << differing)
    return np.array(sorted(edges), WORD)


def _without_thin_bins(mpc: Mpc, counter: Counter, edges: list[np.ndarray], least: int, width: int) -> list[np.ndarray]:
    sizes = np.array([len(one) for one in edges])
    column = np.repeat(np.arange(len(edges)), sizes)
    if not len(column):
        return edges
    below = counter.below(column, np.concatenate(edges)[None])[0]
    is_last = np.append(column[1:] != column[:-1], True)
    following = np.where(is_last, len(column) + column, np.arange(len(column)) + 1)
    in_bin = concatenate([below, counter.known])[following] - below
    is_full = ~mpc.below(concatenate([below[None], in_bin[None]]), [least], width)[0]
    kept = mpc.publish(mpc.numbers(mpc.all_of(is_full)), EDGES) > 0
    return [one[keep] for one, keep in zip(edges, np.split(kept, np.cumsum(sizes)[:-1]), strict=True)]


def bin_edges(mpc: Mpc, counter: Counter, bins: int, least: int) -> list[np.ndarray]:
    """By column, the keys at which the second and each later bin starts. Each bin holds at least `least` rows."""
    if not len(counter.known):
        return []
    width = (counter.rows + bins * least).bit_length() + 2
    low = _search(mpc, counter, _ranks(mpc, counter, bins, least, width), least, width + _RANK_BITS)
    return _without_thin_bins(mpc, counter.once or counter, [_between(one, counter.bits) for one in low], least, width)
