"""The per-node work of attention, in chunks, with hand-written backward passes.

A nodes x samples x features product exists for one chunk at a time, and is rebuilt on the way
back. Nothing here calls a collective. Shapes use N nodes, H heads, K samples, m random features
and width d. `products` is the type of the large matrix products; sums over chunks keep the type
of the input.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fedweave.nn.context import Context
from fedweave.nn.sparse import SparseMatrix, sampled_product

CPU_CHUNK = 2**19
"""Elements in a chunk on a CPU: few enough to stay in its cache."""
DEVICE_CHUNK = 2**26
"""Elements in a chunk on an accelerator: enough to hide the cost of a launch."""
NO_NODES = -1e6
"""Stands for the logarithm of an empty sum. Finite, so that it can cross to another party."""
LOG2_E = math.log2(math.e)
"""Turns exp into exp2, which takes half the time on a CPU."""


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
    if size > 16:
        size -= size % 16  # Whole vector registers, and aligned rows for tensor cores.
    return [slice(start, start + size) for start in range(0, len(rows), size)]


def log_floor(dtype: torch.dtype) -> float:
    """Exponents stop here (-70 in float32), so that no denominator is zero and its inverse is finite."""
    return 0.8 * math.log(torch.finfo(dtype).tiny)


def exp_below_(logits: Tensor, peak: Tensor) -> Tensor:
    """Turn `logits` into exp(logits - peak) in place."""
    return logits.sub_(peak).clamp_(min=log_floor(logits.dtype)).mul_(LOG2_E).exp2_()


def _column_peaks(rows: Tensor) -> Tensor:
    """`rows.amax(0)`. Side by side, 32 rows fill whole vector registers, which is several times faster."""
    whole = len(rows) - len(rows) % 32
    if not whole:
        return rows.amax(0)
    peaks = rows[:whole].unflatten(0, (-1, 32)).amax(0)
    return torch.cat([peaks, rows[whole:]]).amax(0)


def _add_product_(total: Tensor, left: Tensor, right: Tensor) -> None:
    if left.dtype == total.dtype:
        total.addmm_(left, right)
    else:
        total.add_(left @ right)


def contributors(keys: Tensor, noise: Tensor, totals: Tensor) -> Tensor:
    """`[H, K, N]`: the nodes that each sample needs. The others together hold less of any sum than rounding loses.

    Gumbel weights are so heavy-tailed that at a temperature of 0.25 most nodes of a large graph
    drop out. A node's shares of all a sample's sums, added up, bound its share of each.
    """
    shares = torch.bmm(totals.reciprocal(), keys.permute(1, 2, 0)).mul_(noise)
    budget = torch.finfo(keys.dtype).eps / 2
    cut = shares.new_full((), budget / max(1, len(keys)))
    # Σ min(share, cut) bounds what is left out. It is concave, so no rise of the cut takes it past the budget.
    for _ in range(3):
        cut = cut * (budget / shares.clamp(max=cut).sum(2, keepdim=True))
    return ~(shares < cut)


class _Group(NamedTuple):
    """A chunk of the nodes that some samples of one head need."""

    head: int
    samples: slice
    nodes: Tensor

    def noise(self, noise: Tensor) -> Tensor:
        """`[n, samples, 1]`."""
        return noise[self.head, self.samples].index_select(1, self.nodes).T.contiguous()[..., None]

    def weights(self, noise: Tensor, keys: Tensor) -> Tensor:
        """noise·key, `[n, samples·m]`."""
        return (keys[:, self.head].index_select(0, self.nodes)[:, None] * self.noise(noise)).flatten(1)


def _groups(needed: Tensor, elements_per_sample: int) -> Iterator[_Group]:
    """A head's samples go together if they need mostly the same nodes, and else one by one."""
    for head, rows in enumerate(needed):
        together = 2 * rows.count_nonzero() >= len(rows) * rows.amax(0).count_nonzero()
        size = len(rows) if together else 1
        for first in range(0, len(rows), size):
            samples = slice(first, first + size)
            nodes = rows[samples].amax(0).nonzero()[:, 0]
            for part in chunks(nodes, size * elements_per_sample):
                yield _Group(head, samples, nodes[part])


