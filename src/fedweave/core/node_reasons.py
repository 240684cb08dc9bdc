"""The reasons for a node's prediction."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from torch import Tensor

from fedweave.comm.link import Link
from fedweave.core.node_roles import SubgraphRoles
from fedweave.core.reasons import (
    Explainer,
    Inputs,
    Reasons,
    Row,
    Subject,
    columns_of,
    columns_of_types,
    distances,
    feature_reasons,
    saliency,
)
from fedweave.data.cells import ID_JOINER
from fedweave.errors import InputError
from fedweave.nn import SparseMatrix
from fedweave.nn.graph import TypedEdges
from fedweave.store.explanation import EdgeReason
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig
from fedweave.training.subgraph import Subgraph
from fedweave.training.subgraph_trainer import SubgraphTrainer


def _heard(subgraph: Subgraph) -> Any:
    """Which nodes each node hears from. A relational layer also hears against an edge's direction."""
    typed = subgraph.relations
    if typed is None:
        return subgraph.adjacency
    return scipy.sparse.csr_array((typed.weight, (typed.target, typed.source)), subgraph.adjacency.shape)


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
    near = steps[edges.row] < layers
    source = edges.col[near]
    target = edges.row[near]
    order = np.lexsort((-salience[source], steps[target]))
    pairs: dict[frozenset[int], tuple[int, int]] = {}
    for pair in zip(source[order].tolist(), target[order].tolist(), strict=True):
        pairs.setdefault(frozenset(pair), pair)
    return list(pairs.values())


class NodeExplainer(Explainer):
    roles = SubgraphRoles

    def question(self, task: str, node: str | None, row: int | None, pair: tuple[str, str] | None) -> dict[str, str]:
        if node is None or row is not None or pair:
            raise InputError(f"{task} predicts for nodes; name one with --id, and give no --row or --pair")
        return {"id": str(node)}

    @abstractmethod
    def further_steps(self, config: TrainingConfig) -> int:
        """The edges, beyond the network's layers, over which one node can change another's score."""

    @abstractmethod
    def output(self, model: StoredModel, trainer: SubgraphTrainer, x: SparseMatrix, row: int, column: int) -> Tensor:
        """One number that rises with the score, and whose gradient draws up the shortlist."""

    def reasons(self, link: Link, subject: Subject, column: int | None, count: int) -> Reasons:
        model, config, roles, data, unbounded, row = subject
        assert isinstance(roles, SubgraphRoles)
        as_read = {"node": Row(unbounded.columns, row)}
        subgraph = roles.trainer_for(link, config, data, with_borders=False).subgraph
        layers = config.model.layers
        if config.model.built_in and not config.job.spec.network.attends:  # Otherwise any node can change the score.
            reach = layers + 1 + self.further_steps(config)  # One step more for the degrees by which a GCN scales.
            near = np.flatnonzero(distances(_heard(subgraph), [row], reach) <= reach)
            subgraph = _part(subgraph, near)
            row = int(np.searchsorted(near, row))

        def scored(graph: Subgraph) -> np.ndarray:
            return roles.predicted(SubgraphTrainer(link, config, graph), model)[row]

        scores = scored(subgraph)
        trainer = SubgraphTrainer(link, config, subgraph)
        chosen = int(scores.argmax()) if column is None else column

        def effect(graph: Subgraph) -> float:
            return float(scores[chosen] - scored(graph)[chosen])

        owners = {"node": np.array([row]), "neighbours": np.delete(np.arange(len(subgraph.ids)), row)}
        columns = [*columns_of(config.schema.features), *columns_of_types(config.schema)]
        inputs = [Inputs(subgraph.x, columns, owners, as_read)]
        weights = saliency(inputs, lambda x: self.output(model, trainer, x, row, chosen), config.dtype)
        features = feature_reasons(inputs, weights, lambda x: effect(replace(subgraph, x=x)), count)

        def name(node: int) -> str:
            return subgraph.ids[node].as_py().replace(ID_JOINER, ",")

        heard = _heard(subgraph)
        pairs = _candidate_edges(heard, distances(heard, [row], layers), layers, weights[0])
        edges = [
            EdgeReason(src=name(source), dst=name(target), effect=effect(_unlinked(subgraph, source, target)))
            for source, target in pairs[:count]
        ]
        return Reasons(scores, chosen, list(features), edges, len(pairs) - len(edges))
