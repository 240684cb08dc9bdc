"""Ways to deal one graph's nodes out to parties, for trying a federation on data that is in one place."""

import math
import random
from typing import Any

import numpy as np
import scipy.sparse

from fedweave.errors import InputError


def at_random(count: int, parties: int, rng: np.random.Generator) -> np.ndarray:
    """The party of each node. Sizes differ by one at most."""
    return rng.permutation(count) % parties


def by_groups(groups: np.ndarray, parties: int) -> np.ndarray:
    """Keep each group whole: the largest first, each to the party that has the fewest nodes so far."""
    sizes = np.bincount(groups)
    loads, party_of = np.zeros(parties, int), np.zeros(len(sizes), int)
    for group in np.argsort(-sizes, kind="stable"):
        party_of[group] = loads.argmin()
        loads[party_of[group]] += sizes[group]
    return party_of[groups]


def by_louvain(adjacency: Any, parties: int, seed: int) -> np.ndarray:
    """Communities (Blondel et al., 2008). One larger than a party's share is cut in breadth-first order."""
    import networkx
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    undirected = scipy.sparse.csr_array(adjacency + adjacency.T)
    count = undirected.shape[0]
    communities = [{node} for node in range(count)]
    if undirected.nnz:
        graph = networkx.from_scipy_sparse_array(undirected)
        communities = networkx.community.louvain_communities(graph, seed=random.Random(seed))
    groups, next_group, most = np.empty(count, int), 0, count // parties
    for community in communities:
        nodes = np.array(sorted(community))
        if len(nodes) > most:
            nodes = nodes[reverse_cuthill_mckee(undirected[nodes][:, nodes], symmetric_mode=True)]
        groups[nodes] = next_group + np.arange(len(nodes)) // most
        next_group += math.ceil(len(nodes) / most)
    return by_groups(groups, parties)


def by_dirichlet(strata: np.ndarray, parties: int, alpha: float, rng: np.random.Generator) -> np.ndarray:
    """Share each class out in proportions drawn from Dirichlet(alpha); rows without a label (-1) evenly."""
    for _ in range(1000):
        owner = np.empty(len(strata), int)
        for stratum in np.unique(strata):
            rows = rng.permutation(np.flatnonzero(strata == stratum))
            shares = rng.dirichlet(np.full(parties, alpha)) if stratum >= 0 else np.full(parties, 1 / parties)
            owner[rows] = np.searchsorted(shares.cumsum()[:-1], (np.arange(len(rows)) + 0.5) / len(rows))
        if len(np.unique(owner)) == parties:
            return owner
    raise InputError(
        f"--by dirichlet:{alpha:g} keeps leaving a party without nodes; use fewer parties, or a larger number"
    )
