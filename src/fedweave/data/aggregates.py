"""Columns that describe a node by its neighbours' columns, and a whole graph by those of its nodes and edges.

No label is read. The names and their order follow from the schema alone, and stored trees rely on both.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy

from fedweave.data.chemistry import descriptor_names, edition_of
from fedweave.data.collection import FORM, MOLECULES, PARTS
from fedweave.data.columns import Columns
from fedweave.data.edge_list import relation_parts
from fedweave.data.graphs import Collection
from fedweave.data.network import LABELLED_TYPE, RELATIONS
from fedweave.data.node_views import Messages, part_name, reverse_relations, whole
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, Schema

_FEW_CATEGORIES = 32
"""Up to which each category of a column has its share among the neighbours."""
_FEW_RELATIONS = 16
"""Up to which the neighbours under each relation and direction are kept apart."""
_FEW_COLUMNS = 200
"""Up to which the columns of one hop get more than their mean."""
_ROUNDING = 1e-12
_LARGEST = float(np.finfo(np.float32).max)


def input_names(features: FeatureSchema) -> list[str]:
    """Of the columns of `inputs`."""
    few = {name: values for name, values in features.categories.items() if len(values) <= _FEW_CATEGORIES}
    shares = (f"{name} = {value}" for name, values in few.items() for value in values)
    return [*features.numbers, *features.sparse, *shares, *listed_names(features)]


def listed_names(features: FeatureSchema) -> list[str]:
    return [f"feature {name}" for name in features.listed]


def listed_values(features: FeatureSchema, columns: Columns) -> np.ndarray:
    """`[len(features.listed), num_rows]`."""
    if not (features.listed and columns.listed):
        return np.zeros((len(features.listed), columns.count))
    return columns.listed.select(list(features.listed)).toarray().T


def inputs(features: FeatureSchema, columns: Columns) -> np.ndarray:
    """`[num_rows, num_inputs]`, NaN for a gap. An outlier is moved to its fence, or it would swamp every mean."""
    numbers, categories = features.as_written(columns)
    fences = features.fences
    found = [
        np.clip(values, fences[name].low, fences[name].high)
        for name, values in zip((*features.numbers, *features.sparse), numbers, strict=True)
    ]
    for values, places in zip(features.categories.values(), categories, strict=True):
        if len(values) <= _FEW_CATEGORIES:
            found += [np.where(places < 0, np.nan, places == place) for place in range(len(values))]
    reach = features.sparse_reach or np.inf
    matrix = np.vstack([*found, np.clip(listed_values(features, columns), -reach, reach)])
    return np.clip(matrix.T, -_LARGEST, _LARGEST).astype(np.float32, order="C")


def means(groups: Any, values: Any) -> Any:
    """`groups` is CSR, with the weight of each row of `values` in each group. An empty group gets zeros."""
    totals = groups.sum(axis=1)
    return scipy.sparse.diags_array(1 / np.where(totals, totals, 1)) @ (groups @ values)


def _mean(groups: Any, values: np.ndarray) -> np.ndarray:
    """Gaps do not count, and a group of gaps alone has none."""
    known = ~np.isnan(values)
    shares = means(groups, (known[:, :1] if known.all() else known).astype(float))
    return means(groups, np.nan_to_num(values)) / np.where(shares > 0, shares, np.nan)


def _deviation(groups: Any, values: np.ndarray) -> np.ndarray:
    squares = _mean(groups, np.square(values, dtype=float))
    variance = squares - np.square(_mean(groups, values))
    return np.sqrt(np.where(variance < _ROUNDING * squares, 0, variance))


def _extreme(groups: Any, values: np.ndarray, pick: np.ufunc) -> np.ndarray:
    found = np.full((groups.shape[0], values.shape[1]), np.nan, np.float32)
    filled = np.flatnonzero(np.diff(groups.indptr))
    for index, column in enumerate(values.T if len(filled) else ()):
        found[filled, index] = pick.reduceat(column[groups.indices], groups.indptr[filled])
    return found


_STATISTICS: dict[str, Callable[[Any, np.ndarray], np.ndarray]] = {
    "mean": _mean,
    "deviation": _deviation,
    "least": partial(_extreme, pick=np.fmin),
    "most": partial(_extreme, pick=np.fmax),
}


def _statistic(name: str, groups: Any, values: np.ndarray) -> np.ndarray:
    return _STATISTICS[name](groups, values).astype(np.float32)


@dataclass(frozen=True)
class _Hop:
    """From the nodes of one type to those of another, along some relations as `Messages` numbers them."""

    sender: str
    receiver: str
    relations: tuple[int, ...]

    def matrix(self, messages: Messages) -> Any:
        """CSR, `[num_receivers, num_senders]`."""
        types = messages.network.types
        receivers, senders = (
            types[kind].rows if kind in types else slice(0, 0) for kind in (self.receiver, self.sender)
        )
        chosen = np.isin(messages.relation, self.relations)
        pairs = messages.target[chosen] - receivers.start, messages.source[chosen] - senders.start
        shape = receivers.stop - receivers.start, senders.stop - senders.start
        return scipy.sparse.csr_array((messages.weight[chosen], pairs), shape)


@dataclass(frozen=True)
class _Aggregate:
    """One statistic of all the columns of the nodes at the end of a path."""

    statistic: str
    title: str
    path: Sequence[_Hop]
    """From the described node outwards."""


def _hops(schema: Schema, receiver: str, *, directed: bool, by_direction: bool, by_name: bool) -> dict[str, _Hop]:
    """By a title for those nodes, the ways in which the nodes of this type have neighbours."""
    relations = schema.facts.get(RELATIONS, [])
    reverse = reverse_relations(relations, directed=directed).tolist()
    hops: dict[str, _Hop] = {}
    for ahead, (source, name, target) in enumerate(map(relation_parts, relations)):
        for number, sender, own, side in ((ahead, source, target, "in"), (reverse[ahead], target, source, "out")):
            if own == receiver:
                words = [sender, "neighbours", side if by_direction else "", f"by {name}" if name and by_name else ""]
                title = " ".join(filter(None, words))
                earlier = hops[title].relations if title in hops else ()
                hops[title] = _Hop(sender, receiver, (*earlier, number))
    return hops


def features_of(schema: Schema, kind: str) -> FeatureSchema | None:
    return schema.features if kind == schema.facts.get(LABELLED_TYPE, "") else schema.parts.get(part_name(kind))


def _names(schema: Schema, kind: str) -> list[str]:
    features = features_of(schema, kind)
    return input_names(features) if features else []


def near_hops(schema: Schema, *, directed: bool) -> dict[str, _Hop]:
    """By title, the sets of neighbours of the labelled nodes."""
    kind = schema.facts.get(LABELLED_TYPE, "")
    near = _hops(schema, kind, directed=directed, by_direction=directed, by_name=True)
    if len(near) > _FEW_RELATIONS:
        return _hops(schema, kind, directed=directed, by_direction=directed, by_name=False)
    return near


def _aggregates(schema: Schema, *, directed: bool, hops: int) -> Iterator[_Aggregate]:
    near = near_hops(schema, directed=directed)
    is_narrow = sum(len(_names(schema, hop.sender)) for hop in near.values()) <= _FEW_COLUMNS
    for title, hop in near.items() if hops else ():
        for statistic in _STATISTICS if is_narrow else ("mean",):
            yield _Aggregate(statistic, title, [hop])
        far = _hops(schema, hop.sender, directed=directed, by_direction=False, by_name=False) if hops > 1 else {}
        yield from (_Aggregate("mean", f"{name} of {title}", [hop, further]) for name, further in far.items())


def neighbour_names(schema: Schema, *, directed: bool, hops: int = 2) -> list[str]:
    """Of `neighbour_columns`, for a role that has no data."""
    return [
        f"{one.statistic} of {name} over {one.title}"
        for one in _aggregates(schema, directed=directed, hops=hops)
        for name in _names(schema, one.path[-1].sender)
    ]


def neighbour_columns(data: PartyData, schema: Schema, hops: int = 2) -> list[tuple[str, np.ndarray]]:
    """Each with its name and a value for each row, NaN where no neighbour has one. `data.content` is a `NodeGraph`.

    The first hop goes by relation and direction, and the second along any edge. Means are weighted by the edges.
    With a time, no value depends on a node or an edge that is later than its row.
    """
    directed = data.keys.directed
    messages = whole(data, schema).content
    aggregates = [
        one for one in _aggregates(schema, directed=directed, hops=hops) if _names(schema, one.path[-1].sender)
    ]
    matrices = {hop: hop.matrix(messages) for hop in {hop for one in aggregates for hop in one.path}}
    held = {part_name(kind): data.columns for kind in list(messages.network.types)[:1]}
    held |= {name: part.columns for name, part in data.parts.items() if part.columns.count}
    given = {}
    for kind in {one.path[-1].sender for one in aggregates}:
        features = features_of(schema, kind)
        columns = held.get(part_name(kind))
        given[kind] = inputs(features, columns) if features and columns else np.zeros((0, len(_names(schema, kind))))
    found: list[np.ndarray] = []
    for one in aggregates:
        values = given[one.path[-1].sender]
        for hop in reversed(one.path):
            values = _statistic(one.statistic, matrices[hop], values)
        found.extend(values.T)
    return list(zip(neighbour_names(schema, directed=directed, hops=hops), found, strict=True))


def graph_names(schema: Schema, *, descriptors: bool, fingerprint: int) -> list[str]:
    """Of `graph_columns`, for a role that has no data."""
    names = ["number of nodes", "number of edges"]
    if schema.facts[FORM] == MOLECULES:
        names += descriptor_names(edition_of(schema.facts)) if descriptors else ()
        return [*names, *(f"fingerprint {bit}" for bit in range(fingerprint))]
    return names + [
        f"{statistic} of {name} over {part}"
        for part in PARTS
        for statistic in ("sum", *_STATISTICS)
        for name in input_names(schema.parts[part])
    ]


def graph_columns(
    data: PartyData, schema: Schema, *, descriptors: bool, fingerprint: int
) -> list[tuple[str, np.ndarray]]:
    """Each with its name and a value for each graph. `fingerprint` is a width; it and `descriptors` need molecules."""
    content: Collection = data.content
    graphs = content.graphs
    chemistry = content.chemistry
    found = [graphs.sizes.astype(float), np.diff(graphs.edge_starts).astype(float)]
    if chemistry:
        found.extend(chemistry.descriptors.T if descriptors else ())
        found.extend(chemistry.fingerprints(fingerprint).astype(np.float32).T.toarray() if fingerprint else ())
    members = (graphs.node_rows, graphs.node_starts), (graphs.edge_rows, graphs.edge_starts)
    for part, (rows, starts) in () if chemistry else zip(PARTS, members, strict=True):
        values = inputs(schema.parts[part], data.parts[part].columns)
        groups = scipy.sparse.csr_array((np.ones(len(rows)), rows, starts), (len(data.ids), len(values)))
        found.extend((groups @ np.nan_to_num(values)).T)
        for statistic in _STATISTICS:
            found.extend(_statistic(statistic, groups, values).T)
    return list(zip(graph_names(schema, descriptors=descriptors, fingerprint=fingerprint), found, strict=True))
