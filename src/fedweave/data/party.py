"""All of one party's tables, read and checked."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from fedweave.data import labels, pyg
from fedweave.data.cells import Words
from fedweave.data.columns import Columns
from fedweave.data.edges import Edges
from fedweave.data.labels import Label
from fedweave.data.outliers import Fences
from fedweave.data.paths import by_type
from fedweave.data.splits import TEST, VAL
from fedweave.data.tables import Table, open_table
from fedweave.errors import InputError, Problems
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party


@dataclass(frozen=True)
class Part:
    """A further table whose columns are features, such as the atoms of molecules or the nodes of one type."""

    columns: Columns
    train: np.ndarray
    """A mask of the rows that count in the column statistics."""


class Known(BaseModel, frozen=True):
    """What a trained model has fixed of the way in which its inputs are read."""

    kinds: dict[str, str]
    parts: dict[str, dict[str, str]] = {}
    facts: dict[str, Any] = {}
    bounded: bool = True
    """Whether far-out cells are bounded as they are read."""
    fences: dict[str | None, dict[str, Fences]] = Field(default={}, exclude=True)
    """By part, with None for the rows themselves, and by column. Being statistics, they do not travel with names."""


@dataclass(frozen=True)
class PartyData:
    """The rows are what the task predicts for: nodes, edges, graphs, pictures, or the rows of a table."""

    name: str
    keys: Party
    source: str
    """The node table's name, for messages."""
    ids: pa.Array
    columns: Columns
    labels: list[Label]
    """In the order of `keys.label`."""
    split: np.ndarray
    """`splits.TRAIN` and the like, also for rows without a label."""
    edges: Edges
    column_names: frozenset[str]
    """Of all its tables."""
    parts: Mapping[str, Part] = field(default_factory=dict)
    """The parties agree on a schema for each, as for `columns`."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Told to all as `schema`. Lists of names are united; any other value must be the same at all parties, or None."""
    content: Any = None
    """Whatever else the task reads, in dataclasses, lists and dicts of arrays."""
    key_columns: Mapping[str, pa.Array] | None = None
    """What names a row in `predictions.csv`, where the rows have no id that would hold in another file."""
    files: Mapping[str, np.ndarray] | None = None
    """By file name, a mask of the rows whose predictions go there. None puts all in `predictions.csv`."""
    forms: Mapping[str, str] = field(default_factory=dict)
    """By input file, how it was read, where that is not as plain CSV or Parquet."""
    first_split: np.ndarray | None = None
    """As it was drawn, if rows were then moved to give validation every class."""

    def rows(self, split: int) -> np.ndarray:
        """A mask of the labelled rows of one split; of all its rows where the task has no labels."""
        return (self.split == split) & (labelled_rows(self.labels) if self.labels else True)

    def unlabelled(self) -> np.ndarray:
        """A mask of the rows without a label that neither test nor validate."""
        return ~labelled_rows(self.labels) & ~np.isin(self.split, (VAL, TEST))

    def strata(self) -> np.ndarray:
        return strata_of(self.labels)


def bounds_cells(known: Known | None) -> bool:
    """Whether outliers are to be bounded, in training or for a stored model."""
    return known is None or known.bounded


def labelled_rows(columns: list[Label]) -> np.ndarray:
    return np.any([labels.is_known(label) for label in columns], axis=0)


def strata_of(columns: list[Label]) -> np.ndarray:
    """The class of each row, numbered in the order of the names; zero where there is no single class."""
    label = columns[0]
    if len(columns) > 1 or not isinstance(label, Words):
        return np.zeros(len(labelled_rows(columns)), int)
    return label.translate(np.unique(label.names.to_pylist(), return_inverse=True)[1], -1)


class PartyFiles(NamedTuple):
    name: str
    keys: Party
    tables: Mapping[str, Table]
    """Those that could be read, by their key in the job, such as "nodes.paper"."""


def open_tables(job: Settings, name: str, problems: Problems, leave: Collection[str] = ()) -> PartyFiles:
    keys = job.party(name)
    tables = {}
    if pyg.is_data(keys.nodes):
        try:
            keys = pyg.as_tables(keys, numeric=job.is_regression)
        except InputError as error:
            problems.errors += [f"parties.{name}: {problem}" for problem in error.problems]
            return PartyFiles(name, keys, {})
    for key, source in keys.files().items():
        typed = by_type(source) if key in ("nodes", "edges") else None
        sources = {f"{key}.{kind}": part for kind, part in typed.items()} if typed else {key: source}
        for path, part in sources.items():
            if part is not None and key not in leave:
                with problems.gathering():
                    tables[path] = open_table(part, f"parties.{name}.{path}", keys)
    return PartyFiles(name, keys, tables)
