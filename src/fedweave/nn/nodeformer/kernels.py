"""The per-node work of attention, in chunks, with hand-written backward passes.

A nodes x samples x features product exists for one chunk at a time, and is rebuilt on the way
back. Nothing here calls a collective. Shapes use N nodes, H heads, K samples, m random features
and width d. `products` is the type of the large matrix products; sums over chunks keep the type
of the input.

Attention inside each graph of a batch.

Graphs of like size are padded into a group. A graph's key sums can outweigh its nodes, so they
are not kept: the backward pass recomputes each group.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils.checkpoint import checkpoint

from fedweave.nn.context import Context
from fedweave.nn.sparse import SparseMatrix, sampled_product

CPU_CHUNK = 2**19
"""Elements in a chunk on a CPU: few enough to stay in its cache."""
DEVICE_CHUNK = 2**26
"""Elements in a chunk on an accelerator: enough to hide the cost of a launch."""
NO_NODES = -1e6
"""Stands for the logarithm of an empty sum. Finite, so that it can cross to another party."""


@dataclass(frozen=True)
class Summary:
    """For each head, sample and random feature: the keys' total weight, and the mean under it.

    Attributes:
        means: `[heads, samples, features, width]`: the weighted mean of the nodes' vectors.
        log_totals: `[heads, rows, features]`. The first `samples` rows belong to `means`. The last
            row has no Gumbel noise: in training it is an extra row, in evaluation the only one.
    """

    means: Tensor
    log_totals: Tensor

    @property
    def samples(self) -> int:
        return self.means.shape[1]

    def merged(self, other: Summary) -> Summary:
        """The summary of both sets of nodes."""
        log_totals = torch.logaddexp(self.log_totals, other.log_totals)
        share = (other.log_totals - log_totals)[:, : self.samples, :, None].exp()
        return Summary(torch.lerp(self.means, other.means, share), log_totals)

    def across_parties(self, context: Context) -> Summary:
        """The summary of all parties' nodes, from one `maximum` and one `secure_sum`.

        Each total is measured against the largest that any party has for the same head, sample and
        feature. Every summed total then lies between 1 and the number of parties, however many
        nodes there are and however small their weights: it suits fixed point in range and precision.
        """
        peak = context.maximum(self.log_totals.detach())
        totals = (self.log_totals - peak).exp()
        sums = self.means * totals[:, : self.samples, :, None]
        summed = context.secure_sum(torch.cat([sums.flatten(), totals.flatten()]))
        totals = summed[sums.numel() :].view_as(totals)
        sums = summed[: sums.numel()].view_as(sums)
        return Summary(sums / totals[:, : self.samples, :, None], totals.log() + peak)


def chunks(rows: Tensor, elements_per_row: int) -> list[slice]:
    budget = CPU_CHUNK if rows.device.type == "cpu" else DEVICE_CHUNK
    size = max(1, budget // elements_per_row)
    return [slice(start, start + size) for start in range(0, len(rows), size)]


def log_floor(dtype: torch.dtype) -> float:
    """Exponents stop here (-70 in float32), so that no denominator is zero and its inverse is finite."""
    return 0.8 * math.log(torch.finfo(dtype).tiny)


def exp_below_peak_(logits: Tensor) -> Tensor:
    """Turn `logits` into exp(logits - peak) in place, and return the peak: the maximum over nodes."""
    if not len(logits):
        return logits.new_full(logits.shape[1:], NO_NODES)
    peak = logits.amax(0)
    for part in chunks(logits, peak.numel()):
        logits[part].sub_(peak).clamp_(min=log_floor(logits.dtype)).exp_()
    return peak


def _outer(per_sample: Tensor, per_feature: Tensor, products: torch.dtype) -> Tensor:
    """`[n, H, K]` and `[n, H, m]` to `[n, H·K·m]`."""
    return (per_sample.to(products)[..., None] * per_feature.to(products)[:, :, None]).flatten(1)


def _per_head(rows: Tensor, matrices: Tensor) -> Tensor:
    """`[n, H, a]` times `[H, a, b]` gives `[n, H, b]`."""
    return torch.bmm(rows.transpose(0, 1), matrices).transpose(0, 1)


def _over_nodes(left: Tensor, right: Tensor) -> Tensor:
    """`[n, H, a]` and `[n, H, b]` to their summed outer products, `[H, a, b]`."""
    return torch.bmm(left.permute(1, 2, 0), right.transpose(0, 1))


def _wide_product(left: Tensor, right: Tensor) -> Tensor:
    if left.device.type != "cpu":
        return left @ right
    # At these shapes MKL can take twice as long to overwrite its output as to add to it.
    return left.new_zeros(len(left), right.shape[1]).addmm_(left, right)


def _add_product_(total: Tensor, left: Tensor, right: Tensor) -> None:
    if left.dtype == total.dtype:
        total.addmm_(left, right)
    else:
        total.add_(left @ right)


def contributors(keys: Tensor, noise: Tensor, totals: Tensor) -> Tensor:
    """The nodes that the sums need: the others together hold less of any sum than rounding loses.

    Gumbel weights are so heavy-tailed that at a temperature of 0.25 most nodes of a large graph
    drop out. A node's shares of all the sums, added up, bound its share of each.
    """
    shares = torch.bmm(totals.reciprocal(), keys.permute(1, 2, 0)).mul_(noise.permute(1, 2, 0)).sum((0, 1))
    shares, nodes = shares.sort()
    return nodes[~(shares.cumsum(0) < torch.finfo(keys.dtype).eps / 2)]


def _key_features(z: Tensor, weight: Tensor, bias: Tensor, projection: Tensor) -> tuple[Tensor, Tensor]:
    """exp(Ωk - |k|²/2 - peak) for k = z·weightᵀ + bias, `[N, H, m]`, and the peak, `[H, m]`."""
    num_features, width = projection.shape
    features = z.new_empty(len(z), len(weight) // width, num_features)
    for part in chunks(z, 4 * len(weight)):
        k = torch.addmm(bias, z[part], weight.T).view(-1, width)
        logits = torch.mm(k, projection.T, out=features[part].view(-1, num_features))
        logits.sub_(k.square_().sum(1, keepdim=True), alpha=0.5)
    return features, exp_below_peak_(features)


def _back_through_keys(
    of_keys: Tensor, keys: Tensor, z: Tensor, weight: Tensor, bias: Tensor, projection: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `z`, `weight` and `bias` in `_key_features`. It overwrites `of_keys`."""
    of_z = z.new_empty(z.shape)
    of_weight = torch.zeros_like(weight)
    of_bias = torch.zeros_like(bias)
    for part in chunks(z, 4 * len(weight)):
        of_logits = of_keys[part].mul_(keys[part]).flatten(0, 1)
        k = torch.addmm(bias, z[part], weight.T).view(len(of_logits), -1)
        of_k = k.mul_(of_logits.sum(1, keepdim=True)).addmm_(of_logits, projection, beta=-1)
        of_k = of_k.view(-1, len(weight))
        torch.mm(of_k, weight, out=of_z[part])
        of_weight.addmm_(of_k.T, z[part])
        of_bias.add_(of_k.sum(0))
    return of_z, of_weight, of_bias


