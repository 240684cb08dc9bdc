"""Each example's gradient of a layer's weights, from the layer's input and the gradient of its output."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional


class Gradients(Protocol):
    """Of one parameter, for each example. Both results are `float64`, whose rounding cannot add to a sensitivity."""

    def squares(self) -> Tensor:
        """The squared norms."""

    def total(self, factors: Tensor) -> Tensor:
        """The flat weighted sum."""


class Dense:
    def __init__(self, values: Tensor) -> None:
        self.values = values.reshape(len(values), -1).double()

    def squares(self) -> Tensor:
        return torch.linalg.vector_norm(self.values, dim=1).square()

    def total(self, factors: Tensor) -> Tensor:
        return factors @ self.values


class Outer:
    """Each gradient is the outer product of two vectors, and is never formed (Goodfellow, 2015)."""

    def __init__(self, left: Tensor, right: Tensor) -> None:
        self.left = left.double()
        self.right = right.double()

    @property
    def values(self) -> Tensor:
        """Formed after all, for a layer that is called more than once."""
        return (self.left[:, :, None] * self.right[:, None, :]).flatten(1)

    def squares(self) -> Tensor:
        return (torch.linalg.vector_norm(self.left, dim=1) * torch.linalg.vector_norm(self.right, dim=1)).square()

    def total(self, factors: Tensor) -> Tensor:
        return ((self.left * factors[:, None]).T @ self.right).ravel()


class SparseOuter:
    """As `Outer`, with a CSR matrix on the right."""

    def __init__(self, left: Tensor, right: Any) -> None:
        self.left = left.double()
        self.values = right.values.double()
        self.width = right.shape[1]
        self.columns = right.pattern.columns.long()
        self.owner = torch.repeat_interleave(right.pattern.offsets.diff().long())
        if ((self.columns.diff() <= 0) & (self.owner.diff() == 0)).any():  # A repeated entry would hide from the norm.
            pairs, place = (self.owner * self.width + self.columns).unique(return_inverse=True)
            self.owner = pairs // self.width
            self.columns = pairs % self.width
            self.values = self.values.new_zeros(len(pairs)).index_add_(0, place, self.values)

    def squares(self) -> Tensor:
        right = self.left.new_zeros(len(self.left)).index_add_(0, self.owner, self.values.square())
        return self.left.square().sum(dim=1) * right

    def total(self, factors: Tensor) -> Tensor:
        terms = (self.left * factors[:, None])[self.owner] * self.values[:, None]
        return terms.new_zeros(self.width, terms.shape[1]).index_add_(0, self.columns, terms).T.ravel()


class Looked:
    """Of a table, in which an example touches few rows."""

    def __init__(self, rows: Tensor, values: Tensor, owner: Tensor, count: int, table: Any) -> None:
        if getattr(table, "padding_idx", None) is not None:
            values = values * (rows != table.padding_idx)[:, None]
        self.count = count
        self.size = table.num_embeddings
        pairs, place = (owner * self.size + rows).unique(return_inverse=True)
        self.owner = pairs // self.size
        self.rows = pairs % self.size
        self.values = values.new_zeros(len(pairs), values.shape[1]).index_add_(0, place, values).double()

    def squares(self) -> Tensor:
        return self.values.new_zeros(self.count).index_add_(0, self.owner, self.values.square().sum(dim=1))

    def total(self, factors: Tensor) -> Tensor:
        table = self.values.new_zeros(self.size, self.values.shape[1])
        return table.index_add_(0, self.rows, self.values * factors[self.owner, None]).ravel()


@dataclass(frozen=True)
class Call:
    """One call of a layer on `count` examples."""

    inputs: dict[str, Any]
    gradient: Tensor
    count: int
    owner: Tensor | None
    """The example of each entry of the first dimension, such as a node. None where the entries are the examples."""

    @property
    def x(self) -> Tensor:
        return self.inputs["input"]

    def owners(self) -> Tensor:
        return torch.arange(self.count, device=self.gradient.device) if self.owner is None else self.owner

    def summed(self, values: Tensor) -> Dense:
        """From values for each entry, their sum for each example."""
        if self.owner is None:
            return Dense(values)
        return Dense(values.new_zeros(self.count, *values.shape[1:]).index_add_(0, self.owner, values))

    def outer_sums(self, left: Tensor, right: Tensor) -> Gradients:
        """For each example, the sum of the outer products of its entries' last dimensions."""
        left, right = (one.reshape(len(one), -1, one.shape[-1]) for one in (left, right))
        if self.owner is None:
            return Outer(left[:, 0], right[:, 0]) if left.shape[1] == 1 else Dense(left.mT @ right)
        order = self.owner.argsort()
        sizes = (self.owner.bincount(minlength=self.count) * left.shape[1]).tolist()
        lefts, rights = (one[order].flatten(0, 1).split(sizes) for one in (left, right))
        return Dense(torch.stack([one.T @ other for one, other in zip(lefts, rights, strict=True)]))


