"""Reads the edges of an edge task as its rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from fedweave.data import cells, digests, labels, splits
from fedweave.data.cells import ID_JOINER, Words
from fedweave.data.columns import Columns, read_columns, read_listed
from fedweave.data.derived import derive, edge_numbers
from fedweave.data.edge_list import EdgeList, relation_name, texts, type_columns, written
from fedweave.data.edges import no_edges
from fedweave.data.labels import Label
from fedweave.data.network import RELATIONS, Network, read_network
from fedweave.data.node_views import node_parts, part_name
from fedweave.data.party import Known, Part, PartyData, PartyFiles, bounds_cells, labelled_rows
from fedweave.data.pooling import stack_columns, stack_labels
from fedweave.data.rows import absent_label
from fedweave.data.splits import NONE, TEST, TRAIN, VAL
from fedweave.data.tables import INDEX_COLUMN, Table
from fedweave.data.timeline import refuse_learning_late, split_by_time
from fedweave.data.weights import weighting_of
from fedweave.errors import InputError, Problems
from fedweave.features.links.pairs import EDGE, STRAY, Marks, Nodes, Pairs, number_nodes
from fedweave.names import folded, respelt
from fedweave.settings.base import Settings
from fedweave.settings.messages import suggestion
from fedweave.settings.tables import Party

SUMMARY = "edges by node"
"""The part that holds each node's derived features."""
_LONG_FORM = "use of a features table"
_MIRRORED = 0.95


def without_labels(label: Label, rows: np.ndarray) -> Words:
    assert isinstance(label, Words)
    return replace(label, codes=np.where(rows, -1, label.codes))


