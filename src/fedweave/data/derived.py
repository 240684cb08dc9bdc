"""Node features that follow from a party's own edge tables, its edges to other parties included."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.columns import Numbers
from fedweave.data.edge_list import EdgeList, type_columns
from fedweave.data.outliers import bounded_numbers
from fedweave.data.special import with_codes_as_gaps
from fedweave.data.tables import INDEX_COLUMN, Table
from fedweave.errors import InputError, Problems
from fedweave.names import folded
from fedweave.settings.tables import DataKeys

if TYPE_CHECKING:
    from fedweave.data.network import Network

DERIVED = "derived features"
"""The fact that lists them."""

_PREFIX = "derived: "
_NO_QUANTITY = {"id", "uuid", "key", "code", "ref", "reference", "index", "type", "bank", "account"}
_VERDICTS = {"label", "class", "fraud", "flagged", "laundering", "suspicious", "sar", "alert", "mule", "illicit"}
"""A verdict on an edge would give the labels of its ends away."""


def is_derived(name: str) -> bool:
    return name.startswith(_PREFIX)


def is_summed(name: str) -> bool:
    return name.startswith((f"{_PREFIX}sum of ", f"{_PREFIX}mean of "))


def derived_name(name: str) -> str:
    return _PREFIX + name


def source_columns(names: Collection[str]) -> list[str]:
    """The edge columns that the derived ones among these come from."""
    found = (re.fullmatch(f"{_PREFIX}sum of (.*?)( in| out)?", name, re.DOTALL) for name in names)
    return sorted({match[1] for match in found if match})


def further_columns(table: Table, keys: DataKeys) -> list[str]:
    """The columns of an edge table that have no part of their own and may hold a quantity, going by their names."""
    taken = {*keys.source, *keys.target, *keys.owner, *keys.label, *keys.categorical, *type_columns(keys)}
    taken |= {keys.split or "split", *filter(None, (keys.edge_type, keys.edge_id, keys.time, keys.as_of))}

    def is_quantity(name: str) -> bool:
        words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
        return not (_NO_QUANTITY.intersection(words[-1:]) or _VERDICTS.intersection(words))

    return [
        name for name in table.columns if name not in taken and not INDEX_COLUMN.fullmatch(name) and is_quantity(name)
    ]


def edge_numbers(network: "Network", keys: DataKeys, problems: Problems, *, bounded: bool) -> dict[str, np.ndarray]:
    """By column, a number or NaN for each edge. A column that is not all numbers or dates is passed over."""
    numbers: dict[str, np.ndarray] = {}
    start = 0
    for table in network.edge_tables.values():
        for name in sorted(set(further_columns(table, keys)) - set(keys.ignore)):
            with suppress(InputError):
                values = cells.as_numbers(table, name, cells.gap_words(with_codes_as_gaps(keys, name)), "")
                values = bounded_numbers(table, name, values, problems, bounded=bounded)
                numbers.setdefault(name, np.full(len(network.edges), np.nan))[start : start + len(table)] = values
        start += len(table)
    return dict(sorted(numbers.items()))


def _logged(values: np.ndarray) -> Numbers:
    """Counts and money have heavy tails."""
    return Numbers(np.sign(values) * np.log1p(np.abs(values)))


def in_other_unit(numbers: Mapping[str, Numbers], column: str, factor: float) -> dict[str, Numbers]:
    """As if that edge column had been multiplied by `factor`."""

    def comes_from_it(name: str) -> bool:
        found = re.fullmatch(f"{_PREFIX}(?:sum|mean|least|most|range) of (.*?)( in| out)?", name, re.DOTALL)
        return found is not None and folded(found[1]) == folded(column)

    return {
        name: _logged(np.expm1(one.values) * factor) if comes_from_it(name) else one for name, one in numbers.items()
    }


def _statistics(nodes: np.ndarray, values: np.ndarray, count: int) -> dict[str, np.ndarray]:
    known = ~np.isnan(values)
    nodes = nodes[known]
    values = values[known]
    least = np.full(count, np.inf)
    most = np.full(count, -np.inf)
    np.minimum.at(least, nodes, values)
    np.maximum.at(most, nodes, values)
    edges = np.bincount(nodes, minlength=count)
    total = np.bincount(nodes, values, count)
    least[edges == 0] = np.nan
    most[edges == 0] = np.nan
    return summary_of(edges, total, least, most)


def summary_of(edges: np.ndarray, total: np.ndarray, least: np.ndarray, most: np.ndarray) -> dict[str, np.ndarray]:
    """Of one column, from the number of each node's edges that have a value in it."""
    mean = total / np.where(edges, edges, np.nan)
    return {"sum": total, "mean": mean, "least": least, "most": most, "range": np.nan_to_num(most - least)}


def _neighbours(edges: EdgeList, count: int) -> np.ndarray:
    """`[2, num_edges]`: a number for each source and target, far ones too."""
    ends = np.stack([edges.source, edges.target]).astype(np.int64)
    rows, names = edges.far_ends()
    far = np.asarray(names.dictionary_encode().indices, np.int64)
    if edges.owner is not None:
        far = far * (edges.owner.max(initial=0) + 2) + edges.owner[rows] + 1
    ends[(edges.source[rows] >= 0).astype(int), rows] = max(count, ends.max(initial=0) + 1) + far
    return ends


def _sides(
    edges: EdgeList, count: int, horizon: np.ndarray | None, *, directed: bool
) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """For each direction: its name, the edges, their own ends and their other ends."""
    ends = _neighbours(edges, count)
    found = []
    for side, nodes in ((1, edges.target), (0, edges.source)):
        rows = np.flatnonzero((nodes >= 0) & (nodes < count))
        if horizon is not None and edges.time is not None:
            rows = rows[edges.time[rows] <= horizon[nodes[rows]]]
        found.append((rows, ends[side, rows], ends[1 - side, rows]))
    if directed:
        yield " in", *found[0]
        yield " out", *found[1]
    else:
        rows, own, others = (np.concatenate(pair) for pair in zip(*found, strict=True))
        yield "", rows, own, others


def derive(
    edges: EdgeList,
    numbers: Mapping[str, np.ndarray],
    count: int,
    *,
    directed: bool,
    horizon: np.ndarray | None = None,
    relations: Mapping[str, str] | None = None,
) -> dict[str, Numbers]:
    """Columns for the first `count` nodes, each on a log scale.

    Args:
        numbers: the edges' columns.
        horizon: for each node, the time after which its edges do not count.
        relations: those to count apart, each with its name for people.
    """
    columns = {}
    apart = edges.numbered(list(relations)) if relations else np.zeros(0, int)
    for side, rows, own, others in _sides(edges, count, horizon, directed=directed):
        span = int(others.max(initial=0)) + 1
        distinct = np.asarray(pa.array(own * span + others).unique()) // span
        columns[f"edges{side}"] = np.bincount(own, minlength=count)
        columns[f"neighbours{side}"] = np.bincount(distinct, minlength=count)
        for number, name in enumerate((relations or {}).values()):
            columns[f"edges{side}, {name}"] = np.bincount(own[apart[rows] == number], minlength=count)
        for name, values in numbers.items():
            columns |= {f"{what} of {name}{side}": one for what, one in _statistics(own, values[rows], count).items()}
    return as_derived(columns)


def as_derived(columns: Mapping[str, np.ndarray]) -> dict[str, Numbers]:
    return {_PREFIX + name: _logged(values.astype(float)) for name, values in columns.items()}
