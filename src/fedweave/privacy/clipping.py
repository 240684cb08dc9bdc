"""The sum of the examples' gradients, each clipped to one L2 norm (Abadi et al., 2016).

A model made of the layers in `layers.RULES` takes one pass for many examples, once a trial has shown that this gives
what single examples give. Any other model takes a pass for each example.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge

from fedweave.privacy.layers import ARGUMENTS, Call, Dense, Gradients, Outer, rule_for

Loss = Callable[[np.ndarray], Tensor]
"""Summed over these rows."""
Owners = Callable[[np.ndarray], Sequence[Tensor]]
"""For each kind of entry that layers see, such as nodes and edges: the position among these rows of its example."""

_MOST_VALUES = 2**25
"""Of the examples' own gradients that one pass may form."""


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