class PairReader:
    """What both edge tasks read alike. Raises `InputError` if the edges cannot be placed."""

    def __init__(self, job: Settings, files: PartyFiles, problems: Problems, known: Known | None) -> None:
        keys = files.keys
        self.job = job
        self.name = files.name
        self.keys = keys
        self.tables = files.tables
        self.problems = problems
        self.known = known
        # Repeats are dealt with here, so the warning about edges listed both ways would be wrong.
        one_way = keys.model_copy(update={"directed": True})
        self.network: Network = read_network(files.name, one_way, files.tables, list(job.parties), problems, known)
        self.edge_tables = list(self.network.edge_tables.values())
        edges = self.network.edges
        if not len(edges):
            raise InputError(f"{self.edge_tables[0].name}: no rows under the header; list the party's edges")
        if keys.time and not any(keys.time in table.columns for table in self.edge_tables):
            self.edge_tables[0].require([keys.time], "data.time")
        new = np.flatnonzero(edges.numbered(known.facts[RELATIONS]) < 0) if known else np.zeros(0, int)
        if len(new):
            relation = relation_name(edges.relation.names[edges.relation.codes[new[0]]].as_py())
            raise InputError(
                f"{edges.locate(new[0])}: the model knows no such {relation!r} edges; remove them, or train afresh"
            )
        self.roles = np.where((edges.source < 0) & (edges.target < 0), STRAY, EDGE)

    def given_split(self) -> np.ndarray | None:
        """A type of edge without the column only trains. A misspelt column would quietly train on the test rows."""
        name = self.keys.split
        usual = Party.model_fields["split"].default
        if not any(name in table.columns for table in self.edge_tables):
            for table in self.edge_tables if name else ():
                if name != usual or any(one.casefold() == name for one in table.columns.keys() - self.keys.ignore):
                    table.require([name], "data.split")
            return None
        return np.concatenate(
            [
                splits.read_split(table, name) if name in table.columns else np.full(len(table), TRAIN, np.int8)
                for table in self.edge_tables
            ]
        )

    def split(self, digest: np.ndarray, usable: np.ndarray | None) -> np.ndarray:
        """By the column, by time, or by lots that each edge draws alike at every party. Only `usable` rows draw."""
        given = self.given_split()
        times = self.network.edges.time
        keys = self.keys
        if usable is None:
            return np.full(len(digest), NONE, np.int8) if given is None else given
        validation = self.job.training.validation
        test = self.job.training.test
        if times is not None:
            timed = np.isfinite(times)
            split = split_by_time(times, usable & timed, given, keys, validation=validation, test=test)
            if given is not None:
                refuse_learning_late(self.network.edges, times, np.where(usable, split, NONE), keys)  # type: ignore[arg-type]
            elif len(self.job.parties) > 1 and (keys.test_from is None or (validation and keys.val_from is None)):
                self.problems.warn(
                    "data.time: each party ends its training period by its own rows, so one may learn from a time "
                    "that another tests; set data.val_from and data.test_from"
                )
            return np.where(usable & ~timed & (given is None), TRAIN, split).astype(np.int8)
        if given is None:
            given = np.where(usable, TRAIN, NONE)
        elif np.any(usable & (given == VAL)):
            return given
        else:
            test = 0.0
        place = digests.lots(digest, "split", self.job.seed)
        open_ = usable & (given == TRAIN)
        held = [open_ & (place >= 1 - test), open_ & (place >= 1 - test - validation)]
        return np.select(held, [TEST, VAL], given).astype(np.int8)

    def twins(self, digest: np.ndarray, split: np.ndarray) -> np.ndarray:
        """The training rows that repeat a held-out one, and so must teach nothing."""
        twins = (split == TRAIN) & np.isin(digest, digest[np.isin(split, (VAL, TEST))])
        if twins.any():
            self.problems.warn(
                f"{self.network.edges.locate(int(twins.argmax()))}: trains, but the same edge is also held out; "
                f"{twins.sum():,} such rows teach nothing"
            )
        return twins

    def pairs(self, nodes: Nodes, ends: EdgeList, marks: Marks, numbers: dict[str, np.ndarray]) -> Pairs:
        own_ids = {kind: one.ids for kind, one in self.network.types.items()}
        return Pairs(nodes, own_ids, {self.origin: ~nodes.far}, ends, marks, self.keys.directed, numbers)

    @property
    def origin(self) -> int:
        return list(self.job.parties).index(self.name)

    def _parts(self, pairs: Pairs, seen: np.ndarray) -> dict[str, Part]:
        parts = node_parts(self.network, self.keys, self.problems, self.known)
        table = self.tables.get("features")
        if table:
            if self.network.typed or self.keys.nodes is None:
                raise InputError(f"{table.name}: a features table needs one node table without types; use columns")
            parts[part_name("")].columns.listed = read_listed(table, self.network.ids, self.keys, self.problems)
        elif self.known and self.known.facts.get(_LONG_FORM):
            raise InputError(f"parties.{self.name}.features: the model was trained with a features table; name one")
        touched = np.isin(np.arange(len(self.network.ids)), pairs.sides[:, seen])
        for kind, nodes in self.network.types.items() if self.keys.time else ():
            part = parts.get(part_name(kind))
            if part:
                parts[part_name(kind)] = replace(part, train=touched[nodes.rows])
        if self.keys.derive is not False:
            numbers = {name: values[seen] for name, values in pairs.numbers.items()}
            derived = derive(pairs.ends.take(seen), numbers, len(touched), directed=pairs.directed)
            parts[SUMMARY] = Part(Columns(len(touched), derived), touched)
        return parts

    def _edge_ids(self, count: int) -> dict[str, pa.Array]:
        """Of `count` rows, the first of which are the edges, if those have ids."""
        keys = self.keys
        name = keys.edge_id or keys.id[0]
        is_held = [name in table.columns for table in self.edge_tables]
        if keys.edge_id and not any(is_held) and not self.known:
            self.edge_tables[0].require([name], "data.edge_id")
        if not any(is_held) or name in (*keys.source, *keys.target) or (len(keys.id) > 1 and not keys.edge_id):
            return {}
        ids = []
        for table, has_ids in zip(self.edge_tables, is_held, strict=True):
            ids.append(cells.as_text(table, name) if has_ids else pa.nulls(len(table), pa.large_string()))
        return {name: pa.concat_arrays([*ids, pa.nulls(count - sum(map(len, ids)), pa.large_string())])}

    def _key_columns(self, ends: EdgeList, row: np.ndarray) -> dict[str, pa.Array]:
        columns = {"row": pa.array(row, mask=row < 0)}
        for key, ids, names in (("src", ends.source_ids, self.keys.source), ("dst", ends.target_ids, self.keys.target)):
            columns |= id_columns(key, ids, names, typed=self.network.typed)
        names = [relation_name(key) for key in ends.relation.names.to_pylist()]
        if any(names):
            columns["relation"] = texts(names).take(ends.relation.codes)
        return columns | {name: ids for name, ids in self._edge_ids(len(row)).items() if name not in columns}

    def data(self, pairs: Pairs, seen: np.ndarray, later_rows: ArrayLike = (), **rest: Any) -> PartyData:
        """`seen` masks the edges that set the scale of derived features. `later_rows` numbers all but the edges."""
        row = np.concatenate([*(np.arange(len(table)) for table in self.edge_tables), np.array(later_rows, int)])
        return PartyData(
            name=self.name,
            keys=self.keys,
            source=self.edge_tables[0].name,
            ids=pa.array(np.arange(len(row))).cast(pa.large_string()),
            edges=no_edges(len(row)),
            column_names=frozenset(column for table in self.tables.values() for column in table.columns),
            parts=self._parts(pairs, seen),
            facts=self.network.facts | {_LONG_FORM: "features" in self.tables},
            content=pairs,
            weighting=weighting_of(self.network, self.keys.weight),
            key_columns=self._key_columns(pairs.ends, row),
            **rest,
        )


