"""Generating graphs: the likelihood that trains the model, and how its samples compare with real graphs."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import networkx
import numpy as np
import pyarrow as pa
from scipy.stats import wasserstein_distance
from torch import Tensor

from fedweave.data.chemistry import as_smiles
from fedweave.data.graphs import Sketch
from fedweave.tasks.base import Metrics, Tally, Task, Totals

_USUAL_DECISIONS = 100
"""Of one graph. It keeps the loss near 1, without letting any graph's weight depend on another."""
_RANDOM_GRAPHS = 500
SAMPLE_METRICS = ("degree_distance", "clustering_distance", "valid", "novel", "unique")


class Likelihood(Task):
    """The model's one output is a graph's negative log-likelihood. Its labels are zeros, and mean nothing."""

    width = 1
    label_count = 1
    metric = "nll"
    metric_names = ("nll",)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return outputs.sum() / _USUAL_DECISIONS

    def scores(self, outputs: Tensor) -> np.ndarray:
        return outputs.detach().cpu().double().numpy()

    def guess(self) -> np.ndarray:
        return np.full(1, np.nan)

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        values = np.hstack([~np.isnan(scores), np.nan_to_num(scores)])
        return {"likelihood": Tally(np.broadcast_to(np.arange(2), values.shape), values, (2,))}

    def measure(self, totals: Totals) -> Metrics:
        count, total = totals["likelihood"]
        return {"nll": float(total / count) if count else None}

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        return {"prediction": scores[:, 0]}

    @property
    def sign(self) -> int:
        return -1


class Population:
    """Some graphs, with the statistics by which they are compared."""

    def __init__(self, sketches: Sequence[Sketch]) -> None:
        self.sketches = sketches

    @cached_property
    def _networks(self) -> list[Any]:
        networks = [networkx.Graph() for _ in self.sketches]
        for network, sketch in zip(networks, self.sketches, strict=True):
            # The hash takes ASCII only.
            network.add_nodes_from((node, {"code": ascii(kind)}) for node, kind in enumerate(sketch.nodes))
            pairs = zip(sketch.ends.tolist(), sketch.edges, strict=True)
            network.add_edges_from((source, target, {"code": ascii(kind)}) for (source, target), kind in pairs)
        return networks

    @cached_property
    def statistics(self) -> dict[str, np.ndarray]:
        """The degree and the clustering coefficient of every node, and the size of every graph."""
        degrees = [np.zeros(0)]
        triangles = [np.zeros(0)]
        for sketch in self.sketches:
            adjacency = np.zeros((len(sketch.nodes),) * 2)
            adjacency[tuple(sketch.ends.T)] = 1
            adjacency[tuple(sketch.ends.T[::-1])] = 1
            degrees.append(adjacency.sum(axis=1))
            triangles.append((adjacency @ adjacency * adjacency).sum(axis=1))
        degree = np.concatenate(degrees)
        clustering = np.concatenate(triangles) / np.maximum(degree * (degree - 1), 1)
        return {"degree": degree, "clustering": clustering, "size": np.array([len(one.nodes) for one in self.sketches])}

    @cached_property
    def hashes(self) -> list[str]:
        """Equal for isomorphic graphs, and for very few others (Weisfeiler and Lehman)."""
        with warnings.catch_warnings(action="ignore"):  # That its hashes changed between versions; none is stored.
            return [networkx.weisfeiler_lehman_graph_hash(one, "code", "code", iterations=5) for one in self._networks]

    @cached_property
    def valences(self) -> list[set[Any]]:
        """Of each graph: every node's kind with the kinds of its edges, and whether the graph is in pieces."""
        return [
            {
                (network.nodes[node]["code"], *sorted(edge["code"] for edge in around.values()))
                for node, around in network.adjacency()
            }
            | (set() if networkx.is_connected(network) else {"in pieces"})
            for network in self._networks
        ]

    def distances(self, other: "Population") -> Metrics:
        """Earth mover's, between the distributions over all nodes."""
        return {
            f"{name}_distance": float(wasserstein_distance(self.statistics[name], other.statistics[name]))
            if self.sketches and other.sketches
            else None
            for name in ("degree", "clustering")
        }

    def valid(self, training: "Population", *, molecules: bool) -> np.ndarray:
        """A molecule must pass RDKit. Any other graph may have no valence that the training graphs lack."""
        if molecules:
            return np.array([as_smiles(one.nodes, one.ends, one.edges) is not None for one in self.sketches])
        seen = set().union(*training.valences)
        return np.array([valences <= seen for valences in self.valences])

    def shares(self, training: "Population", *, molecules: bool) -> Metrics:
        """Novel and unique are shares of the valid graphs, since any nonsense is new."""
        valid = self.valid(training, molecules=molecules)
        known = set(training.hashes)
        hashes = [one for one, is_valid in zip(self.hashes, valid, strict=True) if is_valid]
        return {
            "valid": float(valid.mean()) if len(valid) else None,
            "novel": sum(one not in known for one in hashes) / len(hashes) if hashes else None,
            "unique": len(set(hashes)) / len(hashes) if hashes else None,
        }

    def at_random(self, rng: np.random.Generator) -> "Population":
        """Erdős-Rényi graphs with just as many nodes and edges as each of these."""
        sketches = []
        for one in list(self.sketches) * -(-_RANDOM_GRAPHS // max(len(self.sketches), 1)):
            pairs = np.stack(np.triu_indices(len(one.nodes), 1), axis=1)
            sketches.append(Sketch(one.nodes, pairs[rng.choice(len(pairs), len(one.ends), replace=False)], one.edges))
        return Population(sketches)
