"""Reads a table of labelled rows, with the side tables that name its ids."""

import difflib
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from fedweave.data import bounds, cells, labels, sample_weights, splits
from fedweave.data.cells import Words
from fedweave.data.columns import Columns, Listed, read_columns, read_listed, rows_of
from fedweave.data.edges import Edges, no_edges, read_edges
from fedweave.data.labels import Label
from fedweave.data.party import PartyData, PartyFiles, labelled_rows, strata_of
from fedweave.data.splits import split_by_id
from fedweave.data.tables import COUNTED, INDEX_COLUMN, Table
from fedweave.errors import InputError, Problems
from fedweave.names import folded, some
from fedweave.settings.base import Settings
from fedweave.settings.messages import suggestion
from fedweave.settings.tables import DataKeys, Party


def feature_columns(table: Table, keys: DataKeys) -> list[str]:
    """Of a table of rows, nodes or graphs. A name counts even where its key is meant for the edges."""
    named = [*keys.id, *keys.label, keys.split or "split", *keys.ignore, *keys.owner]
    named += filter(None, keys.relation or ())
    named += [name for name in (keys.weight, keys.text, keys.node_type, keys.sample_weight) if name]
    named += filter(None, (keys.time, keys.as_of))
    if keys.graph != DataKeys().graph:
        named.append(keys.graph)
    return [name for name in table.columns if name not in named and not INDEX_COLUMN.fullmatch(name)]


def unique_ids(table: Table, keys: Party, problems: Problems) -> pa.Array:
    ids, errors = cells.as_ids(table, keys.id, "data.id")
    first = cells.positions(ids, ids)
    repeats = np.flatnonzero((first != np.arange(len(ids))) & np.asarray(pc.not_equal(ids, "")))

    def describe(row: int) -> str:
        earlier = table.locate(first[row]).removeprefix(f"{table.name} ")
        return f"the id {cells.show_id(ids, row)} repeats {earlier}; keep one row for each id"

    problems.errors += errors + table.locate.each(repeats, describe)
    return ids


def _has_about(table: Table, name: str, keys: Party) -> bool:
    """Whether the table has this label column, or what must be a misspelling of it. Another label is none."""
    columns = [column.casefold() for column in table.columns if column == name or column not in keys.label]
    return bool(difflib.get_close_matches(name.casefold(), columns, 1, 0.8))


def absent_label(party: str, name: str, keys: Party, tables: Sequence[Table]) -> str:
    """The warning for a label column that none of these tables has."""
    held = [label for label in keys.label if any(label in table.columns for table in tables)]
    outcome = f"trains on {some(held)} but not on that label" if held else "takes part without labels"
    return f"{tables[0].name}: no column {name!r}, so {party} {outcome}"


def _refuse_shifted(listed: Table, nodes: Table) -> None:
    """Labels that are matched by their row alone."""
    part = listed.parts[0]
    count = part.numbers[-1] - part.numbers[0] + 1 if len(part.numbers) else 0
    if COUNTED in part.form and count != len(nodes):
        raise InputError(
            f"{listed.name}: has no ids, and {count:,} rows for the {len(nodes):,} of {nodes.name}; give it a row for "
            "each, or name its column of ids under data.columns"
        )


