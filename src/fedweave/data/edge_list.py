"""Edges row by row, with their types and times, before any are summed into a matrix."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.cells import ID_JOINER, Words
from fedweave.data.tables import Locator, Table
from fedweave.errors import InputError
from fedweave.settings.tables import DataKeys

_MOST = 0.9
_FEW_RELATIONS = 20
_EDGES_EACH = 4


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


def read_types(table: Table, column: str, key: str) -> Words:
    table.require([column], key)
    words = cells.as_words(table, column)
    blank = np.flatnonzero(words.codes < 0)
    if len(blank):
        raise InputError(table.locate.each(blank, lambda _: f"{column!r} is blank; give every row a type"))
    return words


def is_free_text(kinds: int, edges: int) -> bool:
    """Whether so many distinct words leave too few edges to each for them to be relations."""
    return kinds > _FEW_RELATIONS and kinds * _EDGES_EACH > edges


def type_columns(keys: DataKeys) -> tuple[str, str]:
    """The columns in which an edge table may name its ends' types."""
    return f"{keys.source[0]}_type", f"{keys.target[0]}_type"


def _stem(name: str) -> str:
    """The words of a name in the singular, each between spaces."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return f" {' '.join(re.sub('s$', '', re.sub('ies$', 'y', word)) for word in words)} "


def types_named_in(name: str, kinds: Sequence[str]) -> tuple[str, str] | None:
    """The two types that a name such as `author_writes_paper` mentions, in its order."""
    by_stem = {_stem(kind).strip(): kind for kind in sorted(kinds, key=len, reverse=True) if _stem(kind).strip()}
    found = re.findall(f"(?<= )({'|'.join(map(re.escape, by_stem))})(?= )", _stem(name)) if by_stem else []
    return (by_stem[found[0]], by_stem[found[1]]) if len(found) == 2 else None


def _by_contents(ends: pa.Array, ids: Mapping[str, pa.Array], elsewhere: str | None) -> np.ndarray | None:
    """For each end, the position of its type among `ids`. None if that cannot be told.

    Args:
        elsewhere: the type of which other parties hold further nodes.
    """
    distinct = ends.dictionary_encode()
    held = np.array([cells.positions(distinct.dictionary, own) >= 0 for own in ids.values()])
    counts = held.sum(axis=1)
    if not counts.any():
        return np.full(len(ends), list(ids).index(elsewhere)) if elsewhere is not None and elsewhere in ids else None
    if held.sum(axis=0).max() == 1:
        return np.where(held.any(axis=0), held.argmax(axis=0), counts.argmax())[np.asarray(distinct.indices)]
    fits = (counts == held.shape[1]) | ((counts > 0) & (np.array(list(ids), object) == elsewhere))
    if fits.sum() > 1:
        # Ids that count from 0 in every type all fit the largest, but use up only their own.
        fits &= counts >= _MOST * np.array([len(own) for own in ids.values()])
    return np.full(len(ends), fits.argmax()) if fits.sum() == 1 else None


def _as_named(name: str, ends: Sequence[pa.Array], ids: Mapping[str, pa.Array]) -> Sequence[str] | None:
    """The types in the name, turned round if the columns hold them the other way round."""
    named = types_named_in(name, list(ids))
    if not named:
        return None

    def strangers(kinds: Sequence[str]) -> int:
        return sum(int(np.sum(cells.positions(end, ids[kind]) < 0)) for end, kind in zip(ends, kinds, strict=True))

    return named[::-1] if strangers(named) and not strangers(named[::-1]) else named


def typed_ends(
    table: Table,
    name: str,
    ends: tuple[pa.Array, pa.Array],
    ids: Mapping[str, pa.Array],
    keys: DataKeys,
    known: Sequence[str] = (),
    elsewhere: str | None = None,
) -> tuple[pa.Array, pa.Array, Words]:
    """The ends' ids with their types, and each edge's relation.

    An end's type is the first that can be had from: its type column, `data.ends`, a trained model,
    the edge type's name, and the types that hold its ids.

    Args:
        name: of the edges' type, unless the table has a column for that.
        ids: of the nodes that are listed, by type. Where there is one type, "", ids stay as they are.
        known: the relations of a trained model.
    """
    names = Words(np.zeros(len(table), int), texts([name]))
    if keys.edge_type and (keys.edge_type in table.columns or not name):
        names = read_types(table, keys.edge_type, "data.edge_type")
    words: list[str] = names.names.to_pylist()
    if list(ids) == [""]:
        return *ends, Words(names.codes, texts([relation_key("", word, "") for word in words]))

    sides = np.empty((2, len(table)), object)
    given = [column in table.columns for column in type_columns(keys)]
    for side in (side for side in range(2) if given[side]):
        kinds = read_types(table, type_columns(keys)[side], "an end's type")
        sides[side] = np.array(kinds.names.to_pylist(), object)[kinds.codes]
    for code, word in enumerate(words if len(table) and not all(given) else ()):
        rows = np.flatnonzero(names.codes == code)
        own = [end.take(rows) for end in ends]
        trained = [parts[::2] for parts in map(relation_parts, known) if parts[1] == word]
        pair = keys.ends.get(word) or (trained[0] if len(trained) == 1 else _as_named(word, own, ids))
        for side in (side for side in range(2) if not given[side]):
            if pair:
                sides[side, rows] = pair[side]
                continue
            found = _by_contents(own[side], ids, elsewhere) if ids else None
            if found is not None:
                sides[side, rows] = np.array(list(ids), object)[found]
            else:
                remedy = f"add the columns {' and '.join(type_columns(keys))}"
                remedy += f', or set data.ends = {{ "{word}" = ["SOURCE TYPE", "TARGET TYPE"] }}' if word else ""
                raise InputError(
                    f"{table.locate(rows[0])}: cannot tell which type of node {(keys.source, keys.target)[side][0]!r} "
                    f"names, among {', '.join(ids)}; {remedy}"
                )
    source_types, target_types = map(texts, sides.tolist())
    joiner = pa.scalar(cells.ID_JOINER, pa.large_string())
    relation = pc.binary_join_element_wise(source_types, names.names.take(names.codes), target_types, joiner)
    encoded = relation.dictionary_encode()
    typed = with_type(source_types, ends[0]), with_type(target_types, ends[1])
    return *typed, Words(np.asarray(encoded.indices), encoded.dictionary)
