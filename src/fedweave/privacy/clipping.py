"""The sum of the examples' gradients, each clipped to one L2 norm (Abadi et al., 2016).

A model made of the layers in `RULES` takes one pass for many examples, once a trial has shown that this gives
what single examples give. Any other model takes a pass for each example.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.nn import functional

Loss = Callable[[np.ndarray], Tensor]
"""Summed over these rows."""
Owners = Callable[[np.ndarray], Sequence[Tensor]]
"""For each kind of entry that layers see, such as nodes and edges: the position among these rows of its example."""

_MOST_VALUES = 2**25
"""Of the examples' own gradients that one pass may form."""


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


class _UnclearError(Exception):
    """These examples' gradients cannot be told apart in one pass."""


def _owner(entries: int, count: int, owners: Sequence[Tensor]) -> Tensor | None:
    fitting = [owner for owner in owners if len(owner) == entries]
    if entries == count:
        fitting.append(torch.arange(count))
    if not fitting or any(not torch.equal(fitting[0].cpu(), other.cpu()) for other in fitting[1:]):
        raise _UnclearError
    return None if entries == count else fitting[0]


class Clipper:
    """`trial` has a few rows on which to try the quick way. Sums are flat, in the order of the trainable parameters."""

    def __init__(self, model: nn.Module, loss: Loss, bound: float, trial: np.ndarray, owners: Owners | None = None):
        self.model = model
        self.loss = loss
        self.bound = bound
        self.owners = owners
        self.parameters = [one for one in model.parameters() if one.requires_grad]
        self.sizes = [one.numel() for one in self.parameters]
        layers = [one for one in model.modules() if any(own.requires_grad for own in one.parameters(False))]
        self._rules = {layer: rule for layer in layers if (rule := rule_for(layer))}
        self._at_once = 1
        self.quick = len(trial) > 1 and len(self._rules) == len(layers) and self._agrees(trial)

    def _zeros(self) -> Tensor:
        return torch.zeros(sum(self.sizes), dtype=torch.float64, device=self.parameters[0].device)

    def _agrees(self, rows: np.ndarray) -> bool:
        was_training = self.model.training
        self.model.eval()
        try:
            together = self._together(rows)
            for position, only in enumerate(torch.eye(len(rows)).to(self._zeros())):
                found = self._weighted(together, only)
                alone = self._alone(rows[position : position + 1])
                if not (found - alone).norm() <= 1e-3 * alone.norm() + 1e-9:
                    return False
        except (_UnclearError, RuntimeError, AttributeError, LookupError):
            return False
        finally:
            self.model.train(was_training)
        each = max(1, sum(one.values.shape[1] for one in together.values() if isinstance(one, Dense)))
        self._at_once = 1024 if each < 1024 else min(max(_MOST_VALUES // each, 1), 256)
        return True

    def _alone(self, row: np.ndarray) -> Tensor:
        found = torch.autograd.grad(self.loss(row), self.parameters, allow_unused=True, materialize_grads=True)
        return torch.cat([one.to_dense().ravel() for one in found]).double()

    def _calls(self, rows: np.ndarray) -> Iterator[tuple[nn.Module, Call]]:
        seen = []

        def note(layer: nn.Module, args: tuple, kwargs: dict[str, Any], output: Tensor) -> None:
            if output.requires_grad and any(one.requires_grad for one in layer.parameters(False)):
                seen.append((layer, dict(zip(ARGUMENTS, args, strict=False)) | kwargs, get_gradient_edge(output)))

        with ExitStack() as hooks:
            for layer in self._rules:
                hooks.enter_context(layer.register_forward_hook(note, with_kwargs=True))
            loss = self.loss(rows)
        gradients = torch.autograd.grad(loss, [edge for _, _, edge in seen], allow_unused=True)
        owners = [one.to(loss.device) for one in self.owners(rows)] if self.owners else []
        for (layer, inputs, _), gradient in zip(seen, gradients, strict=True):
            if gradient is not None and len(gradient):
                yield layer, Call(inputs, gradient, len(rows), _owner(len(gradient), len(rows), owners))

    def _together(self, rows: np.ndarray) -> dict[int, Gradients]:
        """By the `id` of the parameter."""
        found: dict[int, Gradients] = {}
        for layer, call in list(self._calls(rows)):
            with torch.no_grad():
                gradients = self._rules[layer](layer, call)
            for name, parameter in layer.named_parameters(recurse=False):
                if not parameter.requires_grad:
                    continue
                one = gradients.get(name)
                earlier = found.get(id(parameter))
                if isinstance(one, Dense | Outer) and isinstance(earlier, Dense | Outer):
                    one = Dense(one.values + earlier.values)
                elif one is None or earlier is not None:
                    raise _UnclearError
                found[id(parameter)] = one
        return found

    @torch.no_grad()
    def _weighted(self, gradients: dict[int, Gradients], factors: Tensor) -> Tensor:
        parts = zip(map(id, self.parameters), self.sizes, strict=True)
        return torch.cat(
            [gradients[key].total(factors) if key in gradients else factors.new_zeros(size) for key, size in parts]
        )

    def _factors(self, norms: Tensor) -> Tensor:
        return self.bound / norms.clamp(min=self.bound)

    def _add(self, total: Tensor, rows: np.ndarray) -> None:
        if len(rows) == 1:
            gradient = self._alone(rows)
            norm = gradient.norm()
            if norm.isfinite():  # An error would tell that this row was drawn.
                total += gradient * self._factors(norm)
            return
        try:
            gradients = self._together(rows)
            with torch.no_grad():
                norms = torch.stack([one.squares() for one in gradients.values()]).sum(dim=0).sqrt()
            if not norms.isfinite().all():
                raise _UnclearError
            total += self._weighted(gradients, self._factors(norms))
        except _UnclearError:
            for half in np.array_split(rows, 2):
                self._add(total, half)

    def clipped_sum(self, rows: np.ndarray) -> np.ndarray:
        """A gradient that is not finite counts as zero."""
        total = self._zeros()
        parts = -(-len(rows) // self._at_once)
        for part in np.array_split(rows, parts) if parts else ():
            self._add(total, part)
        return total.cpu().numpy()
