"""One NodeFormer layer: all-pair attention, relational bias and the edge term."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from fedweave.nn.context import ONE_MACHINE, Context
from fedweave.nn.graph import Graph
from fedweave.nn.nodeformer import kernels
from fedweave.nn.nodeformer.kernels import Summary
from fedweave.nn.nodeformer.relations import as_graph, edge_weights, has_foreign_nodes, relation
from fedweave.nn.nodeformer.separate import attend_separately

_EVALUATION, _TRAINING, _NOISE = range(3)

Attention = Literal["global", "local", "off"]
BiasTransform = Literal["sigmoid", "identity"]


def orthogonal_projection(num_features: int, width: int, generator: torch.Generator) -> Tensor:
    """`[num_features, width]` in float64: rows that are each N(0, I), and orthogonal in blocks."""
    blocks = -(-num_features // width)
    gaussian = torch.randn(blocks, width, min(width, num_features), generator=generator, dtype=torch.float64)
    q, r = torch.linalg.qr(gaussian)
    # QR's sign convention favours some directions, which would bias the estimate of the kernel.
    directions = (q * r.diagonal(dim1=1, dim2=2).sign()[:, None]).mT
    lengths = torch.linalg.vector_norm(gaussian, dim=1)
    return (directions * lengths[..., None]).reshape(-1, width)[:num_features]


@dataclass
class Randomness:
    """One layer's draws. Each depends only on these fields, so `step` is all that resuming needs.

    Attributes:
        seed: Decides the projections. Parties that attend to each other must share it.
        layer: Keeps apart the draws of layers with one seed.
        noise_seed: Decides the Gumbel noise. Each party should have its own.
        step: The number of training passes so far.
        noise_hook: Replaces the noise. Takes `(step, layer)`, and returns standard Gumbel draws of
            shape `[num_nodes, heads, samples]`.
    """

    seed: int
    layer: int
    noise_seed: int
    step: int = 0
    noise_hook: Callable[[int, int], Tensor] | None = None

    def evaluation_projection(self, num_features: int, width: int) -> Tensor:
        return orthogonal_projection(num_features, width, self._generator(self.seed, _EVALUATION, 0))

    def training_projection(self, num_features: int, width: int) -> Tensor:
        """Drawn on the CPU, so that parties with different devices agree."""
        return orthogonal_projection(num_features, width, self._generator(self.seed, _TRAINING, self.step))

    def gumbel(self, shape: tuple[int, int, int], like: Tensor) -> Tensor:
        if self.noise_hook is not None:
            noise = self.noise_hook(self.step, self.layer)
            if noise.shape != shape:
                raise ValueError(f"the noise hook returned shape {tuple(noise.shape)}, not {shape}")
            return noise.to(like)
        generator = self._generator(self.noise_seed, _NOISE, self.step, like.device)
        uniform = torch.rand(shape, generator=generator, dtype=like.dtype, device=like.device)
        return uniform.clamp_(min=torch.finfo(like.dtype).tiny).log_().neg_().log_().neg_()

    def _generator(self, seed: int, purpose: int, step: int, device: torch.device | str = "cpu") -> torch.Generator:
        sequence = np.random.SeedSequence(seed % 2**64, spawn_key=(purpose, self.layer, step))
        return torch.Generator(device).manual_seed(int(sequence.generate_state(1, np.uint64)[0]))


class NodeFormerLayer(nn.Module):
    """Maps `[num_nodes, channels]` to the same shape. `NodeFormer` describes the settings.

    Attention and relational bias are both linear in the values, so the value and output maps are
    multiplied together and applied to the small side of each: no node's query or value is formed.
    Layers that share a `seed` need different values of `index`.
    """

    projection: Tensor

    def __init__(
        self,
        channels: int,
        *,
        heads: int = 1,
        random_features: int = 30,
        samples: int = 5,
        temperature: float = 0.25,
        orders: int = 1,
        bias_transform: BiasTransform = "identity",
        edge_loss: float = 0.01,
        attention: Attention = "local",
        bfloat16: bool | None = None,
        seed: int = 0,
        index: int = 0,
    ) -> None:
        super().__init__()
        rules = [
            ("channels", channels, channels >= 1, "at least 1"),
            ("heads", heads, heads >= 1, "at least 1"),
            ("random_features", random_features, random_features >= 1, "at least 1"),
            ("samples", samples, samples >= 0, "at least 0"),
            ("temperature", temperature, temperature > 0, "above 0"),
            ("orders", orders, orders >= 0, "at least 0"),
            ("edge_loss", edge_loss, edge_loss >= 0, "at least 0"),
            ("attention", attention, attention in get_args(Attention), "'global', 'local' or 'off'"),
            (
                "bias_transform",
                bias_transform,
                bias_transform in get_args(BiasTransform),
                "'sigmoid' or 'identity'",
            ),
        ]
        problems = [f"{name} must be {rule}, not {value!r}" for name, value, ok, rule in rules if not ok]
        if problems:
            raise ValueError("; ".join(problems))
        self.channels = channels
        self.heads = heads
        self.samples = samples
        self.temperature = temperature
        self.orders = orders
        self.bias_transform = bias_transform
        self.edge_loss = edge_loss
        self.attention = attention
        self.bfloat16_products = bfloat16
        self.randomness = Randomness(seed, index, noise_seed=seed)
        self._edge_term: Tensor | None = None

        self.value = nn.Linear(channels, heads * channels)
        self.output = nn.Linear(heads * channels, channels)
        if attention != "off":
            self.query = nn.Linear(channels, heads * channels)
            self.key = nn.Linear(channels, heads * channels)
        if orders:
            start = 0.1 if bias_transform == "sigmoid" else 1.0
            self.relation_strength = nn.Parameter(torch.full((orders, heads), start))
        projection = self.randomness.evaluation_projection(random_features, channels)
        self.register_buffer("projection", projection.to(self.value.weight))

    def forward(
        self,
        z: Tensor,
        graph: Graph | Tensor | None = None,
        *,
        batch: Tensor | None = None,
        context: Context = ONE_MACHINE,
    ) -> Tensor:
        graph = as_graph(graph, len(z), z)
        self.check(graph)
        self._edge_term = None
        edge_term = self.training and graph is not None and self.edge_loss > 0 and self.attention != "off"
        if self.attention == "off":
            out = self.output.bias.repeat(len(z), 1)
        elif batch is None or not len(z):
            out, queries, keys = self._attend(z, context if batch is None else ONE_MACHINE, edge_term)
        else:
            out, queries, keys = self._attend_separately(z, batch)
        if graph is not None:
            values = [self.relation_values(z, r, relation(graph, r)[1]) for r in range(1, self.orders + 1)]
            crossing = _exchange([*values[:1], *([keys.flatten(1)] if edge_term else [])], context)
            if edge_term:
                edges = edge_weights(graph)
                keys = crossing.pop().unflatten(1, (self.heads, -1))
                likelihood = kernels.EdgeLikelihood.apply(queries, keys, edges)
                self._edge_term = likelihood * (-self.edge_loss / max(1, len(edges.values) * self.heads))
            for order, sources in enumerate([*crossing, *values[1:]], start=1):
                out += relation(graph, order)[0] @ sources
        return out

    def extra_loss(self) -> Tensor:
        """The weighted edge term of the last forward pass: zero in evaluation, or without a graph."""
        return self.output.bias.new_zeros(()) if self._edge_term is None else self._edge_term

    def check(self, graph: Graph | None) -> None:
        """Refuse edges from other parties' nodes where the result would not be that of pooled data."""
        if graph is None or not has_foreign_nodes(graph):
            return
        if self.orders > 1:
            raise ValueError(f"edges between parties need orders=1 or 0, not orders={self.orders}")
        if self.attention == "local":
            raise ValueError("edges between parties need attention='global' or 'off', not 'local'")

    def draw(self, z: Tensor) -> tuple[Tensor, Tensor | None]:
        """This pass's projection, and its Gumbel noise divided by the temperature, if it has any."""
        if not self.training:
            return self.projection, None
        projection = self.randomness.training_projection(len(self.projection), self.channels).to(z)
        noise = None
        if self.samples:
            noise = self.randomness.gumbel((len(z), self.heads, self.samples), z) / self.temperature
        self.randomness.step += 1
        return projection, noise

    def summarise(self, z: Tensor, projection: Tensor, noise: Tensor | None = None) -> tuple[Summary, Tensor]:
        """The summary of these nodes, and `[N, H, m]`: each one's share of each feature, among them."""
        plain = z.new_zeros(self.heads, 1, len(z))
        weights = plain if noise is None else torch.cat([noise.permute(1, 2, 0), plain], dim=1)
        shift = weights.amax(2, keepdim=True) if len(z) else z.new_zeros(())
        kernels.exp_below_(weights, shift)
        samples = 1 if noise is None else noise.shape[2]
        sums, totals, shares, offset = kernels.SumKeys.apply(
            z, *self._key_map(projection), len(projection), weights, samples, self._products(z)
        )
        if not len(z):
            totals = totals + 1
        means = sums / totals[:, : sums.shape[1], :, None]
        return Summary(means, totals.log() + offset[:, None] + shift), shares

    def shared(self, summary: Summary, context: Context) -> Summary:
        """The summary of all the nodes that this layer attends to."""
        if self.attention == "global" and context is not ONE_MACHINE:
            return summary.across_parties(context)
        return summary

    def queries(self, z: Tensor, projection: Tensor, summary: Summary) -> Tensor:
        """`[N, H, m]`: the share of each node's attention that passes through each random feature."""
        return self._query_logits(z, projection, summary.log_totals[:, -1]).softmax(2)

    def key_shares(self, shares: Tensor, own: Summary, summary: Summary) -> Tensor:
        """Shares among `own` nodes as shares among all. u attends to v by `queries[u] · key_shares[v]`."""
        return shares if own is summary else shares * (own.log_totals[:, -1] - summary.log_totals[:, -1]).exp()

    def read(self, z: Tensor, projection: Tensor, summary: Summary) -> tuple[Tensor, Tensor]:
        """The output without relational bias, `[N, channels]`, and the `queries`."""
        log_totals = summary.log_totals[:, : summary.samples] - summary.log_totals[:, -1:]
        log_totals = log_totals - log_totals.detach().amax(2, keepdim=True)
        totals = log_totals.clamp(min=kernels.log_floor(z.dtype)).exp()
        weight, bias = self._value_maps()
        values = torch.baddbmm(bias[:, None], summary.means.flatten(1, 2), weight.mT)
        sums = values.view_as(summary.means) * (totals[..., None] / summary.samples)
        query_map = self._query_map(projection, summary.log_totals[:, -1])
        return kernels.ReadSums.apply(z, *query_map, sums, totals, self.output.bias, self._products(z))

    def relation_values(self, z: Tensor, order: int, scale: Tensor) -> Tensor:
        """What each node sends to its neighbours of this order, already in the output's space."""
        strength = self.relation_strength[order - 1]
        if self.bias_transform == "sigmoid":
            strength = strength.sigmoid()
        weight, bias = self._value_maps()
        return linear(z, (strength[:, None, None] * weight).sum(0), strength @ bias).mul_(scale)

    def _attend(self, z: Tensor, context: Context, edge_term: bool) -> tuple[Tensor, Tensor, Tensor]:
        projection, noise = self.draw(z)
        own, keys = self.summarise(z, projection, noise)
        summary = self.shared(own, context)
        if edge_term:
            keys = self.key_shares(keys, own, summary)
        return *self.read(z, projection, summary), keys

    def _attend_separately(self, z: Tensor, batch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if batch.shape != (len(z),):
            raise ValueError(f"batch must have shape ({len(z)},), not {tuple(batch.shape)}")
        projection, noise = self.draw(z)
        k = self.key(z).unflatten(1, (self.heads, -1)) * self._scale
        key_logits = k @ projection.T - k.square().sum(2, keepdim=True) / 2
        noise = z.new_zeros(len(z), self.heads, 1) if noise is None else noise
        means, queries, keys = attend_separately(self._query_logits(z, projection), key_logits, noise, z, batch)
        weight, bias = self._value_maps()
        out = linear(means.flatten(1), weight.transpose(0, 1).flatten(1), bias.sum(0) + self.output.bias)
        return out, queries, keys

    def _query_logits(self, z: Tensor, projection: Tensor, offset: Tensor | float = 0.0) -> Tensor:
        return linear(z, *self._query_map(projection, offset)).unflatten(1, (self.heads, -1))

    def _query_map(self, projection: Tensor, offset: Tensor | float) -> tuple[Tensor, Tensor]:
        """The weight and the bias that give Ωq + offset for all heads. A query's -|q|²/2 cancels in every ratio."""
        weight, bias = self._projected(self.query, projection)
        return weight, (bias.view(self.heads, -1) + offset).flatten()

    def _key_map(self, projection: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The weight and the bias that give y for all heads, and c: y starts with Ωk, and |k|² is y²·c.

        A fresh projection's first block is orthogonal, so Ωk holds part of |k|², and y needs only the
        remaining directions. A stored one may have been rounded, so there y holds all of k.
        """
        block = projection[: self.channels if self.training else 0]
        basis = torch.linalg.qr(block.cpu().double().T, mode="complete").Q.T
        directions = torch.cat([projection, basis[len(block) :].to(projection)])
        squares = directions.square().sum(1).reciprocal()
        squares[len(block) : len(projection)] = 0
        return *self._projected(self.key, directions), squares

    def _projected(self, linear_map: nn.Linear, directions: Tensor) -> tuple[Tensor, Tensor]:
        """The weight and the bias that give each head's scaled output along `directions`."""
        directions = directions * self._scale
        weight = directions @ linear_map.weight.unflatten(0, (self.heads, -1))
        bias = linear_map.bias.view(self.heads, -1) @ directions.T
        return weight.flatten(0, 1), bias.flatten()

    def _value_maps(self) -> tuple[Tensor, Tensor]:
        """Each head's value map followed by its part of the output map: `[H, d, d]` and `[H, d]`."""
        output = self.output.weight.unflatten(1, (self.heads, -1)).transpose(0, 1)
        weight = output @ self.value.weight.unflatten(0, (self.heads, -1))
        return weight, (output @ self.value.bias.view(self.heads, -1, 1))[..., 0]

    @property
    def _scale(self) -> float:
        return self.temperature**-0.5 * self.channels**-0.25

    def _products(self, z: Tensor) -> torch.dtype:
        wanted = z.is_cuda if self.bfloat16_products is None else self.bfloat16_products
        return torch.bfloat16 if wanted and z.dtype == torch.float32 else z.dtype

    def __getstate__(self) -> dict[str, Any]:
        # A tensor inside an autograd graph cannot be copied.
        return {**super().__getstate__(), "_edge_term": None}


def _exchange(parts: list[Tensor], context: Context) -> list[Tensor]:
    """Append the foreign rows of every part, in a single exchange."""
    if not parts or context is ONE_MACHINE:
        return parts
    return list(context.exchange(torch.cat(parts, dim=1)).split([part.shape[1] for part in parts], dim=1))
