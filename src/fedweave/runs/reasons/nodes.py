"""The reasons for a node's prediction."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from torch import Tensor

from fedweave.comm.link import Link
from fedweave.data.cells import ID_JOINER
from fedweave.data.node_views import present
from fedweave.data.party import PartyData
from fedweave.features.clustering.model import Autoencoder
from fedweave.features.clustering.roles import SMOOTHING
from fedweave.features.nodes.networks import NetworkRoles
from fedweave.features.nodes.roles import NodeRoles, as_seen_by
from fedweave.nn import SparseMatrix
from fedweave.nn.graph import TypedEdges
from fedweave.runs.reasons import base
from fedweave.runs.reasons.base import Inputs, Reasons
from fedweave.runs.reasons.values import Row
from fedweave.store.explanation import EdgeReason
from fedweave.store.model import StoredModel
from fedweave.tasks.classification import Classification
from fedweave.training.config import TrainingConfig
from fedweave.training.subgraph import Subgraph
from fedweave.training.subgraph_trainer import SubgraphTrainer


def _heard(subgraph: Subgraph) -> Any:
    """Which nodes each node hears from. A relational layer also hears against an edge's direction."""
    typed = subgraph.relations
    if typed is None:
        return subgraph.adjacency
    return scipy.sparse.csr_array((typed.weight, (typed.target, typed.source)), subgraph.adjacency.shape)


def _reach(config: TrainingConfig) -> int | None:
    """The most edges over which a node can change another's score. None where any node can."""
    model = config.model
    if not model.built_in or model.name == "nodeformer":
        return None
    # One step more for the degrees by which a GCN scales, and two for the generator's own layers.
    return model.layers + 1 + 2 * bool(model.missing_neighbours) + SMOOTHING * (config.job.task == "node-clustering")


def _part(subgraph: Subgraph, rows: np.ndarray) -> Subgraph:
    position = np.full(len(subgraph.ids), -1)
    typed = subgraph.relations
    position[rows] = np.arange(len(rows))
    if typed is not None:
        typed = typed._replace(source=position[typed.source], target=position[typed.target])
        typed = TypedEdges(*(one[(typed.source >= 0) & (typed.target >= 0)] for one in typed))
    none = np.zeros(0, int)
    adjacency = subgraph.adjacency[rows][:, rows]
    return Subgraph(subgraph.ids.take(rows), subgraph.x[rows], subgraph.y[rows], none, none, adjacency, relations=typed)


def _unlinked(subgraph: Subgraph, first: int, second: int) -> Subgraph:
    def others(source: np.ndarray, target: np.ndarray) -> np.ndarray:
        return ~(((source == first) & (target == second)) | ((source == second) & (target == first)))

    edges = subgraph.adjacency.tocoo()
    typed = subgraph.relations
    kept = others(edges.col, edges.row)
    adjacency = scipy.sparse.csr_array((edges.data[kept], (edges.row[kept], edges.col[kept])), edges.shape)
    if typed is not None:
        typed = TypedEdges(*(one[others(typed.source, typed.target)] for one in typed))
    return replace(subgraph, adjacency=adjacency, relations=typed)


def _candidate_edges(heard: Any, steps: np.ndarray, layers: int, weights: Any) -> list[tuple[int, int]]:
    """Each pair within the layers' reach once: the nearest first, and of those the ones from salient nodes."""
    edges = heard.tocoo()
    salience = abs(weights).sum(axis=1)
    source, target = (side[steps[edges.row] < layers] for side in (edges.col, edges.row))
    order = np.lexsort((-salience[source], steps[target]))
    pairs = dict[frozenset[int], tuple[int, int]]()
    for pair in zip(source[order].tolist(), target[order].tolist(), strict=True):
        pairs.setdefault(frozenset(pair), pair)
    return list(pairs.values())


def node_reasons(
    link: Link,
    config: TrainingConfig,
    roles: NodeRoles,
    data: PartyData,
    unbounded: PartyData,
    model: StoredModel,
    row: int,
    column: int | None,
    count: int,
) -> Reasons:
    """Of the score in `column`, by default the largest."""
    if isinstance(roles, NetworkRoles):
        data = roles.whole(present(data), config.schema)
        unbounded = present(unbounded)
    as_read = {"node": Row(unbounded.columns, row)}
    subgraph = roles.trainer_for(link, config, data, with_borders=False).subgraph
    layers = config.model.layers
    reach = _reach(config)
    if reach is not None:
        near = np.flatnonzero(base.distances(_heard(subgraph), [row], reach) <= reach)
        subgraph = _part(subgraph, near)
        row = int(np.searchsorted(near, row))

    def scored(graph: Subgraph) -> np.ndarray:
        return roles.predicted(SubgraphTrainer(link, config, graph), model)[row]

    scores = scored(subgraph)
    trainer = SubgraphTrainer(link, config, subgraph)
    chosen = int(scores.argmax()) if column is None else column

    def output(x: SparseMatrix) -> Tensor:
        network = as_seen_by(model, trainer)[0].eval()
        if isinstance(network, Autoencoder):
            embedding = network.encoder(x, trainer.graph)[row]
            return embedding @ embedding.new_tensor(model.notes["centres"][chosen])
        return base.margin(network(x, trainer.graph)[row], chosen, rivals=isinstance(config.task, Classification))

    def effect(graph: Subgraph) -> float:
        return float(scores[chosen] - scored(graph)[chosen])

    owners = {"node": np.array([row]), "neighbours": np.delete(np.arange(len(subgraph.ids)), row)}
    columns = [*base.columns_of(config.schema.features), *base.columns_of_types(config.schema)]
    inputs = [Inputs(subgraph.x, columns, owners, as_read)]
    weights = base.saliency(inputs, output, config.dtype)
    features = base.feature_reasons(inputs, weights, lambda x: effect(replace(subgraph, x=x)), count)

    def name(node: int) -> str:
        return subgraph.ids[node].as_py().replace(ID_JOINER, ",")

    heard = _heard(subgraph)
    pairs = _candidate_edges(heard, base.distances(heard, [row], layers), layers, weights[0])
    edges = [
        EdgeReason(src=name(source), dst=name(target), effect=effect(_unlinked(subgraph, source, target)))
        for source, target in pairs[:count]
    ]
    return Reasons(scores, chosen, list(features), edges, len(pairs) - len(edges))