def id_columns(key: str, ids: pa.Array, names: Sequence[str], *, typed: bool) -> dict[str, pa.Array]:
    """One end as it was written: under `key`, or in its own columns if it has several."""
    ids = written(ids) if typed else ids
    if len(names) == 1:
        return {key: ids}
    pieces = pc.split_pattern(ids, ID_JOINER)
    return {name: pc.list_element(pieces, index) for index, name in enumerate(names)}


def relation_digests(ends: EdgeList) -> np.ndarray:
    return digests.of_texts(ends.relation.names)[ends.relation.codes]


def feature_names(table: Table, keys: Party) -> list[str]:
    taken = {*keys.id, *keys.source, *keys.target, *keys.label, *keys.owner, *keys.ignore, *type_columns(keys)}
    taken |= {keys.split or "split", keys.time or "", keys.edge_type or "", keys.edge_id or ""}
    return [name for name in table.columns if name not in taken and not INDEX_COLUMN.fullmatch(name)]


def _edge_columns(reader: PairReader) -> Columns:
    """A column that only some types of edge have is a gap for the others."""
    kinds = reader.known.kinds if reader.known else None
    held = [feature_names(table, reader.keys) for table in reader.edge_tables]
    if reader.keys.weight not in (kinds or ()):
        held = [[name for name in names if name != reader.keys.weight] for names in held]
    held = [list(respelt(names, [*(kinds or ()), *held[0]]).values()) for names in held]
    every = {name for names in held for name in names}
    for name in sorted((kinds or {}).keys() - every):
        hint = suggestion(name, every - set(kinds or ()))
        reader.problems.error(
            f"{reader.edge_tables[0].name}: no column {name!r}, which the model was trained with; add it{hint}"
        )
    wanted = sorted(every if kinds is None else kinds)
    parts = []
    for table, names in zip(reader.edge_tables, held, strict=True):
        parts.append(read_columns(table, [one for one in names if one in wanted], reader.keys, reader.problems, kinds))
        for name in set(wanted) - set(names):
            parts[-1].add_empty(name)
    return stack_columns(parts)


