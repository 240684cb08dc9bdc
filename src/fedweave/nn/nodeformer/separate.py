"""Attention inside each graph of a batch.

Graphs of like size are padded into a group. A graph's key sums can outweigh its nodes, so they
are not kept: the backward pass recomputes each group.
"""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from fedweave.nn.nodeformer.kernels import chunks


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