class SumKeys(torch.autograd.Function):
    """The keys' side of attention. `noise` is `[N, H, rows]`: a row for each of the `samples`, and perhaps one more.

    Returns Σ noise·key·z for the samples, `[H, K, m, d]`; Σ noise·key for all rows, `[H, rows, m]`; and then what
    `_key_features` does.
    """

    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        weight: Tensor,
        bias: Tensor,
        projection: Tensor,
        noise: Tensor,
        samples: int,
        products: torch.dtype,
    ) -> Any:
        keys, peak = _key_features(z, weight, bias, projection)
        totals = _over_nodes(noise, keys)
        drawn = noise[:, :, :samples]
        if samples < noise.shape[2]:
            nodes = contributors(keys, drawn, totals[:, :samples])
        else:
            nodes = torch.arange(len(z), device=z.device)
        sums = z.new_zeros(z.shape[1], totals[:, :samples].numel())
        for part in chunks(nodes, sums.shape[1]):
            own_noise, own_keys, own_z = (rows.index_select(0, nodes[part]) for rows in (drawn, keys, z))
            _add_product_(sums, own_z.to(products).T, _outer(own_noise, own_keys, products))
        ctx.save_for_backward(z, weight, bias, projection, noise, keys, nodes)
        ctx.products = products
        ctx.mark_non_differentiable(peak)
        return sums.T.unflatten(0, (len(totals), samples, -1)), totals, keys, peak

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_sums: Tensor, of_totals: Tensor, of_keys: Tensor, _: Tensor) -> Any:
        z, weight, bias, projection, noise, keys, nodes = ctx.saved_tensors
        shape = of_sums.shape[:3]
        of_sums = of_sums.flatten(0, 2).to(ctx.products)
        of_keys = _per_head(noise, of_totals).contiguous().add_(of_keys)
        of_values = z.new_zeros(len(nodes), z.shape[1])
        for part in chunks(nodes, len(of_sums)):
            own_noise, own_keys, own_z = (rows.index_select(0, nodes[part]) for rows in (noise, keys, z))
            own_noise = own_noise[:, :, : shape[1]]
            _add_product_(of_values[part], _outer(own_noise, own_keys, ctx.products), of_sums)
            of_weights = _wide_product(own_z.to(ctx.products), of_sums.T).unflatten(1, shape)
            of_keys.index_add_(0, nodes[part], of_weights.mul_(own_noise[..., None]).sum(2, dtype=z.dtype))
        of_z, of_weight, of_bias = _back_through_keys(of_keys, keys, z, weight, bias, projection)
        return of_z.index_add_(0, nodes, of_values), of_weight, of_bias, None, None, None, None