Rule = Callable[[Any, Call], dict[str, Gradients]]


def _linear(layer: nn.Linear, call: Call) -> dict[str, Gradients]:
    if not isinstance(call.x, Tensor) and call.owner is None:
        return {"weight": SparseOuter(call.gradient, call.x), "bias": Dense(call.gradient)}
    bias = call.gradient if call.gradient.dim() == 2 else call.gradient.flatten(1, -2).sum(dim=1)
    return {"weight": call.outer_sums(call.gradient, call.x.to_dense()), "bias": call.summed(bias)}


def _convolution(layer: nn.Conv1d | nn.Conv2d, call: Call) -> dict[str, Gradients]:
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    windows = functional.pad(call.x, layer._reversed_padding_repeated_twice, mode)
    dims = len(layer.kernel_size)
    for dim, (size, stride, gap) in enumerate(zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)):
        windows = windows.unfold(2 + dim, (size - 1) * gap + 1, stride)[..., ::gap]
    gradient = call.gradient.flatten(2)
    groups = len(gradient) * layer.groups
    places = gradient.shape[2]
    windows = windows.permute(0, 1, *range(2 + dims, 2 + 2 * dims), *range(2, 2 + dims)).reshape(groups, -1, places)
    weight = (gradient.reshape(groups, -1, places) @ windows.mT).reshape(len(gradient), -1)
    return {"weight": call.summed(weight), "bias": call.summed(gradient.sum(dim=2))}


def _layer_norm(layer: nn.LayerNorm, call: Call) -> dict[str, Gradients]:
    shape = layer.normalized_shape
    terms = {"weight": functional.layer_norm(call.x, shape, eps=layer.eps) * call.gradient, "bias": call.gradient}
    inner = math.prod(call.x.shape[1 : -len(shape)]), math.prod(shape)
    return {name: call.summed(one.reshape(len(one), *inner).sum(dim=1)) for name, one in terms.items()}


def _group_norm(layer: nn.GroupNorm, call: Call) -> dict[str, Gradients]:
    normal = functional.group_norm(call.x, layer.num_groups, eps=layer.eps)
    terms = {"weight": normal * call.gradient, "bias": call.gradient}
    return {name: call.summed(one.unsqueeze(-1).flatten(2).sum(dim=2)) for name, one in terms.items()}


def _embedding(layer: nn.Embedding, call: Call) -> dict[str, Gradients]:
    owner = call.owners().repeat_interleave(math.prod(call.x.shape[1:]))
    return {"weight": Looked(call.x.ravel(), call.gradient.reshape(-1, layer.embedding_dim), owner, call.count, layer)}


def _bag(layer: nn.EmbeddingBag, call: Call) -> dict[str, Gradients]:
    rows = call.x.ravel()
    offsets = call.inputs.get("offsets")
    bags = len(call.gradient)
    if offsets is None:
        offsets = torch.arange(bags, device=rows.device) * call.x.shape[1]
    bag = torch.bucketize(torch.arange(len(rows), device=rows.device), offsets[:bags].contiguous(), right=True) - 1
    weights = call.inputs.get("per_sample_weights")
    weights = call.gradient.new_ones(len(rows)) if weights is None else weights.ravel()
    if layer.mode == "mean":
        counted = bag if layer.padding_idx is None else bag[rows != layer.padding_idx]
        weights = weights / counted.bincount(minlength=bags).clamp(min=1)[bag]
    return {"weight": Looked(rows, call.gradient[bag] * weights[:, None], call.owners()[bag], call.count, layer)}


RULES: dict[type, Rule] = {
    nn.Linear: _linear,
    nn.Conv1d: _convolution,
    nn.Conv2d: _convolution,
    nn.LayerNorm: _layer_norm,
    nn.GroupNorm: _group_norm,
    nn.Embedding: _embedding,
    nn.EmbeddingBag: _bag,
}
ARGUMENTS = ("input", "offsets", "per_sample_weights")
"""Of those layers' `forward`, in order."""


def rule_for(layer: nn.Module) -> Rule | None:
    """A subclass may do something else, which the clipper's trial finds."""
    return next((rule for kind, rule in RULES.items() if isinstance(layer, kind)), None)
