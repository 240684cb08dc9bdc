"""The reasons for the prediction for an edge or a link."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from torch import Tensor

from fedweave.comm.link import Link
from fedweave.core.reasons import (
    Column,
    Explainer,
    Inputs,
    Reasons,
    Row,
    Subject,
    columns_of,
    columns_of_types,
    distances,
    feature_reasons,
    margin,
    saliency,
)
from fedweave.core.roles import Roles
from fedweave.core.sealed_reasons import SharedColumnExplainer
from fedweave.core.tree_reasons import TreeExplainer
from fedweave.data.cells import ID_JOINER
from fedweave.data.columns import Columns
from fedweave.data.derived import derive
from fedweave.data.node_views import part_name
from fedweave.data.party import PartyData
from fedweave.errors import InputError
from fedweave.features.links.data import SUMMARY
from fedweave.features.links.pairs import EDGE, Pairs, View, pairs_of
from fedweave.features.links.settings import EDGES, LINKS
from fedweave.features.links.trainer import PairBench, PairRoles, Scene, recall
from fedweave.nn import SparseMatrix
from fedweave.nn.sparse import Features
from fedweave.store.explanation import EdgeReason
from fedweave.tasks.classification import Classification


def _matrix(features: Features) -> Any:
    return features.numpy() if isinstance(features, Tensor) else features.to_scipy()


def _node_as_read(trainer: PairBench, node: int) -> Row:
    nodes = trainer.pairs.nodes
    kind = nodes.kind.names[nodes.kind.codes[node]].as_py()
    return Row(trainer.data.parts[part_name(kind)].columns, nodes.place[node])


def _derived(pairs: Pairs, scene: Scene) -> Columns:
    """From the edges that the scene's row is scored from, for all the party's nodes."""
    rows = scene.view.edges
    numbers = {name: values[rows] for name, values in pairs.numbers.items()}
    count = len(pairs.nodes)
    return Columns(count, derive(pairs.ends.take(rows), numbers, count, directed=pairs.directed))


def _inputs(trainer: PairBench, scene: Scene, unbounded: PartyData) -> list[Inputs]:
    """The nodes' features, those derived from their edges, and a classified edge's own."""
    schema = trainer.config.schema
    (row,) = scene.view.rows
    source, target = scene.sides.numpy()
    owners = {
        "source": source,
        "target": target,
        "neighbours": np.setdiff1d(np.arange(len(scene.nodes)), [source, target]),
    }
    ends = dict(zip(("source", "target"), trainer.sides[:, row], strict=True))
    nodes = {end: _node_as_read(trainer, node) for end, node in ends.items() if not trainer.pairs.nodes.far[node]}
    derived = _derived(pairs_of(unbounded), scene)
    counted: list[Column | None] = [None, *(columns_of(schema.parts[SUMMARY]) if SUMMARY in schema.parts else ())]
    blocks = [
        (scene.x, columns_of_types(schema), owners, nodes),
        (scene.counts, counted, owners, {end: Row(derived, node) for end, node in ends.items()}),
    ]
    if not trainer.links:
        own = {"edge": Row(trainer.data.columns, row)}
        blocks.append((scene.extra, columns_of(schema.features), {"edge": np.array([0])}, own))
    return [
        Inputs(_matrix(one), [*named, *[None] * (one.shape[1] - len(named))], rows, as_read)
        for one, named, rows, as_read in blocks
    ]


class EdgeExplainer(Explainer):
    roles: ClassVar[type[Roles]] = PairRoles

    def for_roles(self, roles: Roles) -> Explainer | None:
        of_tables = (one for one in (EdgeTreeExplainer(), SealedEdgeExplainer()) if isinstance(roles, one.roles))
        return next(of_tables, None) or super().for_roles(roles)

    def question(self, task: str, node: str | None, row: int | None, pair: tuple[str, str] | None) -> dict[str, str]:
        if node is not None or (row is None and not pair):
            raise InputError(
                f"{task} predicts for pairs of nodes; name one with --row N or --pair SRC DST, and give no --id"
            )
        question = {} if row is None else {"row": str(row)}
        return question | dict(zip(("src", "dst"), map(str, pair or ()), strict=False))

    def reasons(self, link: Link, subject: Subject, column: int | None, count: int) -> Reasons:
        """Only edges that the row was scored from can be reasons."""
        model, config, roles, data, unbounded, row = subject
        assert isinstance(roles, PairRoles)
        trainer = roles.trainer(link, config, data, recall(model.own_notes, data))
        layers = config.model.layers
        network = config.network(model.schema.features.width, 0, model.all_weights).eval()
        (view,) = (view for view in trainer.plan.views(np.arange(len(data.ids)) == row) if len(view.rows))
        sides = trainer.sides
        nodes = trainer.pairs.nodes
        joined = scipy.sparse.csr_array(
            (np.ones(len(view.edges)), tuple(sides[:, view.edges])), (len(nodes), len(nodes))
        )
        steps = distances(joined + joined.T, sides[:, row], layers)[sides].min(axis=0)
        view = View(view.rows, *(rows[steps[rows] <= layers] for rows in (view.edges, view.answers)))
        scene = trainer.scene(view)

        def scored(one: Scene) -> np.ndarray:
            return trainer.scores(network, one)[0]

        def showing(x: Features, counts: Features, own: Features | None = None) -> Scene:
            return replace(scene, x=x, counts=counts.to_dense(), extra=scene.extra if own is None else own)

        scores = scored(scene)
        chosen = int(scores.argmax()) if column is None else column

        def output(*matrices: SparseMatrix) -> Tensor:
            outputs = trainer.outputs(network, showing(*matrices))[0]
            return margin(outputs, chosen, rivals=isinstance(config.task, Classification))

        def effect(one: Scene) -> float:
            return float(scores[chosen] - scored(one)[chosen])

        inputs = _inputs(trainer, scene, unbounded)
        weights = saliency(inputs, output, config.dtype)
        features = feature_reasons(
            inputs, weights, lambda *parts: effect(showing(*map(trainer.features, parts))), count
        )

        # The nearest first, and of those the ones between salient nodes.
        salience = abs(weights[0]).sum(axis=1) + abs(weights[1]).sum(axis=1)
        rows = view.edges[(steps[view.edges] < layers) & (view.edges != row)]
        rows = rows[np.lexsort((-salience[scene.position[sides[:, rows]]].min(axis=0), steps[rows]))]
        edges = []
        for edge in rows[:count].tolist():
            source, target = (name.replace(ID_JOINER, ",") for name in nodes.ids.take(sides[:, edge]).to_pylist())
            without = trainer.scene(View(view.rows, view.edges[view.edges != edge], view.answers[view.answers != edge]))
            edges.append(
                EdgeReason(src=source, dst=target, where=trainer.pairs.ends.locate(edge), effect=effect(without))
            )
        return Reasons(scores, chosen, list(features), edges, len(rows) - len(edges))


class EdgeTreeExplainer(TreeExplainer, EdgeExplainer):
    owner = "edge"

    def owner_of(self, derived: str) -> str:
        return next((end for end in ("source", "target") if derived.endswith(f" the {end}")), "edge")

    def nearby_edges(self, subject: Subject) -> np.ndarray:
        pairs = pairs_of(subject.data)
        row = subject.row
        shared_ends = np.isin(pairs.sides, pairs.sides[:, row]).sum(axis=0)
        seen = (pairs.marks.role == EDGE) & (np.arange(len(shared_ends)) != row)
        if pairs.ends.time is not None:
            seen &= pairs.ends.time <= pairs.ends.time[row]
        rows = np.flatnonzero(seen & (shared_ends > 0))
        return rows[np.argsort(-shared_ends[rows], kind="stable")]

    def without(self, subject: Subject, edge: int) -> tuple[dict[str, Any], PartyData]:
        pairs = pairs_of(subject.data)
        ids = pairs.nodes.ids.take(pairs.sides[:, edge]).to_pylist()
        source, target = (name.replace(ID_JOINER, ",") for name in ids)
        marks = replace(pairs.marks, first=pairs.marks.first & (np.arange(len(pairs.marks.first)) != edge))
        named = {"src": source, "dst": target, "where": pairs.ends.locate(edge)}
        return named, replace(subject.data, content=replace(pairs, marks=marks))


class SealedEdgeExplainer(SharedColumnExplainer, EdgeTreeExplainer):
    """A far end is read as the party's own edges show it."""


class LinkExplainer(EdgeExplainer):
    if_not_found = "list a new link in a pairs table"

    def score_names(self, subject: Subject) -> Sequence[str]:
        return []

    def usual_column(self, subject: Subject) -> int | None:
        return 0

    def meaning(self, subject: Subject, column: int) -> str:
        return "a link"


EXPLAINERS = {EDGES: EdgeExplainer(), LINKS: LinkExplainer()}