class ReadSums(torch.autograd.Function):
    """The queries' side. `weight` is `[H·m, d]`, `sums` `[H, K, m, d]` and `totals` `[H, K, m]`.

    Returns `start` plus (query·sums) / (query·totals) of all heads and samples, `[N, d]`; and the queries,
    softmax(z·weightᵀ + bias), `[N, H, m]`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        weight: Tensor,
        bias: Tensor,
        sums: Tensor,
        totals: Tensor,
        start: Tensor,
        products: torch.dtype,
    ) -> Any:
        heads, samples, num_features = totals.shape
        sums = sums.flatten(0, 2).to(products)
        queries = z.new_empty(len(z), heads, num_features)
        inverse = z.new_empty(len(z), heads, samples)
        out = z.new_empty(z.shape)
        for part in chunks(z, 2 * len(sums)):
            logits = torch.addmm(bias, z[part], weight.T).view(-1, heads, num_features)
            torch.softmax(logits, 2, out=queries[part])
            torch.reciprocal(_per_head(queries[part], totals.mT), out=inverse[part])
            _add_product_(out[part].copy_(start), _outer(inverse[part], queries[part], products), sums)
        ctx.save_for_backward(z, weight, sums, totals, queries, inverse)
        return out, queries

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_out: Tensor, of_queries: Tensor) -> Any:
        """Scaling a query leaves the output as it is, so only `of_queries` needs the softmax's second term."""
        z, weight, sums, totals, queries, inverse = ctx.saved_tensors
        of_z = z.new_empty(z.shape)
        of_weight = weight.new_zeros(weight.T.shape)
        of_bias = weight.new_zeros(len(weight))
        of_sums = totals.new_zeros(sums.T.shape)
        of_totals = torch.zeros_like(totals)
        for part in chunks(z, 2 * len(sums)):
            gradient = of_out[part].to(sums.dtype)
            weights = _outer(inverse[part], queries[part], sums.dtype)
            _add_product_(of_sums, gradient.T, weights)
            terms = _wide_product(gradient, sums.T).mul_(weights).unflatten(1, totals.shape)
            of_denominators = terms.sum(3, dtype=z.dtype).mul_(inverse[part]).neg_()
            of_totals.add_(_over_nodes(of_denominators, queries[part]))
            centre = torch.linalg.vecdot(of_queries[part], queries[part])[..., None]
            slopes = _per_head(of_denominators, totals).add_(of_queries[part]).sub_(centre)
            of_logits = terms.sum(2, dtype=z.dtype).addcmul_(slopes, queries[part]).flatten(1)
            torch.mm(of_logits, weight, out=of_z[part])
            of_weight.addmm_(z[part].T, of_logits)
            of_bias.add_(of_logits.sum(0))
        return of_z, of_weight.T, of_bias, of_sums.T.unflatten(0, totals.shape), of_totals, of_out.sum(0), None


