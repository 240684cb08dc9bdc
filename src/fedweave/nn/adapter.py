"""Lets a user's own module stand where a built-in model does."""

import inspect

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from fedweave.nn.context import ONE_MACHINE, Context
from fedweave.nn.graph import Graph
from fedweave.nn.sparse import Features


class Adapter(nn.Module):
    """Calls the module as PyG models are called: `(x)`, `(x, edge_index)`, or that with `edge_weight`.

    `x` is always dense. `edge_index` lists each pair once in each direction that it has, and
    `edge_weight` holds the pair's summed weight, or how often it is repeated.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        parameters = inspect.signature(module.forward).parameters
        self.takes_edges = len(parameters) > 1 or any(one.kind is one.VAR_POSITIONAL for one in parameters.values())
        self.takes_weights = "edge_weight" in parameters

    def forward(self, x: Features, graph: Graph, *, context: Context = ONE_MACHINE) -> Tensor:
        dense = x if isinstance(x, Tensor) else graph.derived(x, x.to_dense)
        if self.takes_weights:
            return self.module(dense, graph.edge_index, edge_weight=graph.adjacency.values)
        return self.module(dense, graph.edge_index) if self.takes_edges else self.module(dense)


class RowAdapter(nn.Module):
    """A user's module for rows. It returns its output, or that and an extra loss, which is kept in `extra_loss`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.extra_loss: Tensor | None = None
        for layer in module.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # An update is one dense vector.
        # A buffer such as an attention mask of -inf has no mean.
        stored = self.state_dict(keep_vars=True)
        buffers = {name: one for name, one in self.named_buffers() if name in stored and not is_lazy(one)}
        self.local_parameters = [name for name, one in buffers.items() if not one.isfinite().all()]

    def forward(self, *inputs: Tensor) -> Tensor:
        result = self.module(*inputs)
        output, self.extra_loss = result if isinstance(result, tuple) else (result, None)
        return output
