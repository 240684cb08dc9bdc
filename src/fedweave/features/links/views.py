"""What of the graph each row may see. No row is scored from a view that holds its own answer.

Without a time, the training rows fall into folds, and each fold sees the answers of the others; all
other rows see those of every fold. With a time, the rows fall into periods, and each sees what came
before it began.
"""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
import scipy.sparse

from fedweave.data import digests
from fedweave.data.cells import Words
from fedweave.data.outliers import FEW, own_fences
from fedweave.data.party import PartyData
from fedweave.features.links.pairs import ASKED, Pairs, pairs_of

FOLDS = 5
_LATER = np.cumsum([*[1] * 8, *2.0 ** np.arange(1, 13)])
"""When views are renewed after the training period, in lengths of one of its parts."""


@dataclass(frozen=True)
class View:
    rows: np.ndarray
    """Those that are scored from it."""
    edges: np.ndarray
    """The rows that pass messages."""
    answers: np.ndarray
    """The rows whose labels are inputs."""


def _duration(times: np.ndarray) -> float:
    """Of sorted times, without a few that lie long before all others."""
    times = own_fences(times).within(times)
    if len(times) >= 4 * FEW and times[FEW - 1] - times[0] > times[-1] - times[FEW - 1]:
        times = times[FEW - 1 :]
    return times[-1] - times[0]


def periods(times: np.ndarray, *, renewed: bool) -> list[float]:
    """When each period starts, given the times of the training rows alone."""
    times = np.sort(times[np.isfinite(times)])
    if not len(times):
        return []
    end = np.nextafter(times[-1], np.inf)
    length = _duration(times) / FOLDS
    starts = [*times[np.arange(FOLDS) * len(times) // FOLDS], end, *(end + length * _LATER if renewed else ())]
    return np.unique(starts).tolist()


def order_by_content(data: PartyData) -> np.ndarray:
    """The rows in an order that follows from what they hold. Training would amplify even the rounding of sums."""
    pairs = pairs_of(data)
    words = [*data.labels, *(data.columns.categories[name] for name in sorted(data.columns.categories))]
    keys = [one.translate(np.asarray(pc.rank(one.names), int), -1) for one in words if isinstance(one, Words)]
    return np.lexsort([*keys, pairs.nodes.digest[pairs.ends.source], pairs.marks.digest])


@dataclass(frozen=True)
class Plan:
    pairs: Pairs
    shown: np.ndarray
    """A mask of the rows that may pass messages."""
    taught: np.ndarray
    """A mask of the rows whose answers may be inputs."""
    starts: list[float]
    seed: int
    links: bool
    """Whether the answer is that the edge exists, so that a fold hides the edges themselves."""
    order: np.ndarray
    """All rows, as a view lists them."""

    def _view(self, *masks: np.ndarray) -> View:
        return View(*(self.order[mask[self.order]] for mask in masks))

    def _by_fold(self, rows: np.ndarray) -> Iterator[View]:
        pairs = self.pairs
        digest = self.pairs.marks.digest
        first = self.pairs.marks.first
        group = digests.of_pairs(*pairs.nodes.digest[pairs.sides], directed=False) if self.links else digest
        fold = (digests.lots(group, "fold", self.seed) * FOLDS).astype(int)
        home = np.where(np.isin(digest, digest[self.taught]) & (pairs.marks.role != ASKED), fold, FOLDS)
        for number in range(FOLDS + 1):
            others = first & (fold != number)
            masks = rows & (home == number), self.shown & (others if self.links else first), self.taught & others
            yield self._view(*masks)

    def _by_period(self, rows: np.ndarray, times: np.ndarray) -> Iterator[View]:
        starts = [-np.inf, *self.starts, np.inf]
        home = np.searchsorted(starts, times, "right") - 1
        for number, start in enumerate(starts):
            before = self.pairs.marks.first & (times < start)
            yield self._view(rows & (home == number), self.shown & before, self.taught & before)

    def views(self, rows: np.ndarray) -> list[View]:
        """For a mask of rows; some views may have none. The last sees all that may be seen."""
        times = self.pairs.ends.time
        return list(self._by_fold(rows) if times is None else self._by_period(rows, times))


@dataclass(frozen=True)
class Memory:
    """What a party's model keeps of the edges that it was trained with, so that they later score as they did."""

    digest: np.ndarray
    split: np.ndarray
    classes: np.ndarray
    """`[num_rows, num_labels]`: those of the training rows, else -1."""
    starts: list[float]

    def as_notes(self) -> dict[str, Any]:
        arrays = {
            "digest": self.digest.astype("<u8"),
            "split": self.split.astype("i1"),
            "classes": self.classes.astype("<i2"),
        }
        return {name: base64.b64encode(one.tobytes()).decode() for name, one in arrays.items()} | {
            "starts": self.starts
        }

    @classmethod
    def stored(cls, notes: Mapping[str, Any], labels: int) -> "Memory":
        digest, split, classes = (
            np.frombuffer(base64.b64decode(notes.get(name, "")), kind)
            for name, kind in (("digest", "<u8"), ("split", "i1"), ("classes", "<i2"))
        )
        return cls(digest, split, classes.reshape(-1, labels), list(notes.get("starts", ())))

    def of_rows(self, digest: np.ndarray) -> "Memory":
        """For the rows with these digests. A new row has no split and no class."""
        rows = digests.find(digests.distinct(digest), digests.distinct(self.digest))
        classes = np.vstack([self.classes, np.full(self.classes.shape[1], -1)])[rows]
        return Memory(digest, np.append(self.split, 0)[rows].astype(np.int8), classes, self.starts)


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
    sums = _sums(pair, values, len(keys) + 1)
    ways = [asked, asked[::-1]][: 1 + directed]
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
    edges = sides[:, shown]
    when = times[shown]
    if not directed:
        edges = np.hstack([edges, edges[::-1]])
        when = np.tile(when, 2)
    of_ends = [np.stack(_earlier(side, when, end, times), 1) for end in sides for side in edges]
    if not directed:
        of_ends = [one(of_ends[0], of_ends[2]) for one in (np.minimum, np.maximum)] * 2
    keys = digests.of_pairs(*edges, directed=True)
    ways = (digests.of_pairs(*way, directed=True) for way in (sides, sides[::-1]))
    return np.hstack([*of_ends, *(np.stack(_earlier(keys, when, way, times), 1) for way in ways)])