class EdgeLikelihood(torch.autograd.Function):
    """Σ edges[u, v]·ln(queries[u]·keys[v]) over edges and heads, keeping one number for each."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, edges: SparseMatrix) -> Tensor:
        heads = zip(queries.unbind(1), keys.unbind(1), strict=True)
        attention = torch.stack([sampled_product(edges.pattern, q, k) for q, k in heads])
        attention.clamp_(min=math.exp(log_floor(attention.dtype)))
        ctx.save_for_backward(queries, keys, attention)
        ctx.edges = edges
        return attention.log().mul_(edges.values).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        queries, keys, attention = ctx.saved_tensors
        slopes = [ctx.edges.with_values(row) for row in ctx.edges.values * gradient / attention]
        of_queries = [slope @ keys[:, head] for head, slope in enumerate(slopes)]
        of_keys = [slope.transposed @ queries[:, head] for head, slope in enumerate(slopes)]
        if len(slopes) == 1:
            return of_queries[0][:, None], of_keys[0][:, None], None
        return torch.stack(of_queries, 1), torch.stack(of_keys, 1), None


def attend_separately(
    query_logits: Tensor, key_logits: Tensor, noise: Tensor, z: Tensor, batch: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Attend within the graphs that `batch` `[N]` numbers, in any order.

    Args:
        query_logits, key_logits: `[N, H, m]`, the logarithms of the random features.
        noise: `[N, H, K]`, added to the keys' logarithms.
        z: `[N, d]`.

    Returns:
        The attended mean of `z`, `[N, H, d]`; then queries and keys, `[N, H, m]`, whose product
        for two nodes of one graph is their attention without noise.
    """
    sizes = batch.unique(return_counts=True)[1]
    starts = sizes.cumsum(0) - sizes
    by_graph = batch.argsort(stable=True)
    size_class = sizes.float().log2().ceil()
    per_node = noise.shape[2] * key_logits.shape[1:].numel()
    slots = []
    masks = []
    for value in size_class.unique():
        graphs = (size_class == value).nonzero()[:, 0]
        places = torch.arange(int(sizes[graphs].max()), device=batch.device)
        for part in chunks(graphs, per_node * max(len(places), z.shape[1]) // 8 + 1):
            masks.append(places < sizes[graphs[part], None])
            slots.append(by_graph[starts[graphs[part], None] + places * masks[-1]])
    # One gather and one split for all groups: a gather for each would cost N on the way back.
    nodes = torch.cat([slot.flatten() for slot in slots])
    lengths = [mask.numel() for mask in masks]
    groups = [rows.index_select(0, nodes).split(lengths) for rows in (query_logits, key_logits, noise, z)]
    results = [
        checkpoint(_attend, *group, use_reentrant=False, preserve_rng_state=False)
        for group in zip(masks, *groups, strict=True)
    ]
    real = torch.cat([mask.flatten() for mask in masks]).nonzero()[:, 0]
    back = real[nodes[real].argsort()]
    means, queries, keys = (torch.cat(parts).index_select(0, back) for parts in zip(*results, strict=True))
    return means, queries, keys


def _attend(mask: Tensor, *rows: Tensor) -> tuple[Tensor, ...]:
    query_logits, key_logits, noise, z = (part.unflatten(0, mask.shape) for part in rows)
    key_logits = key_logits.masked_fill(~mask[..., None, None], -torch.inf)
    noisy = key_logits[:, :, :, None] + noise[..., None]
    key_means = torch.einsum("gnhkm,gnd->ghkmd", noisy.softmax(1), z)
    choice = (query_logits[:, :, :, None] + noisy.logsumexp(1, keepdim=True)).softmax(4)
    means = torch.einsum("gnhkm,ghkmd->gnhd", choice, key_means) / noise.shape[3]
    queries = (query_logits + key_logits.logsumexp(1, keepdim=True)).softmax(3)
    return tuple(part.flatten(0, 1) for part in (means, queries, key_logits.softmax(1)))
