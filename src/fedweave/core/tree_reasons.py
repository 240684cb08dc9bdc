"""The reasons for a prediction of boosted trees. Every column that they split on is tried, and the nearest edges."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from fedweave.comm.link import Link
from fedweave.core.reasons import Explainer, Reasons, Row, Subject, node_question
from fedweave.core.roles import Roles
from fedweave.core.tree_roles import TreeRoles
from fedweave.data.cells import ID_JOINER
from fedweave.data.edge_list import EdgeList
from fedweave.data.node_views import present
from fedweave.data.party import PartyData
from fedweave.store.explanation import EdgeReason, FeatureReason
from fedweave.training.boosting import forest_scores, stored_forest
from fedweave.trees.bins import ColumnValues


class TreeExplainer(Explainer):
    roles: ClassVar[type[Roles]] = TreeRoles
    owner: ClassVar[str]
    """Whose a row's own columns are, as `FeatureReason.of`."""

    @abstractmethod
    def owner_of(self, derived: str) -> str:
        """Likewise for a column that the roles derive, by its name."""

    @abstractmethod
    def nearby_edges(self, subject: Subject) -> np.ndarray:
        """The numbers of those that can change the row's columns, the nearest first."""

    @abstractmethod
    def without(self, subject: Subject, edge: int) -> tuple[dict[str, Any], PartyData]:
        """What names the edge in an `EdgeReason`, and the data without it."""

    def _changes(self, subject: Subject, columns: ColumnValues) -> Iterator[tuple[dict[str, Any], ColumnValues]]:
        """The row without each column in turn: with an own number's training mean, or a derived one's mean here."""
        model, config, roles, _, unbounded, row = subject
        assert isinstance(roles, TreeRoles)
        features = config.schema.features
        own = [*features.numbers, *features.sparse]
        gains = stored_forest(model.weights).gains()
        one = columns.at(np.array([row]))
        for index, name in enumerate([*own, *roles.derived_names(config)]):
            known = columns.numbers[index][~np.isnan(columns.numbers[index])]
            if not gains[index]:
                continue
            if index < len(own):
                usual = features.numbers[name].mean if name in features.numbers else 0.0
                value = Row(unbounded.columns, row).value(name)
                named = {"feature": name, "of": self.owner, "value": None if np.isnan(value) else value}
            else:
                usual = known.mean() if len(known) else np.nan
                named = {"feature": name, "of": self.owner_of(name), "value": None}
            yield named, replace(one, numbers=[*one.numbers[:index], np.array([usual]), *one.numbers[index + 1 :]])
        for index, (name, words) in enumerate(features.categories.items()):
            (place,) = one.categories[index]
            if place >= 0:
                others = [*one.categories[:index], np.array([-1]), *one.categories[index + 1 :]]
                named = {"feature": f"{name} = {words[place]}", "of": self.owner, "value": None}
                yield named, replace(one, categories=others)

    def reasons(self, link: Link, subject: Subject, column: int | None, count: int) -> Reasons:
        model, config, roles, data, _, row = subject
        assert isinstance(roles, TreeRoles)
        forest = stored_forest(model.weights)
        columns = roles.columns(config, data)
        rows = np.array([row])
        scores = forest_scores(config, forest, columns.at(rows))[0]
        chosen = int(scores.argmax()) if column is None else column

        def effect(one: ColumnValues) -> float:
            return float(scores[chosen] - forest_scores(config, forest, one)[0, chosen])

        features = [FeatureReason(**named, effect=effect(one)) for named, one in self._changes(subject, columns)]
        nearby = self.nearby_edges(subject)
        removals = (self.without(subject, edge) for edge in nearby[:count].tolist())
        edges = [EdgeReason(**named, effect=effect(roles.columns(config, rest).at(rows))) for named, rest in removals]
        return Reasons(scores, chosen, features, edges, len(nearby) - len(edges))


def keeping(data: PartyData, edges: np.ndarray) -> PartyData:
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
        return {"src": source, "dst": target}, keeping(subject.data, others & within_reach)

    def reasons(self, link: Link, subject: Subject, column: int | None, count: int) -> Reasons:
        subject = subject._replace(data=present(subject.data), unbounded=present(subject.unbounded))
        return super().reasons(link, subject, column, count)
