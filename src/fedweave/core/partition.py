"""Which party gets which row and which label, when one data set is divided."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.digests import occurrence
from fedweave.data.labels import class_key
from fedweave.data.party import PartyData
from fedweave.data.splits import TEST
from fedweave.data.tables import Table
from fedweave.errors import InputError
from fedweave.names import name_problem, some

JOB_FILE = "job.toml"
RECORD_FILE = "divided.json"


@dataclass(frozen=True)
class LabelPlan:
    """What `split` was asked for. Its arguments are described there."""

    count: int
    parties: int | Sequence[str] | None
    classes: Sequence[Sequence[str]] | None
    apart: bool

    def _holders(self, names: list[str]) -> list[int]:
        asked = len(self.classes or names) if self.parties is None else self.parties
        if isinstance(asked, int):
            if not 1 <= asked <= len(names):
                raise InputError(f"--label-parties: must be from 1 to the number of parties, {len(names)}")
            return list(range(asked))
        if not asked or len(set(asked) & set(names)) < len(asked):
            raise InputError(f"--label-parties: name each once, from {some(names)}")
        return list(map(names.index, asked))

    def _allowed(self, label: Words, holders: list[int], owner: np.ndarray) -> np.ndarray:
        """A mask of the rows whose party may keep their label."""
        if self.classes is None:
            return np.isin(owner, holders) & (label.codes >= 0)
        if len(self.classes) != len(holders):
            raise InputError(
                f"--label-classes: give one group of classes for each of the {len(holders)} labelled parties"
            )
        keys = list(map(class_key, label.names.to_pylist()))
        allowed = np.zeros(len(owner), bool)
        for holder, group in zip(holders, self.classes, strict=True):
            odd = [name for name in group if class_key(name) not in keys]
            if odd:
                raise InputError(f"--label-classes: no row has the class {odd[0]!r}; choose from {some(sorted(keys))}")
            allowed |= (owner == holder) & label.translate(np.isin(keys, list(map(class_key, group))), False)
        return allowed

    def apply(self, data: PartyData, owner: np.ndarray, names: list[str], seed: int) -> tuple[np.ndarray, np.ndarray]:
        """A mask of the rows that keep their label, as all test rows do, and each row's party."""
        label = data.labels[0]
        holders = self._holders(names)
        rng = np.random.default_rng([seed, self.count % 2**32])
        if len(data.labels) > 1 or not isinstance(label, Words) or data.keys.unlisted is not None:
            raise InputError("--labels: needs one column of classes, and no data.unlisted; remove the option")
        kept = data.split == TEST
        rows = rng.permutation(np.flatnonzero(self._allowed(label, holders, owner) & ~kept))
        if not 1 <= self.count <= len(rows):
            raise InputError(f"--labels {self.count}: must be from 1 to the {len(rows):,} that those parties can keep")
        # Within a class the parties take turns, each class starting with another, and then the classes take turns.
        codes = label.codes[rows]
        place = np.searchsorted(sorted(holders), owner[rows])
        order = np.lexsort(((place - codes) % len(holders), occurrence(codes * len(holders) + place)))
        rows = rows[order][np.argsort(occurrence(codes[order]), kind="stable")]
        kept[rows[: self.count]] = True
        if not self.apart:
            return kept, owner
        others = sorted(set(range(len(names))) - set(holders))
        if not others:
            raise InputError("--labels-apart: every party has labels, so none is left for the other rows; add parties")
        moved = rng.permutation(np.flatnonzero(np.isin(owner, holders) & ~kept))
        owner = owner.copy()
        owner[moved] = np.resize(others, len(moved))
        return kept, owner


@dataclass(frozen=True)
class Partition:
    rows: dict[str, int]
    """By the name of each new party."""
    tables: Callable[[int], Mapping[str, pa.Table]]
    """Gives the tables of the party at this position, by their key in the job, such as "nodes.paper"."""
    data_keys: dict[str, Any] = field(default_factory=dict)
    """The keys of `[data]` that the new files need besides. None removes one."""
    edges: int = 0
    cut_edges: int = 0
    files: Callable[[int, Path], dict[str, str]] | None = None
    """Writes into a party's folder what is no table, and gives the entries for it in the job."""


