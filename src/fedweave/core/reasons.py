"""The reasons for a prediction, a node's among them. A gradient draws up a shortlist, and removal measures each."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
import torch
from torch import Tensor

from fedweave.comm.link import Link
from fedweave.core.node_roles import SubgraphRoles
from fedweave.core.roles import Roles
from fedweave.data import cells
from fedweave.data.cells import ID_JOINER
from fedweave.data.columns import Columns
from fedweave.data.derived import is_derived
from fedweave.data.node_views import nodes_width
from fedweave.data.notation import ANY_DATE
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, Schema
from fedweave.data.tables import Table
from fedweave.errors import InputError
from fedweave.names import folded
from fedweave.nn import SparseMatrix
from fedweave.nn.graph import TypedEdges
from fedweave.store.explanation import EdgeReason, FeatureReason, Sum
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig
from fedweave.training.subgraph import Subgraph, SubgraphTrainer

SHORTLIST = 50
"""The fewest features, and edges, that are tried."""


class Row(NamedTuple):
    columns: Columns
    number: int

    def value(self, name: str) -> float:
        """Of a column of numbers, or of a feature of the long table."""
        columns = self.columns
        if name not in columns.numbers:
            assert columns.listed is not None
            return float(columns.listed.select([name])[self.number, 0])
        numbers = columns.numbers[name]
        value = numbers.dense(columns.count)[self.number]
        if is_derived(name):
            # The last digits are only the rounding of the logarithm.
            return float(f"{np.sign(value) * np.expm1(abs(value)):.13g}")
        # By way of its text, a 32-bit 0.1 stays 0.1.
        return float(str(numbers.values.dtype.type(value)))


def date_columns(tables: Iterable[Table]) -> set[str]:
    """The folded names of those that hold dates, if they are read as numbers at all."""

    def has_dates(column: pa.ChunkedArray) -> bool:
        if cells.is_text(column):
            texts = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
            return bool(pc.any(pc.match_substring_regex(texts, ANY_DATE)).as_py())
        return bool(pa.types.is_timestamp(column.type) or pa.types.is_date(column.type))

    return {folded(name) for table in tables for name, column in table.columns.items() if has_dates(column)}


def with_date(reason: FeatureReason, dates: set[str]) -> FeatureReason:
    """A date is read as days since 1970, and so are the mean, the first and the last of several."""
    column = re.sub(r"^derived: (?:mean|least|most) of (.*?)(?: in| out)?$", r"\1", reason.feature)
    if reason.value is None or folded(column) not in dates:
        return reason
    moment = datetime(1970, 1, 1) + timedelta(seconds=round(reason.value * 86_400))
    return reason.model_copy(update={"date": str(moment).removesuffix(" 00:00:00")})


class Column(NamedTuple):
    name: str
    is_number: bool = False


def columns_of(features: FeatureSchema) -> list[Column | None]:
    """In the order of `FeatureSchema.encode`. None stands for an input that is no column of the user's."""
    columns: list[Column | None] = [Column(name, is_number=True) for name in features.numbers]
    columns += [Column(f"{name} is missing") for name, scaling in features.numbers.items() if scaling.has_gaps]
    columns += [Column(f"{name} = {word}") for name, words in features.categories.items() for word in words]
    columns += [Column(name, is_number=True) for name in (*features.sparse, *features.listed)]
    return columns or [None]


def columns_of_types(schema: Schema) -> list[Column | None]:
    """In the order of `encode_nodes`."""
    columns: list[Column | None] = []
    for name in sorted(schema.parts):
        width = nodes_width(schema.model_copy(update={"parts": {name: schema.parts[name]}}))
        columns += [*columns_of(schema.parts[name]), None][:width]
    return columns


@dataclass(frozen=True)
class Inputs:
    """One matrix of features, as a numpy array or CSR."""

    matrix: Any
    columns: Sequence[Column | None]
    owners: Mapping[str, np.ndarray]
    """Its rows, by `FeatureReason.of`."""
    as_read: Mapping[str, Row]
    """Likewise, for those owners that are a single row."""

    def without(self, rows: np.ndarray, column: int) -> Any:
        """Zero is a number's training mean, no category, and an absent word."""
        matrix = self.matrix.copy()
        if isinstance(matrix, np.ndarray):
            matrix[rows, column] = 0
            return matrix
        entries = np.flatnonzero(matrix.indices == column)
        matrix.data[entries[np.isin(np.searchsorted(matrix.indptr, entries, "right") - 1, rows)]] = 0
        matrix.eliminate_zeros()
        return matrix


class Reasons(NamedTuple):
    scores: np.ndarray
    """The row's, of which `column` is explained."""
    column: int
    features: list[FeatureReason]
    edges: list[EdgeReason]
    edges_left_out: int
    sum: Sum | None = None
    """With every feature listed."""
    only: str | None = None
    """What the features explain, if not the whole score."""


