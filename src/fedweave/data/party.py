"""All of one party's tables, read and checked."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy
from pydantic import BaseModel, Field

from fedweave.data import labels
from fedweave.data.asides import Asides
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


def is_data(source: Any) -> bool:
    return any(kind.__module__.startswith("torch_geometric.") for kind in type(source).__mro__)


def _array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if hasattr(values, "detach") else np.asarray(values)


def _edges(data: Any, ids: pa.Array, party: Party) -> tuple[pa.Table, str | None]:
    source, target = _array(data.edge_index).astype(np.int64)
    if len(source) and not 0 <= min(source.min(), target.min()) <= max(source.max(), target.max()) < len(ids):
        raise InputError(f"edge_index names a node outside 0 to {len(ids) - 1}; list edges to others under `edges`")
    columns = {party.source[0]: ids.take(source), party.target[0]: ids.take(target)}
    weight = party.weight or ("edge_weight" if "edge_weight" in data else None)
    values = np.ones(len(source)) if data.edge_weight is None else _array(data.edge_weight).ravel()
    if len(values) != len(source):
        raise InputError(f"edge_weight must have one value for each of the {len(source)} edges")
    if weight:
        columns[weight] = values
    # PyG lists an undirected edge both ways; a table lists it once.
    adjacency = scipy.sparse.csr_array((values.astype(float), (source, target)), (len(ids), len(ids)))
    mirrored = not (adjacency != adjacency.T).nnz
    table = pa.table(columns)
    return (table.filter(source <= target) if mirrored and not party.directed else table), weight


def as_tables(party: Party, *, numeric: bool = False) -> Party:
    """Reads `x`, `y`, `edge_index`, `edge_weight`, the three masks, and ids from `n_id` or `node_id`."""
    data = party.nodes
    if hasattr(data, "node_types") or not data.num_nodes:
        raise InputError("nodes: expected a PyG Data with one type of node and at least one node")
    count = data.num_nodes
    for key in ("x", "y", "n_id", "node_id", "train_mask", "val_mask", "test_mask"):
        if key in data and np.shape(data[key])[:1] != (count,):
            raise InputError(f"nodes: {key} must have a row for each of the Data's {count} nodes")
    ids = pa.array(next((_array(data[key]) for key in ("n_id", "node_id") if key in data), np.arange(count)))
    columns: dict[str, Any] = {party.id[0]: ids}
    changes: dict[str, Any] = {"id": party.id[:1]}
    if data.x is not None and (data.x.is_sparse or data.x.is_sparse_csr):
        entries = data.x.to_sparse_coo().coalesce()
        rows, features = _array(entries.indices())
        changes["features"] = pa.table({"node": ids.take(rows), "feature": features, "value": _array(entries.values())})
    elif data.x is not None:
        columns |= {f"x{index}": column for index, column in enumerate(_array(data.x).reshape(count, -1).T)}
    if data.y is not None:
        labels = _array(data.y).reshape(count, -1).T
        names = party.label if len(party.label) == len(labels) else [f"y{index}" for index in range(len(labels))]
        # Integer classes count from 0, and -1 marks a node without a label.
        gaps = (labels == -1) & (not numeric and labels.dtype.kind == "i" and (labels == 0).any())
        columns |= {name: pa.array(label, mask=gap) for name, label, gap in zip(names, labels, gaps, strict=True)}
        changes["label"] = names
    masks = [name for name in ("train", "val", "test") if f"{name}_mask" in data]
    if masks:
        split = np.full(count, "", object)
        for name in masks:
            chosen = _array(data[f"{name}_mask"]).reshape(count, -1)[:, 0].astype(bool)
            if np.any(split[chosen] != ""):
                raise InputError(f"{name}_mask overlaps another mask; put each node in one split at most")
            split[chosen] = name
        columns[party.split] = pa.array(split, pa.string())
    if data.edge_index is not None:
        edges, changes["weight"] = _edges(data, ids, party)
        changes["edges"] = edges if party.edges is None else [edges, party.edges]
    return party.model_copy(update={**changes, "nodes": pa.table(columns)})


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
    weight_unit: float | None = Field(default=None, exclude=True)
    times: dict[str, str] | None = None
    """As in `PartyData`. None where the model does not say."""
    fences: dict[str | None, dict[str, Fences]] = Field(default={}, exclude=True)
    """By part, with None for the rows themselves, and by column. Being statistics, they do not travel with names."""

    @property
    def is_early(self) -> bool:
        """Whether the model is one of 0.2.0, whose inputs must be read as they were then."""
        return self.times is None


@dataclass(frozen=True)
class Weighting:
    """Of a party whose edges have weights."""

    unit: float = 1.0
    """By which those have been divided."""
    unweighted: frozenset[str] = frozenset()
    """The relations whose tables have no weights, so that each of their edges counts 1 in any unit."""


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
    weighting: Weighting | None = None
    sides: np.ndarray | None = None
    """`[num_rows, num_labels]`, if some labels are bounds: 1 where the true value is higher, -1 where it is lower."""
    times: Mapping[str, str] = field(default_factory=dict)
    """By folded name, the form of each column that holds times. It is told to all as `schema`."""
    known_by_columns: bool = False
    """Whether the parties tell by its numbers that they hold the same row, so that all need the same columns."""
    sample_weights: np.ndarray | None = None
    """For each row, as written in the column `keys.sample_weight`. Above 0 wherever a row is in `rows`."""
    moments: np.ndarray | None = None
    """Under `data.as_of`, for each row: days since 1970, or the number as written. `key_columns` has it as text."""
    context: int = 0
    """The last so many rows are nodes at the moment of some row that reads them. Nobody asked for their scores."""
    ages: frozenset[str] = frozenset()
    """The folded names of the columns of dates, which are read as the days from the date to the row's moment."""
    learns_until: float = -np.inf
    """With moments, the last at which a row trains or validates."""
    history: Any = None
    """Under `data.as_of`, the `History` from which the rows were made."""
    asides: Asides = field(default_factory=Asides)

    @property
    def asked(self) -> np.ndarray:
        """A mask of the rows that get a prediction: all but the `context`."""
        return np.arange(len(self.ids)) < len(self.ids) - self.context

    def rows(self, split: int) -> np.ndarray:
        """A mask of the labelled rows of one split; of all its rows where the task has no labels."""
        return (self.split == split) & (labelled_rows(self.labels) if self.labels else True)

    def row_weights(self) -> np.ndarray:
        """`sample_weights`, or 1 for each row of a party that has none."""
        return np.ones(len(self.ids)) if self.sample_weights is None else self.sample_weights

    def until_testing(self) -> np.ndarray:
        """A mask of the rows on which anything may be fitted: with moments, those up to the last that validates."""
        return np.ones(len(self.ids), bool) if self.moments is None else self.moments <= self.learns_until

    def unlabelled(self) -> np.ndarray:
        """A mask of the rows without a label that neither test nor validate."""
        return ~labelled_rows(self.labels) & ~np.isin(self.split, (VAL, TEST)) & self.until_testing()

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
    if is_data(keys.nodes):
        try:
            keys = as_tables(keys, numeric=job.is_regression)
        except InputError as error:
            problems.errors += [f"parties.{name}: {problem}" for problem in error.problems]
            return PartyFiles(name, keys, {})
    for key, source in keys.files().items():
        typed = by_type(source) if key in ("nodes", "edges", "splits") else None
        sources = {f"{key}.{kind}": part for kind, part in typed.items()} if typed else {key: source}
        for path, part in sources.items():
            if part is not None and key not in leave:
                with problems.gathering():
                    tables[path] = open_table(part, f"parties.{name}.{path}", keys, path)
    return PartyFiles(name, keys, tables)
