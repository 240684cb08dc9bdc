"""Edges row by row, with their types and times, before any are summed into a matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.cells import ID_JOINER, Words
from fedweave.data.tables import Locator


def relation_key(source_type: str, name: str, target_type: str) -> str:
    return ID_JOINER.join((source_type, name, target_type))


def relation_parts(key: str) -> tuple[str, str, str]:
    """The source's type, the relation's name, and the target's type."""
    source_type, _, rest = key.partition(ID_JOINER)
    name, _, target_type = rest.rpartition(ID_JOINER)
    return source_type, name, target_type


def relation_name(key: str) -> str:
    """As the user wrote it."""
    return relation_parts(key)[1]


PLAIN = relation_key("", "", "")
"""The one relation of a graph without types."""


def texts(values: Sequence[str]) -> pa.Array:
    return pa.array(values, pa.large_string())


def with_type(kind: str | pa.Array, ids: pa.Array) -> pa.Array:
    """Ids that stay distinct among the nodes of all types."""
    kinds = pa.scalar(kind, pa.large_string()) if isinstance(kind, str) else kind
    return pc.binary_join_element_wise(kinds, ids, pa.scalar(ID_JOINER, pa.large_string()))


def written(ids: pa.Array) -> pa.Array:
    """Ids from `with_type`, without the type."""
    return pc.replace_substring_regex(ids, f"^[^{ID_JOINER}]*{ID_JOINER}", "", max_replacements=1)


@dataclass(frozen=True)
class EdgeList:
    """An entry for each edge."""

    source: np.ndarray
    target: np.ndarray
    """Like `source`, the position among the party's nodes, or -1 for a node that is not its own."""
    source_ids: pa.Array
    target_ids: pa.Array
    relation: Words
    """Its names are from `relation_key`."""
    weight: np.ndarray | None
    owner: np.ndarray | None
    """The position among the job's parties of the far end's owner, or -1. None without an owner column."""
    time: np.ndarray | None
    locate: Callable[[int], str]
    """Names an entry's file and row."""

    def __len__(self) -> int:
        return len(self.source)

    def take(self, rows: np.ndarray) -> "EdgeList":
        """`rows` is a mask, or positions."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        locate = self.locate
        weight, owner, time = (None if one is None else one[rows] for one in (self.weight, self.owner, self.time))
        ends = self.source[rows], self.target[rows], self.source_ids.take(rows), self.target_ids.take(rows)
        relation = Words(self.relation.codes[rows], self.relation.names)
        return EdgeList(*ends, relation, weight, owner, time, lambda row: locate(rows[row]))

    def numbered(self, names: Sequence[str]) -> np.ndarray:
        """The position of each edge's relation among these, or -1."""
        return self.relation.translate(cells.positions(self.relation.names, texts(names)), -1)

    def relations(self) -> list[str]:
        """Those that some edge has."""
        return sorted(self.relation.names.filter(self.relation.counts() > 0).to_pylist())

    def far_ends(self, among: np.ndarray | bool = True) -> tuple[np.ndarray, pa.Array]:
        """The edges with exactly one own end, and the id of the other."""
        rows = np.flatnonzero(among & ((self.source < 0) != (self.target < 0)))
        return rows, pc.if_else(self.source[rows] >= 0, self.target_ids.take(rows), self.source_ids.take(rows))


def joined(lists: Sequence[EdgeList]) -> EdgeList:
    """One after another. Where only some have weights, owners or times, the rest have 1, none, and no time."""
    if len(lists) == 1:
        return lists[0]
    if not lists:
        none = np.zeros(0, int)
        return EdgeList(none, none, texts([]), texts([]), Words(none, texts([PLAIN])), None, None, None, Locator(()))
    starts = np.cumsum([0, *map(len, lists)])
    locators = [one.locate for one in lists]
    names = sorted({name for one in lists for name in one.relation.names.to_pylist()})

    def optional(field: str, gap: float) -> np.ndarray | None:
        held = [getattr(one, field) for one in lists]
        filled = (np.full(len(one), gap) if part is None else part for one, part in zip(lists, held, strict=True))
        return None if all(part is None for part in held) else np.concatenate(list(filled))

    def locate(row: int) -> str:
        index = int(np.searchsorted(starts, row, "right")) - 1
        return locators[index](row - starts[index])

    return EdgeList(
        np.concatenate([one.source for one in lists]),
        np.concatenate([one.target for one in lists]),
        pa.concat_arrays([one.source_ids for one in lists]),
        pa.concat_arrays([one.target_ids for one in lists]),
        Words(np.concatenate([one.numbered(names) for one in lists]), texts(names)),
        optional("weight", 1.0),
        optional("owner", -1),
        optional("time", -np.inf),
        locate,
    )
