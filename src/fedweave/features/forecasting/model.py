"""A GRU at each sensor, and a graph network over the sensors' states, after CNFGNN (Meng et al., 2021).

Tensors are `[sensors, features, windows]`. Each weight has a first axis of clients: of length one where the sensors
share it, or with an entry for each sensor, so that one batched product takes every sensor's own step.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from fedweave.nn.context import ONE_MACHINE, Context
from fedweave.nn.sparse import SparseMatrix


class Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, bound: float | None = None) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs) if bound is None else bound
        self.weight = nn.Parameter(torch.empty(1, outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(1, outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, self.weight.expand(len(x), -1, -1), x)


class _Recurrence(torch.autograd.Function):
    """The last state of torch's GRU. Written out, its backward pass needs a third of the memory traffic."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, on_input: Tensor, on_state: Tensor) -> Tensor:
        size = on_state.shape[2]
        kept = []
        state = x.new_zeros(x.shape[1], size, x.shape[3])
        for step in x:
            carried = torch.bmm(on_state, state)
            gates = torch.bmm(on_input, step)
            reset, keep = gates[:, : 2 * size].add_(carried[:, : 2 * size]).sigmoid_().split(size, 1)
            new = gates[:, 2 * size :].addcmul_(reset, carried[:, 2 * size :]).tanh_()
            if any(ctx.needs_input_grad):
                kept.append((state, gates, carried))
            state = torch.lerp(new, state, keep)
        ctx.kept = kept
        ctx.save_for_backward(x, on_input, on_state)
        return state

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor]:
        x, on_input, on_state = ctx.saved_tensors
        size = on_state.shape[2]
        aten = torch.ops.aten
        of_input = on_input.new_zeros(on_input.shape)
        of_state = on_state.new_zeros(on_state.shape)
        inner = x.new_empty(x.shape[1], 3 * size, x.shape[3])
        at_reset, at_keep, at_new = inner.split(size, 1)
        for step in reversed(x.unbind()):
            state, gates, carried = ctx.kept.pop()
            reset, keep, new = gates.split(size, 1)
            through = gradient * keep
            aten.tanh_backward.grad_input(gradient - through, new, grad_input=at_new)
            aten.sigmoid_backward.grad_input((state - new).mul_(gradient), keep, grad_input=at_keep)
            aten.sigmoid_backward.grad_input(at_new * carried[:, 2 * size :], reset, grad_input=at_reset)
            of_input.baddbmm_(inner, step.transpose(1, 2))
            at_new.mul_(reset)
            of_state.baddbmm_(inner, state.transpose(1, 2))
            gradient = through.baddbmm_(on_state.transpose(1, 2), inner)
        return None, of_input, of_state


class SensorNet(nn.Module):
    """Encodes a window of readings, and gives the changes from the last of them. Untrained, it gives zeros."""

    def __init__(self, inputs: int, extras: int, hidden: int, horizon: int, *, with_graph: bool) -> None:
        super().__init__()
        bound = 1 / math.sqrt(hidden)
        self.on_input = nn.Parameter(torch.empty(1, 3 * hidden, inputs).uniform_(-0.5, 0.5))
        self.on_state = nn.Parameter(torch.empty(1, 3 * hidden, hidden).uniform_(-bound, bound))
        self.middle = Dense(hidden * (1 + with_graph) + extras, 2 * hidden)
        self.last = Dense(2 * hidden, horizon, bound=0)

    def encode(self, windows: Tensor) -> Tensor:
        """`windows` is `[steps, sensors, inputs, windows]`. A constant among the inputs gives the gates their bias."""
        weights = (weight.expand(windows.shape[1], -1, -1) for weight in (self.on_input, self.on_state))
        return _Recurrence.apply(windows, *weights)

    def decode(self, *parts: Tensor) -> Tensor:
        """From the sensors' states, their extras and, with a graph, its embeddings."""
        return self.last(self.middle(torch.cat(parts, 1)).relu())


class GraphNet(nn.Module):
    """Each layer joins a sensor's vector with the weighted mean of its neighbours'."""

    def __init__(self, hidden: int, layers: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.layers = nn.ModuleList(Dense(2 * hidden, hidden) for _ in range(layers))

    def forward(self, states: Tensor, means: SparseMatrix, context: Context = ONE_MACHINE) -> Tensor:
        """`means` has a column for each own sensor, and then for each foreign one that `context` brings."""
        for layer in self.layers:
            around = (means @ context.exchange(states.flatten(1))).view(states.shape)
            states = states + layer(torch.cat([states, around], 1)).relu()
        return states


class Forecaster(nn.Module):
    def __init__(self, inputs: int, extras: int, hidden: int, horizon: int, layers: int) -> None:
        """No `layers` means no graph."""
        super().__init__()
        self.sensor = SensorNet(inputs, extras, hidden, horizon, with_graph=bool(layers))
        self.graph = GraphNet(hidden, layers)


def by_client(module: nn.Module) -> Tensor:
    """A copy of the weights, `[clients, values]`."""
    return torch.cat([parameter.detach().flatten(1) for parameter in module.parameters()], 1)


def set_by_client(module: nn.Module, weights: Tensor) -> None:
    """The reverse of `by_client`. The number of clients may change, as long as no optimiser has stepped."""
    parameters = list(module.parameters())
    for parameter, part in zip(parameters, weights.split([one[0].numel() for one in parameters], 1), strict=True):
        parameter.data = (
            part.to(parameter).reshape(-1, *parameter.shape[1:]).clone(memory_format=torch.contiguous_format)
        )
