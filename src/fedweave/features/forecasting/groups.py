"""Which sensors are added up for which client. No sensor is in two of a client's groups, so no sums can be solved."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

FEWEST = 3
"""Sensors in a sum, whatever `privacy.min_count` says."""


@dataclass(frozen=True)
class Groups:
    """Sensors and clients are numbered over the whole graph."""

    readers: np.ndarray
    """The client that gets each group's sum, rising."""
    members: Any
    """CSR, `[groups, sensors]`, of ones."""
    reads: Any
    """CSR, `[sensors, groups]`: the summed weight of the edges from a group's members into a sensor of its reader."""


def links_in(adjacency: Any) -> Any:
    """One for each pair of different sensors with an edge in either direction, both ways round."""
    either = (adjacency + adjacency.T).tocoo()
    kept = (either.row != either.col) & (either.data > 0)
    return scipy.sparse.csr_array((np.ones(kept.sum()), (either.row[kept], either.col[kept])), either.shape)


@dataclass(frozen=True)
class _Rule:
    owners: np.ndarray
    least: int
    clients: int
    """The fewest that own a group's sensors."""

    def allows(self, sensors: np.ndarray) -> bool:
        return len(sensors) >= self.least and len(np.unique(self.owners[sensors])) >= self.clients

    def candidates(self, links: Any, sources: np.ndarray, reader: int, live: np.ndarray) -> np.ndarray:
        """The foreign neighbours and, while those are too few, the sensors that lie an edge further."""
        reached = sources
        ring = sources
        found = sources
        while len(ring) and not self.allows(found):
            ring = np.setdiff1d(links[ring].indices, reached)
            reached = np.append(reached, ring)
            found = np.append(found, ring[live[ring] & (self.owners[ring] != reader)])
        return found

    def divide(self, sensors: np.ndarray, weights: Any) -> Iterator[np.ndarray]:
        """The heaviest one left joins those that the same sensors read most. `weights` has a column for each."""
        alike = (weights.T @ weights).tocsr()
        left = np.argsort(-weights.sum(axis=0), kind="stable")
        while self.allows(sensors[left]):
            ranked = np.append(left[0], left[1:][np.argsort(-alike[left[:1]].toarray()[0, left[1:]], kind="stable")])
            group = ranked[: self.least]
            if not self.allows(sensors[group]):
                others = ranked[self.owners[sensors[ranked]] != self.owners[sensors[group[0]]]]
                group = np.append(group, others[0])
            left = left[~np.isin(left, group)]
            if len(left) < self.least:
                group = np.append(group, left)
            yield sensors[group]


def form_groups(adjacency: Any, owners: np.ndarray, live: np.ndarray, min_count: int) -> Groups:
    """A group's sensors belong to two or more other clients, if there are as many.

    Args:
        live: a mask of the sensors whose training readings vary. Any other would hide nobody.
    """
    clients = np.unique(owners)
    rule = _Rule(owners, max(min_count, FEWEST), min(2, len(clients) - 1))
    links = links_in(adjacency)
    readers = []
    found = []
    for reader in clients:
        into = adjacency[np.flatnonzero(owners == reader)]
        sources = np.unique(into.indices[into.data > 0])
        sensors = rule.candidates(links, sources[live[sources] & (owners[sources] != reader)], reader, live)
        for group in rule.divide(sensors, into[:, sensors]):
            if np.isin(group, sources).any():
                readers.append(reader)
                found.append(group)
    columns = np.concatenate([np.zeros(0, int), *found])
    rows = np.repeat(np.arange(len(found)), [len(group) for group in found])
    members = scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), (len(found), len(owners)))
    reads = (adjacency @ members.T).tocoo()
    own = owners[reads.row] == np.array(readers, int)[reads.col]
    weights = scipy.sparse.csr_array((reads.data[own], (reads.row[own], reads.col[own])), reads.shape)
    return Groups(np.array(readers, int), members, weights)