def _key_features(z: Tensor, weight: Tensor, bias: Tensor, squares: Tensor, num_features: int) -> tuple[Tensor, Tensor]:
    """exp(Ωk - |k|²/2 - peak), `[N, H, m]`, and the peak, `[H, m]`: the maximum over nodes."""
    features = z.new_empty(len(z), len(weight) // len(squares), num_features)
    if not len(z):
        return features, z.new_full(features.shape[1:], NO_NODES)
    parts = chunks(z, 4 * len(weight))
    for part in parts:
        y = torch.addmm(bias, z[part], weight.T).view(-1, len(squares))
        lengths = y.square() @ squares
        torch.sub(y[:, :num_features], lengths[:, None], alpha=0.5, out=features[part].flatten(0, 1))
    peak = _column_peaks(features)
    for part in parts:
        exp_below_(features[part], peak)
    return features, peak


class SumKeys(torch.autograd.Function):
    """The keys' side of attention. `noise` is `[H, rows, N]`: its first rows are the `samples`, and its last is ones.

    For each head, y = z·weightᵀ + bias starts with the m numbers Ωk, and |k|² is y²·`squares`.
    A key is exp(Ωk - |k|²/2 - offset), with the constant offset that makes a feature's keys add up to 1.

    Returns Σ noise·key·z for the samples, `[H, K, m, d]`; Σ noise·key for all rows, `[H, rows, m]`;
    key / Σ key, `[N, H, m]`, which has the keys' values but not their gradient; and the offset, `[H, m]`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        weight: Tensor,
        bias: Tensor,
        squares: Tensor,
        num_features: int,
        noise: Tensor,
        samples: int,
        products: torch.dtype,
    ) -> Any:
        keys, peak = _key_features(z, weight, bias, squares, num_features)
        totals = noise @ keys.transpose(0, 1)
        plain = totals[:, -1].clamp(min=1)  # Below 1 only without nodes.
        keys /= plain
        totals /= plain[:, None]
        offset = peak + plain.log()
        needed = contributors(keys, noise[:, :samples], totals[:, :samples])
        ctx.groups = list(_groups(needed, 2 * num_features))
        sums = z.new_zeros(len(totals), samples, num_features, z.shape[1])
        for group in ctx.groups:
            own_sums = sums[group.head, group.samples].flatten(0, 1)
            own_z = z.index_select(0, group.nodes).to(products)
            _add_product_(own_sums, group.weights(noise, keys).to(products).T, own_z)
        ctx.save_for_backward(z, weight, bias, squares, noise, keys)
        ctx.products = products
        ctx.mark_non_differentiable(offset)
        return sums, totals, keys, offset

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_sums: Tensor, of_totals: Tensor, of_shares: Tensor, _: Tensor) -> Any:
        z, weight, bias, squares, noise, keys = ctx.saved_tensors
        of_sums = of_sums.to(ctx.products)
        of_totals = of_totals.clone()
        of_totals[:, -1] -= (of_shares * keys).sum(0)  # The shares' denominator is the last row's total.
        of_keys = torch.baddbmm(of_shares.transpose(0, 1), noise.mT, of_totals)
        of_z = z.new_zeros(z.shape)
        for group in ctx.groups:
            of_own_sums = of_sums[group.head, group.samples].flatten(0, 1)
            of_values = group.weights(noise, keys).to(ctx.products) @ of_own_sums
            of_z.index_add_(0, group.nodes, of_values.to(z.dtype))
            own_z = z.index_select(0, group.nodes).to(ctx.products)
            of_weights = (own_z @ of_own_sums.T).unflatten(1, (-1, keys.shape[2])).mul_(group.noise(noise))
            of_keys[group.head].index_add_(0, group.nodes, of_weights.sum(1, dtype=z.dtype))
        of_weight = torch.zeros_like(weight)
        of_bias = torch.zeros_like(bias)
        for part in chunks(z, 4 * len(weight)):
            of_logits = of_keys[:, part].transpose(0, 1).mul_(keys[part])
            y = torch.addmm(bias, z[part], weight.T).view(len(of_logits), -1, len(squares))
            of_y = y.mul_(-squares).mul_(of_logits.sum(2, keepdim=True))
            of_y[:, :, : keys.shape[2]].add_(of_logits)
            of_y = of_y.flatten(1)
            of_z[part].addmm_(of_y, weight)
            of_weight.addmm_(of_y.T, z[part])
            of_bias.add_(of_y.sum(0))
        return of_z, of_weight, of_bias, None, None, None, None, None


def _outer(per_sample: Tensor, per_feature: Tensor, products: torch.dtype) -> Tensor:
    """`[H, K, n]` and `[H, m, n]` to `[H·K·m, n]`."""
    return (per_sample.to(products)[:, :, None] * per_feature.to(products)[:, None]).flatten(0, 2)


class ReadSums(torch.autograd.Function):
    """The queries' side. `weight` is `[H·m, d]`, `sums` `[H, K, m, d]` and `totals` `[H, K, m]`.

    Returns `start` plus (query·sums) / (query·totals) of all heads and samples, `[N, d]`; and the queries,
    softmax(z·weightᵀ + bias), `[N, H, m]`. Inside a chunk the nodes are the last axis, so that every
    operation runs along a long row, whatever K and m are.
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
        heads, _, num_features = totals.shape
        sums = sums.flatten(0, 2).to(products)
        queries = z.new_empty(len(z), heads, num_features)
        out = z.new_empty(z.shape)
        for part in chunks(z, 2 * len(sums)):
            own = torch.addmm(bias[:, None], weight, z[part].T).view(heads, num_features, -1).softmax(1)
            inverse = torch.bmm(totals, own).reciprocal_()
            _add_product_(out[part].copy_(start), _outer(inverse, own, products).T, sums)
            queries[part] = own.permute(2, 0, 1)
        ctx.save_for_backward(z, weight, sums, totals, queries)
        return out, queries

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_out: Tensor, of_queries: Tensor) -> Any:
        """Scaling a query leaves the output as it is, so only `of_queries` needs the softmax's second term."""
        z, weight, sums, totals, queries = ctx.saved_tensors
        of_z = z.new_empty(z.shape)
        of_weight = torch.zeros_like(weight)
        of_bias = weight.new_zeros(len(weight))
        of_sums = totals.new_zeros(sums.shape)
        of_totals = torch.zeros_like(totals)
        for part in chunks(z, 2 * len(sums)):
            of_query_logits = of_queries[part] * queries[part]
            of_query_logits.addcmul_(of_query_logits.sum(2, keepdim=True), queries[part], value=-1)
            own = queries[part].permute(1, 2, 0).contiguous()
            inverse = torch.bmm(totals, own).reciprocal_()
            gradient = of_out[part].to(sums.dtype)
            weights = _outer(inverse, own, sums.dtype)
            _add_product_(of_sums, weights, gradient)
            terms = (sums @ gradient.T).mul_(weights).unflatten(0, totals.shape)
            of_denominators = terms.sum(2, dtype=z.dtype).mul_(inverse).neg_()
            of_totals.baddbmm_(of_denominators, own.mT)
            of_logits = terms.sum(1, dtype=z.dtype).addcmul_(torch.bmm(totals.mT, of_denominators), own)
            of_logits = of_logits.add_(of_query_logits.permute(1, 2, 0)).flatten(0, 1)
            torch.mm(of_logits.T, weight, out=of_z[part])
            of_weight.addmm_(of_logits, z[part])
            of_bias.add_(of_logits.sum(1))
        return of_z, of_weight, of_bias, of_sums.unflatten(0, totals.shape), of_totals, of_out.sum(0), None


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


class Elu(torch.autograd.Function):
    """ELU in place, as max(z, exp(min(z, 0)) - 1). On a CPU, torch's own is slowed by expm1."""

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        for part in chunks(z, 4 * z.shape[1]):
            z[part].clamp_(min=z[part].clamp(max=0).mul_(LOG2_E).exp2_().sub_(1))
        ctx.mark_dirty(z)
        ctx.save_for_backward(z)
        return z

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.elu_backward(gradient, 1, 1, 1, is_result=True, self_or_result=ctx.saved_tensors[0])
