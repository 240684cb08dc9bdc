"""Rows that are pairs of nodes: edges to classify, and links to learn from, measure and score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells, digests
from fedweave.data.cells import ID_JOINER, Words
from fedweave.data.edge_list import EdgeList, joined, texts
from fedweave.data.edges import NOBODY, CrossEdges
from fedweave.data.network import Network
from fedweave.data.node_types import encode_nodes
from fedweave.data.party import Part, PartyData
from fedweave.data.schema import Schema

EDGE, NON_EDGE, ASKED, STRAY = range(4)
"""What a row is: listed, drawn to be measured against, from the `pairs` table, or listed with no own end."""
INSIDE = -1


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
