"""Rows that are pairs of nodes, and what of the graph each may see.

No row is scored from a view that holds its own answer.

Without a time, the training rows fall into folds, and each fold sees the answers of the others; all
other rows see those of every fold. With a time, the rows fall into periods, and each sees what came
before it began.
"""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from fedweave.data import cells, digests
from fedweave.data.cells import ID_JOINER, Words
from fedweave.data.edge_list import EdgeList, joined, texts
from fedweave.data.edges import NOBODY, CrossEdges
from fedweave.data.network import Network
from fedweave.data.node_views import encode_nodes
from fedweave.data.outliers import FEW, own_fences
from fedweave.data.party import Part, PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import TRAIN

EDGE, NON_EDGE, ASKED, STRAY = range(4)
"""What a row is: listed, drawn to be measured against, from the `pairs` table, or listed with no own end."""
INSIDE = -1

FOLDS = 5
_LATER = np.cumsum([*[1] * 8, *2.0 ** np.arange(1, 13)])
"""When views are renewed after the training period, in lengths of one of its parts."""


@dataclass(frozen=True)
class Nodes:
    """All that the rows name, and all of the party's own. The order of two nodes depends on no other node."""

    ids: pa.Array
    kind: Words
    place: np.ndarray
    """The row among the party's own nodes of that kind, or -1 for a far one."""
    listed: np.ndarray
    """Whether a node table has it, which makes the party its owner."""
    owner: np.ndarray | None
    """As `CrossEdges.far_owner`."""
    digest: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def far(self) -> np.ndarray:
        return self.place < 0


@dataclass(frozen=True)
class Marks:
    """An entry for each row."""

    role: np.ndarray
    digest: np.ndarray
    """Equal for rows that would give each other's answer away, also at different parties."""
    far_end: np.ndarray
    """0 if the source is not the party's own, 1 if the target is not, else `INSIDE`."""
    parent: np.ndarray
    """The edge for which a non-edge was drawn; for any other row, itself."""
    speaks: np.ndarray
    """Whether the party is the one that is measured on an edge that two may list. They draw lots."""
    origin: np.ndarray
    """The position of the row's party in the job."""
    copies: np.ndarray
    first: np.ndarray
    """In pooled data: how many parties list the edge, and whether this is the copy that stands for them all."""

    @classmethod
    def of(cls, role: np.ndarray, digest: np.ndarray, ends: EdgeList, nodes: Nodes, origin: int) -> "Marks":
        count = len(role)
        source, target = nodes.digest[np.stack([ends.source, ends.target])]
        far_end = np.select([nodes.far[ends.source], nodes.far[ends.target]], [0, 1], INSIDE).astype(np.int8)
        own_is_less = np.where(far_end == 0, target < source, source < target)
        speaks = (far_end == INSIDE) | (own_is_less == (digests.lots(digest, "speaker") < 0.5))
        ones = np.ones(count, np.int32)
        return cls(role.astype(np.int8), digest, far_end, np.arange(count), speaks, ones * origin, ones, ones > 0)

    @classmethod
    def joined(cls, parts: Sequence["Marks"]) -> "Marks":
        return cls(*(np.concatenate([getattr(part, one.name) for part in parts]) for one in fields(cls)))

    def take(self, rows: np.ndarray) -> "Marks":
        return Marks(*(getattr(self, one.name)[rows] for one in fields(self)))


@dataclass(frozen=True)
class Pairs:
    """The `content` of a party's data in an edge task."""

    nodes: Nodes
    own_ids: dict[str, pa.Array]
    """By kind, as written, in the order of that kind's part."""
    holdings: dict[int, np.ndarray]
    """By origin, a mask of the nodes that are that party's own."""
    ends: EdgeList
    """Of every row, as positions among `nodes`."""
    marks: Marks
    directed: bool
    numbers: dict[str, np.ndarray]
    """The edge columns from which features of nodes are derived."""

    @property
    def sides(self) -> np.ndarray:
        """`[2, num_rows]`: sources above targets."""
        return np.stack([self.ends.source, self.ends.target])

    def training_edges(self, data: PartyData) -> EdgeList:
        return self.ends.take(data.rows(TRAIN))

    def with_edges(self, change: Callable[[EdgeList], EdgeList]) -> "Pairs":
        return replace(self, ends=change(self.ends))

    def far_nodes(self) -> CrossEdges:
        """The far nodes, in the form in which their owners are looked for."""
        far = np.flatnonzero(self.nodes.far)
        none = np.zeros(0, int)
        named_in = np.zeros(len(self.nodes), int)
        for side in self.sides:
            named_in[side[::-1]] = np.arange(len(side))[::-1]
        owner = None if self.nodes.owner is None else self.nodes.owner[far]
        return CrossEdges(none, none, None, None, self.nodes.ids.take(far), owner, named_in[far], self.ends.locate)

    def features(self, parts: Mapping[str, Part], schema: Schema, dtype: str) -> tuple[Any, np.ndarray]:
        """Those of the own nodes, and the row of each node among them, or -1."""
        network = Network.of(self.own_ids, joined([]))
        nodes = self.nodes
        starts = [network.types[kind].start if kind in network.types else 0 for kind in nodes.kind.names.to_pylist()]
        rows = np.where(nodes.far, -1, nodes.kind.translate(np.array(starts, int), 0) + nodes.place)
        return encode_nodes(parts, network, schema, dtype), rows


def pairs_of(data: PartyData) -> Pairs:
    return data.content


def loss_shares(marks: Marks, *, together: bool) -> np.ndarray:
    """An edge that two parties list counts half at each. `together` says whether there are other parties."""
    return np.where(together & (marks.far_end != INSIDE), 0.5, 1 / marks.copies)


def measured(marks: Marks, *, together: bool) -> np.ndarray:
    """The rows that count in metrics that are summed over parties."""
    return marks.first & (marks.speaks | (not together))


def kinds_of(ids: pa.Array, *, typed: bool) -> Words:
    kinds = pc.list_element(pc.split_pattern(ids, ID_JOINER, max_splits=1), 0) if typed else None
    if kinds is None:
        return Words(np.zeros(len(ids), int), texts([""]))
    encoded = kinds.dictionary_encode()
    return Words(np.asarray(encoded.indices), encoded.dictionary)


def number_nodes(network: Network, ends: EdgeList) -> tuple[Nodes, EdgeList]:
    """Give each far end a number too, after the own nodes. Ends with one id but different owners are two nodes."""
    sides = np.concatenate([ends.source, ends.target]).astype(np.int64)
    own = len(network.ids)
    far = np.flatnonzero(sides < 0)
    names = pa.concat_arrays([ends.source_ids, ends.target_ids]).take(far)
    owner = np.full(len(far), NOBODY) if ends.owner is None else np.tile(ends.owner, 2)[far]
    ordered = pc.unique(names).sort()
    span = int(owner.max(initial=0)) + 2
    keys, number = np.unique(cells.positions(names, ordered).astype(np.int64) * span + owner + 1, return_inverse=True)
    sides[far] = own + number
    ids = pa.concat_arrays([network.ids, ordered.take(keys // span)])
    place = np.full(len(ids), -1)
    listed = np.zeros(len(ids), bool)
    for one in network.types.values():
        place[one.rows] = np.arange(len(one.ids))
        listed[one.rows] = one.table is not None
    owners = None if ends.owner is None else np.append(np.full(own, NOBODY), keys % span - 1)
    nodes = Nodes(ids, kinds_of(ids, typed=network.typed), place, listed, owners, digests.of_texts(ids))
    source, target = np.split(sides, 2)
    return nodes, replace(ends, source=source, target=target, owner=None)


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
