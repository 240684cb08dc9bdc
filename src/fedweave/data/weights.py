"""Edge weights as multiples of the typical one, so that their unit changes nothing.

A weight competes with the 1 that a layer gives a node itself. The parties agree on the typical weight with the
column statistics, and a model keeps it.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Protocol, Self, runtime_checkable

import numpy as np
import scipy

from fedweave.data.columns import Numbers
from fedweave.data.derived import in_other_unit
from fedweave.data.edge_list import EdgeList
from fedweave.data.network import Network
from fedweave.data.node_views import NodeGraph, edges_among_rows, past
from fedweave.data.party import PartyData, Weighting
from fedweave.data.pool import Total, as_pool
from fedweave.settings.base import Settings
from fedweave.settings.dp import WHOLE_UNITS

_UNLIKE = 20
"""Typical weights that differ by this factor are likely in two units."""


@runtime_checkable
class EdgeRows(Protocol):
    """The `content` of a task whose rows are edges."""

    def training_edges(self, data: PartyData) -> EdgeList: ...

    def with_edges(self, change: Callable[[EdgeList], EdgeList]) -> Self: ...


def weighting_of(network: Network, column: str | None) -> Weighting | None:
    edges = network.edges
    if edges.weight is None:
        return None
    tables = network.edge_tables.values()
    lacks = np.repeat([column not in table.columns for table in tables], [len(table) for table in tables])
    return Weighting(unweighted=frozenset(edges.take(lacks).relations()))


def _is_weighted(edges: EdgeList, weighting: Weighting) -> np.ndarray:
    return edges.numbered(sorted(weighting.unweighted)) < 0


def _weights(data: PartyData, weighting: Weighting) -> np.ndarray:
    """Those that training sees. Of a plain graph, the entries of the party's rows in the matrix of the whole graph."""
    content = data.content
    if isinstance(content, EdgeRows):
        edges = content.training_edges(data)
    elif isinstance(content, NodeGraph):
        edges = (content if content.network.time is None else past(data).content).network.edges
    else:
        cross = data.edges.cross
        chosen = slice(None) if cross.outgoing is None else ~cross.outgoing
        weight = np.ones(len(cross.own)) if cross.weight is None else cross.weight
        shape = len(data.ids), len(cross.far_ids)
        outside = scipy.sparse.csr_array((weight[chosen], (cross.own[chosen], cross.far[chosen])), shape)
        return np.append(data.edges.adjacency.data, outside.data)
    return np.zeros(0) if edges.weight is None else edges.weight[_is_weighted(edges, weighting)]


def log_weights(data: PartyData | None) -> np.ndarray:
    """Of those that training sees, as they are written."""
    if not (data and data.weighting):
        return np.zeros(0)
    weights = _weights(data, data.weighting)
    return np.log(weights[weights > 0] * data.weighting.unit)


def typical_weight(data: PartyData | None, total: Total = np.asarray) -> float | None:
    """The geometric mean of the weights as they are written, over all who add to `total`."""
    logs = log_weights(data)
    pool = as_pool(total)
    if not pool.reach(np.array([len(logs)]), pool.least)[0]:
        return None
    return float(np.exp(pool.moments(lambda _: logs, [0.0])[0][0]))


def in_unit(data: PartyData, unit: float | None) -> PartyData:
    """With the weights, and the features that are derived from them, as multiples of `unit`."""
    weighting = data.weighting
    if weighting is None or unit is None or unit == weighting.unit:
        return data
    factor = weighting.unit / unit

    def listed(edges: EdgeList) -> EdgeList:
        if edges.weight is None:
            return edges
        return replace(edges, weight=np.where(_is_weighted(edges, weighting), edges.weight * factor, edges.weight))

    def derived(numbers: Mapping[str, Numbers]) -> dict[str, Numbers]:
        return in_other_unit(numbers, str(data.keys.weight), factor)

    content = data.content
    cross = data.edges.cross
    cross = replace(cross, weight=None if cross.weight is None else cross.weight * factor)
    edges = replace(data.edges, adjacency=data.edges.adjacency * factor, cross=cross)
    if isinstance(content, EdgeRows):
        content = content.with_edges(listed)
    elif isinstance(content, NodeGraph):
        network = replace(content.network, edges=listed(content.network.edges))
        content = replace(content, network=network, latest=content.latest and derived(content.latest))
        if weighting.unweighted and not content.is_unfolded:
            edges = edges_among_rows(network, directed=data.keys.directed)
    columns = replace(data.columns, numbers=derived(data.columns.numbers))
    return replace(data, columns=columns, edges=edges, content=content, weighting=replace(weighting, unit=unit))


def _are_unlike(first: float, second: float) -> bool:
    return max(first / second, second / first) > _UNLIKE


def about_own_weights(job: Settings, data: PartyData, trained: float | None, *, labelled: bool) -> Iterator[str]:
    """`trained` is the unit of the model that is to score this data or to train further, if it has one."""
    is_private = labelled and job.privacy.unit in WHOLE_UNITS
    own = typical_weight(data) if data.weighting and (trained or is_private) else None
    if own is None or not _are_unlike(own, trained or 1.0):
        return
    weights = f"the weights of {data.name} in {data.keys.weight!r} are typically {own:.3g}"
    if trained:
        yield f"{weights}, and were {trained:.3g} in training; give them in the unit of the training files"
    else:
        yield f"{weights}, and under privacy.unit they count as they are written; use a unit in which they are near 1"


def about_units(parties: Mapping[str, PartyData]) -> Iterator[str]:
    typical = {name: own for name, data in parties.items() if data.weighting and (own := typical_weight(data))}
    ranked = sorted(typical, key=typical.__getitem__)
    if ranked and _are_unlike(typical[ranked[0]], typical[ranked[-1]]):
        low, high = (f"{typical[name]:.3g} at {name}" for name in (ranked[0], ranked[-1]))
        yield f"data.weight: the weights are typically {low} but {high}; see that all parties use one unit"