class _Reader:
    """Reads one party, carrying on past each problem so that all are found."""

    def __init__(self, files: PartyFiles, job: Settings, problems: Problems) -> None:
        keys = files.keys
        tables = files.tables
        self.name = files.name
        self.keys = keys
        self.tables = tables
        self.job = job
        self.problems = problems
        self.nodes = tables["nodes"]
        self.numeric = job.is_regression
        if not len(self.nodes):
            rows = job.spec.rows
            raise InputError(f"{self.nodes.name}: no rows under the header; list the party's {rows}")
        self.ids = unique_ids(self.nodes, keys, problems)
        self.label_rows = None
        self.relations = dict.fromkeys(keys.label, "")
        self.sides: dict[str, np.ndarray] = {}
        if "labels" in tables:
            with problems.gathering():
                _refuse_shifted(tables["labels"], self.nodes)
                if self._lists_positives(tables["labels"]):
                    listed, errors = cells.as_ids(tables["labels"], keys.id, "data.id")
                    problems.errors += errors
                else:
                    listed = unique_ids(tables["labels"], keys, problems)
                self.label_rows = rows_of(tables["labels"], listed, self.ids, problems)

    def _lists_positives(self, table: Table) -> bool:
        """Such a list may name an id again, and have any further columns."""
        keys = self.keys
        if self.numeric or len(keys.label) > 1 or keys.label[0] in table.columns:
            return False
        if keys.unlisted is None:
            return not set(table.columns) - {*keys.id, keys.split, keys.sample_weight, *keys.ignore}
        return not _has_about(table, keys.label[0], keys)

    def features(self, kinds: Mapping[str, str] | None) -> Columns:
        keys = self.keys
        nodes = self.nodes
        if kinds is None:
            marks = {folded(name) for name in self.relations.values() if name}
            names = [name for name in feature_columns(nodes, keys) if folded(name) not in marks]
        else:
            names = [name for name in kinds if name in nodes.columns]
            for name in sorted(kinds.keys() - set(names)):
                hint = suggestion(name, nodes.columns.keys() - kinds.keys())
                self.problems.error(f"{nodes.name}: no column {name!r}, which the model was trained with; add it{hint}")
        columns = read_columns(nodes, names, keys, self.problems, kinds)
        if "features" in self.tables:
            with self.problems.gathering():
                columns.listed = read_listed(self.tables["features"], self.ids, keys, self.problems)
        elif keys.features is not None:  # It could not be read, which is all that needs saying.
            columns.listed = Listed(pa.array([], pa.large_string()), scipy.sparse.csc_array((len(nodes), 0)))
        return columns

    def find_relations(self) -> None:
        keys = self.keys
        if not self.numeric and any(keys.relation or ()):
            raise InputError(f"data.relation: marks numbers as bounds, and {self.name} has classes; remove the key")
        if self.numeric and self.job.edition > 1:
            columns = bounds.relation_columns(self.tables.get("labels", self.nodes), keys, self.problems)
            self.relations = dict(zip(keys.label, columns, strict=True))

    def _read_label(self, table: Table, name: str) -> Label:
        if not self.numeric:
            self.problems.warnings += bounds.about_classes(table, name)
            return labels.read_label(table, name, self.keys, self.problems, numeric=False)
        values, sides = bounds.read_bounded(table, name, self.relations[name], self.keys, self.problems)
        obstacle = self.job.spec.bounds_obstacle() if sides.any() else None
        if obstacle:
            self.problems.error(
                f"{table.locate(int(np.flatnonzero(sides)[0]))}: {name!r} is a bound in {np.count_nonzero(sides):,} "
                f"rows, and {obstacle}; leave those cells empty, or change that setting"
            )
        if table is not self.nodes and self.label_rows is not None:
            sides = np.asarray(labels.spread_to_nodes(sides, self.label_rows, len(self.ids), "0"), np.int8)
        self.sides[name] = sides
        return values

    def all_sides(self) -> np.ndarray | None:
        if not any(sides.any() for sides in self.sides.values()):
            return None
        return np.column_stack([self.sides.get(name, np.zeros(len(self.ids), np.int8)) for name in self.keys.label])

    def label(self, name: str) -> Label:
        with self.problems.gathering():
            if self.keys.labels is None:
                if _has_about(self.nodes, name, self.keys):
                    self.nodes.require([name], "data.label")
                    return self._read_label(self.nodes, name)
                self.problems.warn(absent_label(self.name, name, self.keys, [self.nodes]))
            elif self.label_rows is not None:
                listed = self._listed_label(self.tables["labels"], name)
                return labels.spread_to_nodes(listed, self.label_rows, len(self.ids), self.keys.unlisted)
        return labels.no_label(len(self.ids), numeric=self.numeric)

    def _listed_label(self, table: Table, name: str) -> Label:
        keys = self.keys
        if not self._lists_positives(table):
            table.require([name], 'data.label, or set data.unlisted = "0" if the table lists the positives')
            return self._read_label(table, name)
        if keys.unlisted is None:
            raise InputError(
                f"{table.name}: lists ids without a {name!r} column; if these are the positives, say what the "
                'other rows are, as in data.unlisted = "0"'
            )
        for column in (
            column for column in feature_columns(table, keys) if not pa.types.is_nested(table.columns[column].type)
        ):
            classes = set(map(labels.class_key, cells.as_words(table, column).names[:3].to_pylist()))
            if labels.class_key(keys.unlisted) in classes and len(classes) <= 2:
                self.problems.warn(
                    f"{table.name}: every id in it is read as a positive, whatever its {column!r}; "
                    "if that column is the label, name it as data.label"
                )
        return Words(np.zeros(len(table), int), pa.array([keys.positive or "1"], pa.large_string()))

    def split(self) -> np.ndarray | None:
        name = self.keys.split
        if name in self.nodes.columns:
            return splits.read_split(self.nodes, name)
        if self.label_rows is not None and name in self.tables["labels"].columns:
            listed = splits.read_split(self.tables["labels"], name)
            known = self.label_rows >= 0
            split = np.full(len(self.ids), splits.NONE, np.int8)
            split[self.label_rows[known]] = listed[known]
            if self.keys.unlisted is not None and known.sum() < len(split):
                raise InputError(
                    f"{self.tables['labels'].name}: the unlisted rows would be in no split; "
                    f"move {name!r} to the node table"
                )
            return split
        return None

    def weights(self, has_label: np.ndarray, split: np.ndarray | None) -> np.ndarray:
        """From the labels table if that has the column, and else from the rows' own."""
        keys = self.keys
        needed = has_label if split is None else has_label & (split != splits.NONE)
        table = self.nodes
        if self.label_rows is not None and keys.sample_weight in self.tables["labels"].columns:
            table = self.tables["labels"]
            listed = sample_weights.read_weights(table, keys, np.append(needed, False)[self.label_rows])
            weights = np.asarray(labels.spread_to_nodes(listed, self.label_rows, len(self.ids), None))
            if np.isnan(weights[needed]).any():
                raise InputError(
                    f"{table.name}: the unlisted rows would have no weight; move {keys.sample_weight!r} to "
                    f"{self.nodes.name}"
                )
        else:
            weights = sample_weights.read_weights(table, keys, needed)
        trains = needed if split is None else needed & (split == splits.TRAIN)
        sample_weights.refuse_weightless(table, keys, weights[trains])
        return np.nan_to_num(weights)

    def refuse_missed_split(self) -> None:
        """Without its split column a job would quietly train on the test rows."""
        name = self.keys.split
        if name != Party.model_fields["split"].default:
            self.nodes.require([name], "data.split")

    def edges(self) -> Edges:
        if "edges" in self.tables:
            with self.problems.gathering():
                parties = list(self.job.parties)
                return read_edges(self.tables["edges"], self.ids, self.keys, self.name, parties, self.problems)
        return no_edges(len(self.ids))


