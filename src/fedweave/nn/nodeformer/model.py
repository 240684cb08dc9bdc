"""The NodeFormer network."""

from collections.abc import Callable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from fedweave.nn.context import ONE_MACHINE, Context
from fedweave.nn.graph import Graph
from fedweave.nn.nodeformer.kernels import Elu
from fedweave.nn.nodeformer.layer import Attention, BiasTransform, NodeFormerLayer
from fedweave.nn.nodeformer.relations import as_graph
from fedweave.nn.sparse import Features, Linear, dropout


class NodeFormer(nn.Module):
    """All-pair attention over the nodes, guided by a graph if there is one.

    >>> model = NodeFormer(in_channels=8, hidden_channels=16, out_channels=3)
    >>> logits = model(torch.randn(5, 8), torch.tensor([[0, 1], [1, 0]]))
    >>> loss = nn.functional.cross_entropy(logits, torch.tensor([0, 0, 1, 2, 1])) + model.extra_loss()

    A node's output depends on every node that it is given with, so clipping gradients node by node
    does not give differential privacy.

    It departs from the authors' code in four ways. Evaluation uses one stored projection, and the
    temperature of training. Keys are stabilised for each random feature, with no 1e-6 added to the
    features. Edges are not symmetrised: list both directions, as for any PyG model. The input
    map's bias starts at zero.

    Args:
        num_layers: Blocks of attention, residual connection and layer norm.
        heads: Attention heads, each of the full hidden width.
        random_features: The size of the estimate of the softmax kernel.
        samples: Gumbel samples in training; 0 trains without noise.
        temperature: Divides both the attention logits and the noise.
        orders: Orders of relational bias. Order r reaches 2^(r - 1) hops; 0 is no bias.
        bias_transform: What turns a learned scalar into the strength of an order.
        edge_loss: λ, the weight of the edge term in `extra_loss`.
        attention: "global" attends to the nodes of all parties, through one `maximum` and one
            `secure_sum` in each layer; "local" to this party's only; "off" to none, which leaves
            the relational bias and no edge term. On one machine the first two are the same.
        activation: Whether an ELU follows each block.
        jumping_knowledge: Whether the output reads every block, or only the last.
        dropout, input_dropout: Rates after each block, and on the input features.
        bfloat16: Whether the large products of float32 attention use bfloat16. By default, on CUDA.
        seed: Decides the random projections, and must be the same at every party. Initial weights
            and dropout come from torch's generator, as in any module.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        out_channels: int,
        *,
        num_layers: int = 2,
        heads: int = 1,
        random_features: int = 30,
        samples: int = 5,
        temperature: float = 0.25,
        orders: int = 1,
        bias_transform: BiasTransform = "identity",
        edge_loss: float = 0.01,
        attention: Attention = "local",
        activation: bool = True,
        jumping_knowledge: bool = False,
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        bfloat16: bool | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        for name, rate in (("dropout", dropout), ("input_dropout", input_dropout)):
            if not 0 <= rate < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {rate}")
        self.activation = activation
        self.jumping_knowledge = jumping_knowledge
        self.dropout = dropout
        self.input_dropout = input_dropout
        self.input = Linear(in_channels, hidden_channels)
        # A random bias would drown small features, such as word frequencies, before the layer norm.
        nn.init.zeros_(self.input.bias)
        layers = nn.ModuleList(
            NodeFormerLayer(
                hidden_channels,
                heads=heads,
                random_features=random_features,
                samples=samples,
                temperature=temperature,
                orders=orders,
                bias_transform=bias_transform,
                edge_loss=edge_loss,
                attention=attention,
                bfloat16=bfloat16,
                seed=seed,
                index=index,
            )
            for index in range(num_layers)
        )
        self.layers = cast(Sequence[NodeFormerLayer], layers)
        self.norms = nn.ModuleList(nn.LayerNorm(hidden_channels) for _ in range(num_layers + 1))
        self.output = nn.Linear(hidden_channels * (num_layers + 1 if jumping_knowledge else 1), out_channels)

    def forward(
        self,
        x: Features,
        graph: Graph | Tensor | None = None,
        *,
        batch: Tensor | None = None,
        context: Context = ONE_MACHINE,
    ) -> Tensor:
        """Returns logits, `[num_nodes, out_channels]`.

        Args:
            graph: A `Graph`, or PyG's `edge_index`. A `Graph` keeps what is derived from it, so it
                is faster over many steps. Either all parties pass one, if need be with no edges,
                or none does.
            batch: `[num_nodes]`, the graph that each node belongs to. Attention stays inside each
                graph, and so inside the party.
        """
        graph = as_graph(graph, x.shape[0], x)
        z = self.embed(x)
        logits = self.read_out(0, z, self.output.bias.expand(len(z), -1).clone())
        for depth, layer in enumerate(self.layers, start=1):
            z = self.finish_block(depth, layer(z, graph, batch=batch, context=context).add_(z))
            logits = self.read_out(depth, z, logits)
        return logits

    def extra_loss(self) -> Tensor:
        """Add this to the task's loss: λ times the edge term of the last forward pass.

        It is a mean over layers, heads and `extra_loss_count` edges, and zero in evaluation or
        without a graph. Weight each party's by its share of all those edges to get the pooled loss.
        """
        return torch.stack([layer.extra_loss() for layer in self.layers]).mean()

    def extra_loss_count(self, graph: Graph | None) -> int:
        """The first-order edges into this party's nodes, with one from each node to itself."""
        return 0 if graph is None else len(graph.looped.values)

    def seed_noise(self, seed: int) -> None:
        """Give this party Gumbel noise of its own. The projections stay shared."""
        for layer in self.layers:
            layer.randomness.noise_seed = seed

    def set_noise_hook(self, hook: Callable[[int, int], Tensor] | None) -> None:
        """Take the Gumbel noise, `[num_nodes, heads, samples]`, from `hook(step, layer)`."""
        for layer in self.layers:
            layer.randomness.noise_hook = hook

    @property
    def step(self) -> int:
        """Training passes so far, which decide the next draws. Not in `state_dict`: set it to resume."""
        return self.layers[0].randomness.step

    @step.setter
    def step(self, step: int) -> None:
        for layer in self.layers:
            layer.randomness.step = step

    def embed(self, x: Features) -> Tensor:
        """The input of the first layer."""
        return self.finish_block(0, self.input(dropout(x, self.input_dropout, self.training)))

    def finish_block(self, depth: int, z: Tensor) -> Tensor:
        """Layer norm, activation and dropout. Depth 0 is the embedding."""
        z = self.norms[depth](z)
        if self.activation or depth == 0:
            z = Elu.apply(z) if z.is_cpu else nn.functional.elu_(z)
        return dropout(z, self.dropout, self.training)

    def read_out(self, depth: int, z: Tensor, logits: Tensor) -> Tensor:
        """Add one block's part to `logits` in place, which spares jumping knowledge its concatenation."""
        if not self.jumping_knowledge and depth < len(self.layers):
            return logits
        weight = self.output.weight.split(z.shape[1], dim=1)[depth if self.jumping_knowledge else 0]
        return logits.addmm_(z, weight.contiguous().T)