def _edge_label(reader: PairReader, name: str) -> Label:
    tables = reader.edge_tables
    keys = reader.keys
    if not any(name in table.columns for table in tables):
        if len(reader.job.parties) == 1 or suggestion(name, tables[0].columns.keys() - keys.label):
            tables[0].require([name], "data.label")
        reader.problems.warn(absent_label(reader.name, name, keys, tables))
    return stack_labels(
        [
            labels.read_label(table, name, keys, reader.problems, numeric=False)
            if name in table.columns
            else labels.no_label(len(table), numeric=False)
            for table in tables
        ]
    )


def _warn_of_mirrored(reader: PairReader, ends: np.ndarray, rest: np.ndarray, label: Label) -> None:
    """`ends` are the digests of sources above targets, and `rest` those of all else that tells edges apart."""
    assert isinstance(label, Words)
    rows = (label.codes >= 0) & (ends[0] != ends[1])
    ahead, back = (
        digests.of_pairs(*way, directed=True) + rest + digests.mix(label.codes) for way in (ends, ends[::-1])
    )
    if rows.any() and np.isin(back[rows], ahead[rows]).mean() > _MIRRORED:
        reader.problems.warn(
            f"{reader.edge_tables[0].name}: lists its edges both ways with the same label, so that each gives the "
            "other away and the metrics flatter; set data.directed = false"
        )


def _written_weights(reader: PairReader, name: str) -> np.ndarray:
    """Not bounded, so that they tell an edge from its repeats alike at both its parties."""
    parts = [
        cells.as_numbers(table, name, cells.GAPS, "") if name in table.columns else np.full(len(table), np.nan)
        for table in reader.edge_tables
    ]
    return np.concatenate(parts, dtype=float)


def read_labelled_edges(reader: PairReader, *, labelled: bool) -> PartyData:
    """An edge is known by its ends, its type and its numbers, and never by its label."""
    keys = reader.keys
    roles = reader.roles
    count = len(reader.roles)
    nodes, ends = number_nodes(reader.network, reader.network.edges)
    columns = _edge_columns(reader)
    sides = nodes.digest[np.stack([ends.source, ends.target])]
    rest = relation_digests(ends)
    # A model of 0.2.0 remembers its edges by the columns' names as they were spelt.
    spelt = str if reader.known and reader.known.is_early else folded
    for name, column in columns.numbers.items():
        rest += digests.of_numbers(spelt(name), column.dense(count))
    if keys.weight and keys.weight not in (*columns.numbers, *keys.ignore):
        rest += digests.of_numbers(spelt(keys.weight), _written_weights(reader, keys.weight))
    if ends.time is not None:
        rest += digests.mix(ends.time.view(np.uint64))
    digest = digests.of_pairs(*sides, directed=keys.directed) + rest
    known = [_edge_label(reader, name) if labelled else labels.no_label(count, numeric=False) for name in keys.label]
    if keys.directed and ends.time is None:
        _warn_of_mirrored(reader, sides, rest, known[0])
    split = reader.split(digest, labelled_rows(known) & (roles == EDGE) if labelled else None)
    unused = (roles == STRAY) | (reader.twins(digest, split) if labelled else False)
    # These columns are also features, whose outliers are named with the others'.
    numbers = edge_numbers(reader.network, keys, Problems(), bounded=bounds_cells(reader.known))
    numbers = {name: one for name, one in numbers.items() if name in columns.numbers}
    pairs = reader.pairs(nodes, ends, Marks.of(roles, digest, ends, nodes, reader.origin), numbers)
    seen = roles == EDGE
    if ends.time is not None:
        seen &= ends.time <= ends.time[split == TRAIN].max(initial=-np.inf)
    known = [without_labels(one, unused) for one in known]
    return reader.data(pairs, seen, columns=columns, labels=known, split=split, known_by_columns=True)
