"""Neighbour sampling on CSR, for training in mini-batches and for inference in bounded memory.

Hamilton et al., 2017: sample outwards from the batch, compute inwards. Unlike the paper, neighbours
are drawn without replacement, and a node with too few keeps each of them once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fedweave.nn.context import ONE_MACHINE
from fedweave.nn.graph import Graph
from fedweave.nn.layers import GNN
from fedweave.nn.sparse import Features, Pattern, SparseMatrix, take_rows

_AT_ONCE = 2**16
"""Nodes and edges in one step of inference."""


@dataclass(frozen=True)
class Block:
    """The edges into some nodes, which one layer needs."""

    nodes: Tensor
    """Rows of the whole graph, on the CPU: the targets, and then their other neighbours."""
    graph: Graph
    """`[num_targets, len(nodes)]`, with the edges' weights."""


def _subsets(sizes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """`[len(sizes), count]`: for each size, a uniform subset of the numbers below it (Floyd's algorithm)."""
    chosen = np.empty((count, len(sizes)), sizes.dtype)
    for step in range(count):
        last = sizes - (count - step)
        drawn = (rng.random(len(sizes)) * (last + 1)).astype(sizes.dtype)
        chosen[step] = np.where((chosen[:step] == drawn).any(axis=0), last, drawn)
    return chosen.T


def _places(counts: np.ndarray) -> np.ndarray:
    """0 to count - 1 for each count, one run after another."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


class NeighbourSampler:
    """Cuts blocks out of a graph that stays on the CPU, in time that does not grow with the graph.

    Args:
        device: where the blocks' graphs are put.
    """

    def __init__(self, graph: Graph, device: torch.device | str = "cpu") -> None:
        if graph.adjacency.shape[1] != graph.num_nodes:
            raise ValueError("sampling cannot use edges between parties; drop those edges, or train full batch")
        self._matrix = graph.adjacency.to_scipy()
        self.device = device
        self._position = np.full(graph.num_nodes, -1, self._matrix.indices.dtype)

    def sample(
        self, targets: np.ndarray, fanouts: Sequence[int], rng: np.random.Generator, *, shuffled: bool = False
    ) -> list[Block]:
        """A block for each layer, the first layer's first.

        Args:
            targets: distinct rows.
            fanouts: the most neighbours of a node, from the targets outwards.
            shuffled: list each node's neighbours in a uniformly random order.
        """
        blocks = []
        for fanout in fanouts:
            blocks.append(self._block(targets, *self.draw(targets, fanout, rng, shuffled=shuffled)))
            targets = blocks[-1].nodes.numpy()
        return blocks[::-1]

    def draw(
        self, targets: np.ndarray, fanout: int, rng: np.random.Generator, *, shuffled: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """How many neighbours each target gets, and their positions among the CSR matrix's entries."""
        starts, degrees = self._spans(targets)
        counts = np.minimum(degrees, fanout)
        crowded = degrees > fanout
        places = _places(counts)
        if crowded.any():
            places[np.repeat(crowded, counts)] = _subsets(degrees[crowded], fanout, rng).ravel()
        if shuffled:
            places = places[np.argsort(np.repeat(2.0 * np.arange(len(counts)), counts) + rng.random(len(places)))]
        return counts, np.repeat(starts, counts) + places

    def sweep(self, fanout: int | None = None, keys: np.ndarray | None = None) -> Iterator[Block]:
        """Blocks of bounded size whose targets are all nodes in turn, with all their neighbours.

        With `fanout` and a 64-bit hash of each node as `keys`, a node gets that many at most, chosen and
        ordered by the hashes. The draw looks random, and does not depend on how the nodes are numbered.
        """
        work = self._matrix.indptr[1:] + np.arange(len(self._position))
        for targets in np.split(np.arange(len(work)), np.flatnonzero(np.diff(work // _AT_ONCE)) + 1):
            starts, counts = self._spans(targets)
            places = _places(counts)
            entries = np.repeat(starts, counts) + places
            if fanout is not None and keys is not None:
                rows = np.repeat(targets, counts)
                mixed = (keys[self._matrix.indices[entries]] ^ (keys[rows] >> np.uint64(1))) * (keys[rows] | 1)
                entries = entries[np.lexsort((mixed, rows))][places < fanout]
                counts = np.minimum(counts, fanout)
            yield self._block(targets, counts, entries)

    def _spans(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = self._matrix.indptr[targets]
        return starts, self._matrix.indptr[targets + 1] - starts

    def _block(self, targets: np.ndarray, counts: np.ndarray, entries: np.ndarray) -> Block:
        position = self._position
        sources = self._matrix.indices[entries]
        position[targets] = np.arange(len(targets))
        # Of the entries that name one new node, one write survives. That finds the distinct ones without a sort.
        new = sources[position[sources] < 0]
        position[new] = np.arange(len(new))
        new = new[position[new] == np.arange(len(new))]
        position[new] = np.arange(len(targets), len(targets) + len(new))
        nodes = np.concatenate([targets, new]).astype(np.int64)
        columns = position[sources]
        position[nodes] = -1
        offsets = np.append(0, counts.cumsum()).astype(columns.dtype)
        parts = [torch.from_numpy(part).to(self.device) for part in (offsets, columns, self._matrix.data[entries])]
        adjacency = SparseMatrix(Pattern(parts[0], parts[1], (len(targets), len(nodes))), parts[2])
        return Block(torch.from_numpy(nodes), Graph(adjacency))


def predict_layerwise(
    model: GNN,
    x: Features,
    sampler: NeighbourSampler,
    fanouts: Sequence[int] | None = None,
    keys: np.ndarray | None = None,
) -> Tensor:
    """All nodes' outputs on the CPU, in evaluation. Besides one block, it holds two layers' outputs at a time.

    Without `fanouts` and `keys` (see `NeighbourSampler.sweep`) it equals the model on the whole graph.
    """
    model.eval()
    with torch.no_grad():
        for depth, layer in enumerate(model.layers):
            result = torch.empty(x.shape[0], len(layer.get_parameter("bias")), dtype=x.dtype)
            for block in sampler.sweep(fanouts[-1 - depth] if fanouts else None, keys):
                rows = layer(take_rows(x, block.nodes, sampler.device), block.graph, ONE_MACHINE)
                result[block.nodes[: len(rows)]] = rows.cpu()
            x = result.relu_() if depth + 1 < len(model.layers) else result
    return result