def read_party(
    job: Settings,
    files: PartyFiles,
    problems: Problems,
    kinds: Mapping[str, str] | None = None,
    *,
    labelled: bool = True,
) -> PartyData | None:
    """Check what `open_tables` gave, with the rows under "nodes". The result is fit for training only if no error
    was added to `problems`.

    Args:
        kinds: the columns of a trained model and their kinds, to be read in place of whatever is there.
        labelled: False to score rows, for which no label is read.

    Returns:
        None if not even the ids could be read.
    """
    keys = files.keys
    if "nodes" not in files.tables:
        return None
    try:
        reader = _Reader(files, job, problems)
    except InputError as error:
        problems.errors += error.problems
        return None
    count = len(reader.ids)
    split = None
    weights = None
    with problems.gathering():
        split = reader.split() if keys.split else None
        if split is None and labelled and keys.split:
            reader.refuse_missed_split()
    if labelled:
        with problems.gathering():
            reader.find_relations()
        columns = [reader.label(label) for label in keys.label]
        if keys.sample_weight and labelled_rows(columns).any():
            with problems.gathering():
                weights = reader.weights(labelled_rows(columns), split)
                columns = [sample_weights.without_weightless(label, weights) for label in columns]
        shares = {"validation": job.training.validation, "test": job.training.test}
        # A vertical holder announces its training rows. Split by class and a public seed, they would show labels.
        if job.privacy.unit or job.spec.announces_split:
            split = split_by_id(split, reader.ids, labelled_rows(columns), **shares, seed=job.seed)
        else:
            split = splits.complete_split(
                split, reader.ids, labelled_rows(columns), strata_of(columns), **shares, seed=job.seed
            )
    else:
        columns = [labels.no_label(count, numeric=reader.numeric) for _ in keys.label]
    return PartyData(
        name=files.name,
        keys=keys,
        source=reader.nodes.name,
        ids=reader.ids,
        columns=reader.features(kinds),
        labels=columns,
        split=np.full(count, splits.NONE, np.int8) if split is None else split,
        edges=reader.edges(),
        column_names=frozenset(column for table in files.tables.values() for column in table.columns),
        sides=reader.all_sides(),
        sample_weights=weights,
    )
