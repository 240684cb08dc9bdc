"""Which party gets which row, when one data set is divided."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.data import cells, divide
from fedweave.data.cells import Words
from fedweave.data.party import PartyData
from fedweave.data.tables import Table
from fedweave.errors import InputError
from fedweave.job.rules import name_problem
from fedweave.runs.label_dealing import LabelPlan

JOB_FILE, RECORD_FILE = "job.toml", "divided.json"


@dataclass(frozen=True)
class Shares:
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
    if len(blank := np.flatnonzero(words.codes < 0)):
        raise InputError(nodes.locate.each(blank, lambda _: f"{column!r} is blank; name a party for every row"))
    values, order = np.unique(np.array(words.names.to_pylist(), object), return_inverse=True)
    groups, names = order[words.codes], values.tolist()
    if (parties or 0) > len(names) or (parties is None and len(names) > 1000):
        raise InputError(f"{nodes.name}: {column!r} has {len(names):,} different values; set --parties to that or less")
    if parties and parties < len(names):
        return divide.by_groups(groups, parties), numbered(parties)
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
class Dealer:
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
        by, parties, seed = self.by, self.parties, self.seed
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
            return divide.at_random(len(table), parties, rng), numbered(parties)
        if how == "louvain":
            if adjacency is None:
                raise InputError("--by louvain divides one graph, and these rows are none; use random or dirichlet:A")
            return divide.by_louvain(adjacency, parties, seed), numbered(parties)
        try:
            alpha = float(argument)
        except ValueError:
            alpha = math.nan
        if not 0 < alpha < math.inf:
            raise InputError(f"--by {by}: the number must be above 0, as in dirichlet:0.5; smaller is more uneven")
        return divide.by_dirichlet(strata, parties, alpha, rng), numbered(parties)