def numbered(parties: int) -> list[str]:
    return [f"party{number:0{len(str(parties))}}" for number in range(1, parties + 1)]


def _by_column(nodes: Table, column: str, parties: int | None) -> tuple[np.ndarray, list[str]]:
    nodes.require([column], "--by column:C")
    words = cells.as_words(nodes, column)
    blank = np.flatnonzero(words.codes < 0)
    if len(blank):
        raise InputError(nodes.locate.each(blank, lambda _: f"{column!r} is blank; name a party for every row"))
    values, order = np.unique(np.array(words.names.to_pylist(), object), return_inverse=True)
    groups = order[words.codes]
    names = values.tolist()
    if (parties or 0) > len(names) or (parties is None and len(names) > 1000):
        raise InputError(f"{nodes.name}: {column!r} has {len(names):,} different values; set --parties to that or less")
    if parties and parties < len(names):
        return by_groups(groups, parties), numbered(parties)
    entries = [name.casefold() for name in (*names, JOB_FILE, RECORD_FILE)]
    can_name_folders = len(set(entries)) == len(entries) and not any(map(name_problem, names))
    return groups, names if can_name_folders else numbered(len(names))


def label_strata(data: PartyData) -> np.ndarray:
    """The first label's classes or, for a number, its tenths."""
    label = data.labels[0]
    if isinstance(label, Words):
        return label.codes
    if np.isnan(label).all():
        return np.full(len(label), -1)
    return np.where(np.isnan(label), -1, np.searchsorted(np.nanquantile(label, np.arange(1, 10) / 10), label))


@dataclass(frozen=True)
class Partitioner:
    """What `split` was asked for."""

    by: str
    parties: int | None
    seed: int
    owner_column: bool = False
    labels: LabelPlan | None = None

    def deal(self, table: Table, strata: np.ndarray, adjacency: Any = None) -> tuple[np.ndarray, list[str]]:
        """The party of each row of the table, and the parties' names.

        Args:
            strata: the class of each row for "dirichlet", or -1.
            adjacency: among the rows, for "louvain".
        """
        by = self.by
        parties = self.parties
        seed = self.seed
        how, _, argument = by.partition(":")
        if parties is not None and not 1 <= parties <= len(table):
            raise InputError(f"--parties {parties}: must be from 1 to the number of rows, {len(table):,}")
        if how == "column" and argument:
            return _by_column(table, argument, parties)
        if by not in ("random", "louvain") and how != "dirichlet":
            raise InputError(
                f"--by {by}: must be random, louvain, dirichlet:A (as in dirichlet:0.5), column:C or columns"
            )
        if parties is None:
            raise InputError(f"--by {by} needs the number of parties; add --parties N")
        rng = np.random.default_rng([seed, parties])
        if how == "random":
            return at_random(len(table), parties, rng), numbered(parties)
        if how == "louvain":
            if adjacency is None:
                raise InputError("--by louvain divides one graph, and these rows are none; use random or dirichlet:A")
            return by_louvain(adjacency, parties, seed), numbered(parties)
        try:
            alpha = float(argument)
        except ValueError:
            alpha = math.nan
        if not 0 < alpha < math.inf:
            raise InputError(f"--by {by}: the number must be above 0, as in dirichlet:0.5; smaller is more uneven")
        return by_dirichlet(strata, parties, alpha, rng), numbered(parties)


def at_random(count: int, parties: int, rng: np.random.Generator) -> np.ndarray:
    """The party of each node. Sizes differ by one at most."""
    return rng.permutation(count) % parties


def by_groups(groups: np.ndarray, parties: int) -> np.ndarray:
    """Keep each group whole: the largest first, each to the party that has the fewest nodes so far."""
    sizes = np.bincount(groups)
    loads = np.zeros(parties, int)
    party_of = np.zeros(len(sizes), int)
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
    groups = np.empty(count, int)
    next_group = 0
    most = count // parties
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
