"""Which type each edge of a typed graph has, and which type of node each of its ends is."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.edge_list import relation_key, relation_parts, texts, with_type
from fedweave.data.tables import Table
from fedweave.errors import InputError
from fedweave.settings.tables import DataKeys

_MOST = 0.9


def read_types(table: Table, column: str, key: str) -> Words:
    table.require([column], key)
    words = cells.as_words(table, column)
    blank = np.flatnonzero(words.codes < 0)
    if len(blank):
        raise InputError(table.locate.each(blank, lambda _: f"{column!r} is blank; give every row a type"))
    return words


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
