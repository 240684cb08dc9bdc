"""The reasons for a node's class or number under boosted trees."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedweave.comm.link import Link
from fedweave.core.reasons import Reasons, Subject, node_question
from fedweave.core.tree_reasons import TreeExplainer
from fedweave.data.cells import ID_JOINER
from fedweave.data.edge_list import EdgeList
from fedweave.data.node_views import present
from fedweave.data.party import PartyData
from fedweave.features.boosting.settings import NodeTreeSpec


def _keeping(data: PartyData, edges: np.ndarray) -> PartyData:
    network = data.content.network
    return replace(data, content=replace(data.content, network=replace(network, edges=network.edges.take(edges))))


def _steps(edges: EdgeList, row: int) -> np.ndarray:
    """For each edge, 0 if it touches the node, 1 if it touches a neighbour, and otherwise 2."""
    sides = np.stack([edges.source, edges.target])
    is_own = (sides == row).any(axis=0)
    neighbours = sides[:, is_own]
    return np.select([is_own, np.isin(sides, neighbours[neighbours >= 0]).any(axis=0)], [0, 1], 2)


class NodeTreeExplainer(TreeExplainer):
    """As under a network, an edge is taken from the neighbours' columns, and stays in the features derived from it."""

    owner = "node"

    def question(self, task: str, node: str | None, row: int | None, pair: tuple[str, str] | None) -> dict[str, str]:
        return node_question(task, node, row, pair)

    def owner_of(self, derived: str) -> str:
        return "node" if derived.startswith("feature ") else "neighbours"

    def nearby_edges(self, subject: Subject) -> np.ndarray:
        """One for each pair of nodes."""
        edges = subject.data.content.network.edges
        steps = _steps(edges, subject.row)
        sides = np.sort([edges.source, edges.target], axis=0)
        firsts = np.sort(np.unique(sides, axis=1, return_index=True)[1])
        firsts = firsts[(sides[0, firsts] >= 0) & (steps[firsts] < subject.config.model.layers)]
        return firsts[np.argsort(steps[firsts], kind="stable")]

    def without(self, subject: Subject, edge: int) -> tuple[dict[str, Any], PartyData]:
        network = subject.data.content.network
        sides = np.stack([network.edges.source, network.edges.target])
        source, target = (name.replace(ID_JOINER, ",") for name in network.ids.take(sides[:, edge]).to_pylist())
        others = (np.sort(sides, axis=0) != np.sort(sides[:, [edge]], axis=0)).any(axis=0)
        within_reach = _steps(network.edges, subject.row) < 2
        return {"src": source, "dst": target}, _keeping(subject.data, others & within_reach)

    def reasons(self, link: Link, subject: Subject, column: int | None, count: int) -> Reasons:
        subject = subject._replace(data=present(subject.data), unbounded=present(subject.unbounded))
        return super().reasons(link, subject, column, count)


EXPLAINERS = dict.fromkeys(NodeTreeSpec.tasks, NodeTreeExplainer())
