"""Turns what graph libraries keep on disk into plain columns: masks, lists of a split's ids, and vectors in a cell."""

from collections.abc import Collection, Mapping
from itertools import count, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.columns import rows_of
from fedweave.data.notation import is_amount, matching
from fedweave.data.party import Known, PartyFiles
from fedweave.data.splits import SPLIT_NAMES, TRAIN, split_named
from fedweave.data.tables import Table
from fedweave.data.time_units import with_dates
from fedweave.errors import InputError, Problems
from fedweave.names import folded
from fedweave.settings.tables import Party

_VALUE = r"[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|nan)"
_VECTOR = rf"^\s*(\[\s*{_VALUE}((\s*,\s*|\s+){_VALUE})*\s*\]|{_VALUE}(\s*,\s*{_VALUE})+)\s*$"
_TOP = 20


def mask_columns(names: Collection[str]) -> dict[str, int]:
    """Those called like `train_mask`, each with its split."""
    splits = {name: split_named(folded(name).removesuffix("_mask")) for name in names if folded(name).endswith("_mask")}
    return {name: split for name, split in splits.items() if split}


def _split_column(members: Mapping[str, tuple[int, np.ndarray]], count: int) -> pa.Array:
    """From a mask of rows for each source. A row of two splits gets their names, which no reader takes for a split."""
    words = np.full(count, "", object)
    for split, rows in members.values():
        name = SPLIT_NAMES[split]
        words[rows] = np.where(np.isin(words[rows], ("", name)), name, words[rows] + f" and {name}")
    if all(split != TRAIN for split, _ in members.values()):
        words[words == ""] = SPLIT_NAMES[TRAIN]
    return pa.array(words, pa.string())


def _is_set(table: Table, name: str) -> np.ndarray:
    values = np.nan_to_num(cells.as_numbers(table, name, cells.GAPS, ", as true or false"))
    odd = np.flatnonzero(~np.isin(values, (0, 1)))
    if len(odd):
        raise InputError(table.locate.each(odd, lambda _: f"the mask {name!r} is neither true nor false; correct it"))
    return values == 1


def _without_masks(table: Table, keys: Party, kept: Collection[str]) -> Table:
    masks = {name: split for name, split in mask_columns(table.columns).items() if name not in keys.named_columns()}
    if not masks or any(folded(name) in kept for name in masks):
        return table
    columns = {name: column for name, column in table.columns.items() if name not in masks}
    if keys.changes("split") or not keys.split or keys.split in table.columns:
        return table.with_columns(columns, f"{', '.join(masks)} left out")
    split = _split_column({name: (split, _is_set(table, name)) for name, split in masks.items()}, len(table))
    return table.with_columns(columns | {keys.split: split}, f"the split from {', '.join(masks)}")


def _with_listed_split(tables: Mapping[str, Table], keys: Party, problems: Problems) -> dict[str, Table]:
    lists = {key.partition(".")[2]: table for key, table in tables.items() if key.partition(".")[0] == "splits"}
    rest = {key: table for key, table in tables.items() if key.partition(".")[0] != "splits"}
    if not lists or not any(key.startswith("nodes") for key in rest):
        return rest
    key = "nodes" if "nodes" in rest else f"nodes.{keys.label_type}"
    first = next(iter(lists.values())).name
    if not all(map(split_named, lists)):
        raise InputError(f"{first}: name the file of each split, as in splits = {{ train = ..., test = ... }}")
    if key not in rest:
        raise InputError(f"{first}: cannot tell which type of node it lists; name that as data.label_type")
    nodes = rest[key]
    if not keys.split or keys.split in nodes.columns:
        raise InputError(f"{first}: data.split already says how {nodes.name} is split; remove one of the two")
    ids, _ = cells.as_ids(nodes, keys.id, "data.id")
    members = {}
    for name, table in lists.items():
        listed, errors = cells.as_ids(table, keys.id, "data.id")
        problems.errors += errors
        members[name] = split_named(name), np.isin(np.arange(len(ids)), rows_of(table, listed, ids, problems))
    columns = dict(nodes.columns) | {keys.split: _split_column(members, len(ids))}
    return rest | {key: nodes.with_columns(columns, "the split from the lists under splits")}


def _as_lists(table: Table, name: str) -> pa.Array | None:
    """None unless each cell that is not a gap holds several numbers."""
    column = table.columns[name]
    kind = column.type
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        has_numbers = pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)
        return column.combine_chunks() if has_numbers else None
    if kind not in (pa.string(), pa.large_string()):
        return None
    top = [text for text in column[:_TOP].to_pylist() if text and text not in cells.GAPS]
    if not top or not all("," in text or "[" in text for text in top) or is_amount(pa.array(top)).any():
        return None
    words = cells.as_words(table, name, cells.GAPS)
    if not matching(words.names, _VECTOR).all():
        return None
    bare = pc.utf8_trim(pc.replace_substring(words.names, ",", " "), "[] \t\r\n")
    return pc.utf8_split_whitespace(bare).take(pa.array(words.codes, mask=words.codes < 0))


def _empty_vector(table: Table, name: str, kept: Collection[str]) -> dict[str, pa.Array]:
    """The columns of a trained model's vector, if these rows have only gaps there and so do not show its length."""
    places = list(takewhile(lambda one: folded(one) in kept, (f"{name}[{place}]" for place in count())))
    if not places:
        return {}
    column = table.columns[name]
    is_empty = column.null_count == len(table)
    is_empty = is_empty or (cells.is_text(column) and not len(cells.as_words(table, name, cells.GAPS).names))
    return dict.fromkeys(places, pa.nulls(len(table), pa.float64())) if is_empty else {}


def _with_vectors_apart(table: Table, keys: Party, kept: Collection[str]) -> Table:
    """A vector called `feat` becomes the columns `feat[0]`, `feat[1]` and so on. Lists of other lengths stay."""
    named = {*keys.named_columns(), "feature", "value"}
    columns: dict[str, pa.Array] = {}
    spread = []
    for name, column in table.columns.items():
        lists = None if name in named or folded(name) in kept else _as_lists(table, name)
        sizes = pc.list_value_length(lists).drop_null().unique().to_pylist() if lists else []
        if lists is None or len(sizes) != 1 or sizes[0] < 2:
            columns |= _empty_vector(table, name, kept) or {name: column}
            continue
        matrix = np.full((len(table), sizes[0]), np.nan, order="F")
        values = pc.list_flatten(lists).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        matrix[np.asarray(lists.is_valid())] = values.reshape(-1, sizes[0])
        columns |= {f"{name}[{place}]": pa.array(one) for place, one in enumerate(matrix.T)}
        spread.append(f"{name} as {sizes[0]:,} columns")
    return table if columns.keys() == table.columns.keys() else table.with_columns(columns, ", ".join(spread))


def in_plain_form(files: PartyFiles, problems: Problems, known: Known | None) -> PartyFiles:
    """A party's tables as its reader takes them. A column that a trained model reads as it stands is left so."""
    keys = files.keys
    kept = {folded(name) for kinds in (known.kinds, *known.parts.values()) for name in kinds} if known else ()
    tables = dict(files.tables)
    for key, table in files.tables.items():
        with problems.gathering():
            tables[key] = _with_vectors_apart(_without_masks(with_dates(table, keys), keys, kept), keys, kept)
    with problems.gathering():
        tables = _with_listed_split(tables, keys, problems)
    return files._replace(tables=tables)
