"""What the reasons of all tasks share. A gradient draws up a shortlist, and each reason on it is measured exactly."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fedweave.data.node_types import nodes_width
from fedweave.data.schema import FeatureSchema, Schema
from fedweave.nn import SparseMatrix
from fedweave.runs.reasons.values import Row
from fedweave.store.explanation import EdgeReason, FeatureReason

SHORTLIST = 50
"""The fewest features, and edges, that are tried."""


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
