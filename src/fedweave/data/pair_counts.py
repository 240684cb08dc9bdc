"""Inputs that are counted from the edges of one view: for each node, and for each pair."""

from typing import Any

import numpy as np
import scipy.sparse

from fedweave.data import digests


def one_hot(codes: np.ndarray, width: int) -> Any:
    """CSR, `[num_rows, num_columns * width]`, from `[num_rows, num_columns]`. A code of -1 sets nothing."""
    rows, columns = np.nonzero((codes >= 0) & (codes < width))
    entries = np.ones(len(rows)), (rows, columns * width + codes[rows, columns])
    return scipy.sparse.csr_array(entries, (len(codes), codes.shape[1] * width))


def _sums(keys: np.ndarray, values: Any, count: int) -> Any:
    return scipy.sparse.csr_array((np.ones(len(keys)), (keys, np.arange(len(keys)))), (count, len(keys))) @ values


def by_node(sides: np.ndarray, values: Any, count: int, *, directed: bool) -> list[np.ndarray]:
    """The sums of `values` over each node's edges: out and in, or all together."""
    out, into = (_sums(side, values, count).toarray() for side in sides)
    return [out, into] if directed else [out + into]


def by_pair(sides: np.ndarray, values: Any, asked: np.ndarray, *, directed: bool) -> list[np.ndarray]:
    """The sums of `values` over the edges that join each asked pair: forwards and backwards, or all together."""
    keys, pair = np.unique(digests.of_pairs(*sides, directed=directed), return_inverse=True)
    sums, ways = _sums(pair, values, len(keys) + 1), [asked, asked[::-1]][: 1 + directed]
    return [sums[digests.find(digests.of_pairs(*way, directed=directed), keys)].toarray() for way in ways]


def evidence(counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Counts of classes on a log scale, and how far their smoothed shares lie from the `prior`, `[labels, classes]`."""
    grouped = counts.reshape(len(counts), *prior.shape)
    shares = (grouped + prior) / (grouped.sum(axis=2, keepdims=True) + 1)
    return np.hstack([np.log1p(counts) / 2, np.log(shares / prior).reshape(counts.shape)])


def _earlier(keys: np.ndarray, times: np.ndarray, asked: np.ndarray, moments: np.ndarray) -> list[np.ndarray]:
    """For each asked key: how many entries have it strictly before that moment, and how recent the last one is."""
    _, number = np.unique(np.concatenate([keys, asked]), return_inverse=True)
    _, rank = np.unique(np.concatenate([times, moments]), return_inverse=True)
    span = len(rank) + 1
    entries, questions = np.split(number * span + rank, [len(keys)])
    order = np.argsort(entries)
    end = np.searchsorted(entries[order], questions)
    count = end - np.searchsorted(entries[order], questions // span * span)
    with np.errstate(invalid="ignore"):
        wait = np.where(count > 0, moments - np.append(times[order], 0)[end - 1], np.inf)
    return [np.log1p(count) / 2, 4 / (4 + np.log1p(np.nan_to_num(wait, nan=np.inf, posinf=np.inf)))]


HISTORY = 12


def history(sides: np.ndarray, times: np.ndarray, shown: np.ndarray, *, directed: bool) -> np.ndarray:
    """`[num_rows, HISTORY]`: the earlier edges of each row's ends and of the pair, up to its very moment."""
    edges, when = sides[:, shown], times[shown]
    if not directed:
        edges, when = np.hstack([edges, edges[::-1]]), np.tile(when, 2)
    of_ends = [np.stack(_earlier(side, when, end, times), 1) for end in sides for side in edges]
    if not directed:
        of_ends = [one(of_ends[0], of_ends[2]) for one in (np.minimum, np.maximum)] * 2
    keys = digests.of_pairs(*edges, directed=True)
    ways = (digests.of_pairs(*way, directed=True) for way in (sides, sides[::-1]))
    return np.hstack([*of_ends, *(np.stack(_earlier(keys, when, way, times), 1) for way in ways)])
