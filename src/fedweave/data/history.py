"""What a party knows of its ids through time, from which its rows at any moment follow."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data.cells import ID_JOINER
from fedweave.data.clock import ALWAYS, Clock, Grain
from fedweave.data.columns import Columns, Numbers
from fedweave.data.network import Network
from fedweave.data.node_views import take_columns
from fedweave.errors import InputError
from fedweave.names import folded

MOST_NODES = 2**22
MOST_EDGES = 2**25
"""Each counts once for every moment at which it is needed."""


class At(NamedTuple):
    """Nodes of a `History`, each at a moment."""

    node: np.ndarray
    moment: np.ndarray

    def take(self, chosen: np.ndarray) -> "At":
        return At(self.node[chosen], self.moment[chosen])

    @classmethod
    def joined(cls, *parts: "At") -> "At":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def places_in(self, others: "At") -> np.ndarray:
        """The position of each among `others`, or -1."""
        both = At.joined(self, others)
        _, index = np.unique(both.moment, return_inverse=True)
        keys = both.node.astype(np.int64) * (index.max(initial=0) + 1) + index
        own, theirs = (pa.array(part) for part in np.split(keys, [len(self.node)]))
        return np.asarray(pc.fill_null(pc.index_in(own, value_set=theirs), -1), np.int64)

    def distinct(self) -> "At":
        """In order of appearance."""
        return self.take(self.places_in(self) == np.arange(len(self.node)))

    def without(self, others: "At") -> "At":
        return self.take(self.places_in(others) < 0)


def refuse_over(count: int, most: int, what: str) -> None:
    if count > most:
        raise InputError(
            f"data.as_of: the rows' moments would take over {most:,} {what}, since each counts once for every moment "
            "at which it is needed; round the moments down to the start of their week or month, or shorten data.window"
        )


def at_each(nodes: np.ndarray, moments: np.ndarray) -> At:
    refuse_over(len(nodes) * len(moments), MOST_NODES, "nodes")
    return At(np.repeat(nodes, len(moments)), np.tile(moments, len(nodes)))


def with_moments(ids: pa.Array, moments: pa.Array) -> pa.Array:
    """The id of a row: that of its node, and then its moment."""
    return pc.binary_join_element_wise(ids, moments, pa.scalar(ID_JOINER, pa.large_string()))


@dataclass(frozen=True)
class Records:
    """The rows of one table of nodes. Each holds from its time until the next of its node."""

    node: np.ndarray
    since: np.ndarray
    columns: Columns
    ages: Mapping[str, float]
    """As `Clock.ages` gives them."""

    def current(self, at: At) -> np.ndarray:
        """The row that holds for each, or -1 where the node has none yet."""
        times, rank = np.unique(self.since, return_inverse=True)
        keys = self.node.astype(np.int64) * len(times) + rank
        order = np.argsort(keys)
        wanted = at.node.astype(np.int64) * len(times) + np.searchsorted(times, at.moment, "right") - 1
        found = np.append(order, -1)[np.searchsorted(keys[order], wanted, "right") - 1]
        return np.where(np.append(self.node, -1)[found] == at.node, found, -1)


@dataclass(frozen=True)
class History:
    network: Network
    """With each node once, and edges that have their times. A table of rows is one without edges."""
    records: Mapping[str, Records]
    """By type. One without a table has none, and its nodes are always there."""
    clock: Clock
    rows: At
    """Those that the party asks about."""
    window: float = np.inf
    grain: Grain = field(default_factory=Grain)
    numbers: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The edges' columns."""
    edge_ages: Mapping[str, float] = field(default_factory=dict)
    starts: tuple[float, float] | None = None
    """Of validation and of testing, where the moments split the rows."""
    derived: tuple[str, ...] | None = ()
    """The columns to derive from the edges. None for all that can be."""
    directions: tuple[bool, ...] = ()
    """Whether to derive them with directions, without, or both."""
    streamed: Mapping[str, Numbers] = field(default_factory=dict)
    """Under `data.stream`, the derived columns of the rows. The network then has no edges."""

    @property
    def kind(self) -> str:
        return next(iter(self.network.types))

    @property
    def ids(self) -> pa.Array:
        """Of the type that is predicted."""
        return self.network.types[self.kind].ids

    def exists(self, at: At) -> np.ndarray:
        """False for a far end, and for a node whose first row is still to come."""
        found = (at.node >= 0) & (at.node < len(self.network.ids))
        for kind, records in self.records.items():
            rows = self.network.types[kind].rows
            own = np.flatnonzero((at.node >= rows.start) & (at.node < rows.stop))
            found[own] = records.current(at.take(own)) >= 0 if np.any(records.since > ALWAYS) else True
        return found

    def columns(self, kind: str, at: At) -> Columns:
        """Of nodes that exist. A date becomes the days from it to the moment."""
        records = self.records.get(kind)
        if records is None:
            return Columns(len(at.node))
        columns = take_columns(records.columns, records.current(at))
        for name, numbers in list(columns.numbers.items()):
            unit = records.ages.get(folded(name))
            if unit:
                columns.numbers[name] = Numbers(self.clock.age(numbers.dense(columns.count), unit, at.moment))
        return replace(columns, subjects=at.node)

    def at_the_end(self) -> At:
        """Each id once, just after the last time that any of the tables has."""
        records = self.records[self.kind]
        times = [records.since, np.zeros(0) if self.network.edges.time is None else self.network.edges.time]
        for name, numbers in records.columns.numbers.items():
            unit = records.ages.get(folded(name))
            times += [numbers.values / unit * self.clock.per_day] if unit and self.clock.per_day else []
        known = np.concatenate(times)
        end = np.floor(known[np.isfinite(known)].max(initial=0)) + 1
        return At(np.arange(len(self.ids)), np.full(len(self.ids), end))

    def row_ids(self, kind: str, at: At) -> pa.Array:
        nodes = self.network.types[kind]
        return with_moments(nodes.ids.take(at.node - nodes.start), self.clock.texts(at.moment))