def saliency(inputs: Sequence[Inputs], output: Callable[..., Tensor], dtype: torch.dtype) -> list[Any]:
    """Each entry times the gradient of `output`, which takes the matrices and gives one number. As CSR."""
    matrices = [SparseMatrix.from_scipy(one.matrix.copy(), dtype) for one in inputs]
    values = [matrix.values.requires_grad_() for matrix in matrices]
    gradients = torch.autograd.grad(output(*matrices), values, materialize_grads=True)
    return [
        one.with_values(one.values * gradient).to_scipy() for one, gradient in zip(matrices, gradients, strict=True)
    ]


def margin(outputs: Tensor, column: int, *, rivals: bool) -> Tensor:
    """What raises one score of a row. `rivals` says whether the other outputs lower it, as classes do."""
    return outputs[column] - outputs.mean() if rivals else outputs[column]


def feature_reasons(
    inputs: Sequence[Inputs], weights: Sequence[Any], effect: Callable[..., float], count: int
) -> Iterator[FeatureReason]:
    """For the `count` most salient. `effect` takes the matrices."""
    listed = []
    for index, (one, weight) in enumerate(zip(inputs, weights, strict=True)):
        for owner, rows in one.owners.items():
            sums = np.abs(weight[rows].sum(axis=0))
            held = np.unique(weight[rows].indices)
            listed += [(-sums[at], index, owner, at, column) for at in held if (column := one.columns[at])]
    for _, index, owner, at, column in sorted(listed, key=lambda entry: entry[0])[:count]:
        one = inputs[index]
        rows = one.owners[owner]
        value = one.as_read[owner].value(column.name) if column.is_number and owner in one.as_read else None
        matrices = [one.without(rows, at) if other is one else other.matrix for other in inputs]
        yield FeatureReason(feature=column.name, of=owner, value=value, effect=effect(*matrices))


def distances(adjacency: Any, starts: Sequence[int] | np.ndarray, most: int) -> np.ndarray:
    """The edges that a message takes from each node to the nearest start; over `most` where it takes more."""
    steps = np.full(adjacency.shape[0], most + 1)
    reached = np.unique(starts)
    for step in range(most + 1):
        steps[reached] = step
        reached = np.unique(scipy.sparse.csr_array(adjacency)[reached].indices)
        reached = reached[steps[reached] > most]
    return steps


class Subject(NamedTuple):
    """The row to explain."""

    model: StoredModel
    config: TrainingConfig
    roles: Roles
    data: PartyData
    unbounded: PartyData
    """The same with its outliers as they were written, to show their values."""
    row: int


class Explainer(ABC):
    """A feature's `explain.py` has its own in `EXPLAINERS`, by task."""

    roles: ClassVar[type[Roles]]
    """It has reasons only for a model whose roles are of this kind."""
    if_not_found = "write it as predictions.csv does"

    def for_roles(self, roles: Roles) -> "Explainer | None":
        """The explainer that has reasons for a model with these roles: this one, or another of its feature's."""
        return self if isinstance(roles, self.roles) else None

    @abstractmethod
    def question(self, task: str, node: str | None, row: int | None, pair: tuple[str, str] | None) -> dict[str, str]:
        """By column of `predictions.csv`, what the row must hold."""

    def score_names(self, subject: Subject) -> Sequence[str]:
        """What `--label` may name, in the order of the scores."""
        classes = subject.config.schema.labels.classes or []
        return classes[0] if len(classes) == 1 else subject.data.keys.label

    def usual_column(self, subject: Subject) -> int | None:
        """The score to explain if none is named. None for the largest."""
        return None if len(subject.config.schema.labels.classes or []) == 1 else 0

    def meaning(self, subject: Subject, column: int) -> str:
        classes = subject.config.schema.labels.classes or []
        names = subject.data.keys.label
        if len(classes) == 1:
            return f"{names[0]} = {classes[0][column]}"
        return names[column] + (f" = {classes[column][1]}" if classes else "")

    @abstractmethod
    def reasons(self, link: Link, subject: Subject, column: int | None, count: int) -> Reasons:
        """Of the score in `column`, by default the largest. It tries `count` features and as many edges."""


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


def node_question(task: str, node: str | None, row: int | None, pair: tuple[str, str] | None) -> dict[str, str]:
    if node is None or row is not None or pair:
        raise InputError(f"{task} predicts for nodes; name one with --id, and give no --row or --pair")
    return {"id": str(node)}


class NodeExplainer(Explainer):
    roles = SubgraphRoles

    def question(self, task: str, node: str | None, row: int | None, pair: tuple[str, str] | None) -> dict[str, str]:
        return node_question(task, node, row, pair)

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
