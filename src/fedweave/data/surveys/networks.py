"""Guesses a job from a folder that holds one graph, plain or with several types of nodes and edges."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.conventions import mask_columns
from fedweave.data.edge_list import is_free_text, relation_parts
from fedweave.data.network import read_network
from fedweave.data.surveys.base import (
    ID_WORDS,
    LABEL_WORDS,
    NODE_FILES,
    SOURCE_WORDS,
    TARGET_WORDS,
    Found,
    Survey,
    Surveyor,
    called,
    choose_id,
    distinct_cells,
    find_tables,
    first_columns,
    first_names,
    is_long_form,
    is_quantity,
    is_unique,
    label_candidates,
    look_alike,
    named_ends,
    names_rows,
    node_id_column,
    tables_in,
    with_word,
)
from fedweave.data.surveys.directions import guess_direction
from fedweave.data.tables import INDEX_COLUMN, Table, open_table
from fedweave.data.time_units import NUMBERS, forms_in
from fedweave.errors import InputError, Problems
from fedweave.settings.tables import DataKeys, Party

_NODE_TYPES = ("node_type", "ntype", "type", "kind")
_EDGE_TYPES = ("edge_type", "etype", "relation", "rel", "type", "kind")
_LISTS = ("positives", "sar", "sars", "alerts", "blacklist", "watchlist", "frauds", "fraudsters", "mules", "reported")
_PART = re.compile(r"(part|chunk|shard|train|val|valid|test|old|new|copy|final|q|v)?[\d\W_]*", re.IGNORECASE)
"""What tells the parts of one table apart, and is no type."""


def _pick_nodes(found: list[Found], folder: Path, given: DataKeys) -> tuple[Found, str]:
    """The node table and its id column."""

    def promise(one: Found) -> tuple[bool, bool, bool, int]:
        has_ends = named_ends(one.table, given) is not None
        is_named = one.is_called(NODE_FILES)
        return is_named, not has_ends, not one.is_called(("labels", "label")), len(one.table.columns)

    for one in sorted(found, key=promise, reverse=True):
        ends = None if one.is_called(("nodes",)) else named_ends(one.table, given)
        if is_long_form(one.table) or (ends and look_alike(one.table, ends[0][0], ends[1][0])):
            continue
        id_column = node_id_column(one.table, given)
        if id_column is not None:
            return one, id_column
    raise InputError(
        f"{folder}: found no node table, with one row and a distinct id for each node; add one, "
        "or name its id column with --set data.id=COLUMN"
    )


def _ends(table: Table, ids: pa.Array, id_column: str, given: DataKeys) -> tuple[str, str] | None:
    """The columns of an edge's two ends, if this is a table of edges."""

    def nodes_named(column: str) -> int:
        return int(np.sum(cells.positions(distinct_cells(table, column), ids) >= 0))

    named = named_ends(table, given)
    if named:
        sources, targets = named
        return max(sources, key=nodes_named), max(targets, key=nodes_named)
    if id_column in table.columns and is_unique(table, id_column):
        return None
    counts = {name: nodes_named(name) for name in first_columns(table)}
    plausible = [name for name in counts if counts[name] > max(1, len(distinct_cells(table, name)) / 10)]
    best = sorted(plausible, key=counts.__getitem__, reverse=True)[:2]
    ends = [name for name in counts if name in best]
    return (ends[0], ends[1]) if len(ends) == 2 else None


class _Guesser:
    def __init__(self, folder: Path, parties: Sequence[str], given: DataKeys) -> None:
        self.survey = Survey()
        self.parties = parties
        self.given = given
        self.keys = self.survey.keys
        self.notes = self.survey.notes
        self.tables: dict[str, Table] = {}
        found = find_tables(folder, given)
        nodes, id_column = _pick_nodes(found, folder, given)
        choose_id(self.survey, nodes.table, id_column, (one.table for one in found if one is not nodes), given)
        self.take("nodes", nodes)
        self.survey.columns = list(nodes.table.columns)
        ids = cells.as_text(nodes.table, self.keys["id"])
        # Of two files that suit one key, the one whose name says so wins.
        for one in sorted(found, key=lambda one: not one.is_called(("edges", "labels", "features"))):
            if one is not nodes:
                self.place(one, ids)
        if "edges" not in self.tables:
            self.notes.append(
                f"{folder}: no edge table was found, and {nodes.paths[0].name} is read as one node to a row; "
                "if its rows are edges, add a node table"
            )

    def take(self, key: str, found: Found) -> bool:
        first = found.paths[0]
        if key in self.tables:
            self.notes.append(f"{first} is left out: {self.survey.files[key][0].name} is taken for the {key}")
            return False
        self.survey.files[key] = found.paths
        self.tables[key] = found.table
        if len(found.paths) > 1:
            self.notes.append(
                f"{first.parent}: {first_names(found.paths)} have the same columns, so all are read as the {key}; "
                "remove any copy from the job, and mark any test rows in a split column"
            )
        return True

    def place(self, found: Found, ids: pa.Array) -> None:
        table = found.table
        id_column = self.keys["id"]
        if is_long_form(table):
            self.take("features", found)
            return
        ends = _ends(table, ids, id_column, self.given)
        if ends:
            if self.take("edges", found):
                self.guess_edge_columns(table, *ends)
        elif id_column in table.columns and self.holds_labels(found):
            self.take("labels", found)
        else:
            self.notes.append(f"{found.paths[0]} is left out: it looks like none of nodes, edges, labels and features")

    def holds_labels(self, found: Found) -> bool:
        """Of a table keyed by node. One that nothing marks as labels is more likely to hold further features."""
        if label_candidates(list(found.table.columns), self.given) and found.is_called(("labels", "label")):
            return True
        if called(self.survey.columns, [name.lower() for name in self.given.label]):
            return False
        return bool(
            found.is_called(("labels", *_LISTS, *LABEL_WORDS))
            or label_candidates(list(found.table.columns), self.given)
            or (self.lists_positives(found.table) and not label_candidates(self.survey.columns, self.given))
        )

    def lists_positives(self, table: Table) -> bool:
        """Ids alone; or a few of the nodes, with nothing that could be their class, or under a name that says so."""
        others = [name for name in first_columns(table) if name not in (self.keys["id"], self.given.split)]
        if label_candidates(others, self.given):
            return False
        is_few = 2 * len(distinct_cells(table, self.keys["id"])) <= len(self.tables["nodes"])
        are_remarks = all(is_unique(table, name) or forms_in(table.columns[name]) - {NUMBERS} for name in others)
        is_called_so = bool(with_word([Path(table.name).name], _LISTS))
        has_numbers = any(cells.plain_numbers(table.columns[name]) is not None for name in others)
        return not others or (is_few and (is_called_so or (are_remarks and not has_numbers)))

    def guess_edge_columns(self, edges: Table, source: str, target: str) -> None:
        self.keys |= {"source": source, "target": target}
        guess_direction(self.survey, edges, [source], [target])
        if not named_ends(edges, self.given):
            self.notes.append(f"{source!r} and {target!r} hold node ids, so they are taken for an edge's two ends")
        others = [name for name in edges.columns if name not in (source, target)]
        weights = called(others, ("weight",))
        if weights:
            self.keys["weight"] = weights[0]
        parties = {party.casefold() for party in self.parties}

        def naming_parties(words: Sequence[str]) -> list[str]:
            values = {name: distinct_cells(edges, name)[:1000].to_pylist() for name in with_word(others, words)}
            return [name for name in values if parties & {value.casefold() for value in values[name]}][:1]

        pair = naming_parties(SOURCE_WORDS) + naming_parties(TARGET_WORDS)
        owners = pair if len(set(pair)) == 2 else naming_parties(("owner",))
        if owners:
            self.keys["owner"] = owners if len(owners) == 2 else owners[0]
        used = {*weights[:1], *owners, *self.given.source, *self.given.target, *self.given.owner, self.given.weight}
        unused = [
            name for name in others if name not in (*used, *mask_columns(others)) and not INDEX_COLUMN.fullmatch(name)
        ]
        if unused:
            self.notes.append(
                f"Further edge columns: {', '.join(unused[:10])}. One may be named as data.weight. "
                "`fedweave check` says which of them give the nodes further features."
            )

    def guess_split(self) -> None:
        for table in (self.tables[key] for key in ("labels", "nodes") if key in self.tables):
            self.survey.guess_split(table, table.columns)

    def guess_label(self) -> None:
        apart = "labels" in self.tables
        table = self.tables["labels" if apart else "nodes"]
        columns = [name for name in table.columns if name not in (self.keys["id"], self.keys.get("split", "split"), "")]
        columns = [name for name in columns if name not in mask_columns(columns)]
        if apart and self.lists_positives(table):
            self.survey.numeric_label = False
            self.keys["unlisted"] = self.given.unlisted or "0"
            self.notes.append(
                f"{table.name} is taken for a list of the positives, and data.unlisted makes all other nodes negative."
            )
            return
        candidates = label_candidates(columns, self.given)
        if candidates:
            self.keys["label"] = candidates[0]
            self.survey.doubt_label(candidates[0], candidates[1:6])
        elif apart and columns and "label" not in self.given.model_fields_set:
            candidates = columns
            self.keys["label"] = columns if len(columns) > 1 else columns[0]
        if candidates:
            self.survey.numeric_label = is_quantity(table, candidates[0])
        if apart and candidates and len(distinct_cells(table, candidates[0])) == 1:
            self.survey.numeric_label = False
            if self.given.unlisted is None:
                self.notes.append(
                    f'{table.name} lists one class only: set data.unlisted to what the other rows are, such as "0"'
                )


def survey_folder(folder: Path, parties: Sequence[str], given: DataKeys) -> Survey:
    """`given` holds the keys that the user has set, which are never second-guessed."""
    guesser = _Guesser(folder, parties, given)
    guesser.guess_split()
    guesser.guess_label()
    numeric = guesser.survey.numeric_label
    if numeric is not None:
        guesser.survey.task = "node-regression" if numeric else "node-classification"
    return guesser.survey


class NodeSurveyor(Surveyor):
    def usual_keys(self, task: str, *, has_edges: bool) -> dict[str, Any]:
        return {"id": "id"} | super().usual_keys(task, has_edges=True)


def _type_in_name(path: Path, table: str) -> str | None:
    """From `nodes_paper.csv`, `paper_nodes.csv` or `nodes/paper.csv`; "" from `nodes.csv`."""
    stem = path.name.partition(".")[0]
    match = re.fullmatch(f"{table}s?(?:[-_ ]+(.*))?|(.*?)[-_ ]+{table}s?", stem, re.IGNORECASE)
    if match:
        kind = match[1] or match[2] or ""
    elif path.parent.name.lower() == f"{table}s":
        kind = stem
    else:
        return None
    return "" if _PART.fullmatch(kind) else kind


def _files(folder: Path) -> dict[str, list[Path]]:
    """By their key in a job, those whose names say that they hold nodes or edges. The rest are under ""."""
    files: dict[str, list[Path]] = {}
    for path in tables_in(folder):
        kinds = {f"{table}s": _type_in_name(path, table) for table in ("node", "edge")}
        key = next((f"{table}.{kind}".rstrip(".") for table, kind in kinds.items() if kind is not None), "")
        files.setdefault(key, []).append(path)
    return files


def _id_column(tables: Sequence[Table], given: Party) -> str | None:
    shared = [name for name in tables[0].columns if all(name in table.columns for table in tables)]
    return given.id[0] if given.id[0] in shared else next(iter(with_word(shared, ID_WORDS)), None)


def _type_column(table: Table, id_column: str, given: Party) -> str | None:
    """A column of types, unless it is as likely a feature: ids are distinct, and all types have the same columns."""
    named = called(table.columns, _NODE_TYPES)
    if given.node_type or not named:
        return given.node_type
    if not names_rows(table, id_column, given):
        return named[0]
    kinds = cells.as_words(table, named[0])
    labels = label_candidates(list(table.columns), given)
    labelled = cells.as_words(table, labels[0], cells.GAPS).codes >= 0 if labels else None
    has_one_labelled = labelled is not None and len(kinds.names) > 1 and (kinds.counts(labelled) > 0).sum() == 1
    return named[0] if has_one_labelled else None


def _are_types(nodes: Sequence[Table], id_column: str, has_typed_edges: bool) -> bool:
    """As opposed to parts of one table, such as `nodes_north` and `nodes_south`."""
    if has_typed_edges or len({frozenset(table.columns) for table in nodes}) > 1:
        return True
    first, *others = (cells.as_text(table, id_column) for table in nodes)
    return any((cells.positions(ids, first) >= 0).any() for ids in others)


def _guess_label(survey: Survey, nodes: dict[str, Table], given: Party) -> None:
    for key, table in nodes.items():
        survey.guess_split(table, table.columns)
        labels = label_candidates(list(table.columns), given)
        if labels and not survey.task and given.label_type in (None, key.partition(".")[2] or given.label_type):
            survey.keys["label"] = labels[0]
            survey.columns = list(table.columns)
            survey.numeric_label = is_quantity(table, labels[0])
            survey.task = "node-regression" if survey.numeric_label else "node-classification"
    survey.columns = survey.columns or [name for table in nodes.values() for name in table.columns]


def _guess_ends(survey: Survey, name: str, tables: dict[str, Table], given: Party) -> None:
    keys = Party(**given.given() | {key: value for key, value in survey.keys.items() if key not in given.given()})
    try:
        relations = read_network(name, keys, tables, [name], Problems()).edges.relations()
    except InputError as error:
        survey.notes += error.problems
        return
    joins = (f"{kind or 'edges'}: {source} to {target}" for source, kind, target in map(relation_parts, relations[:20]))
    survey.notes.append(f"Edge types: {'; '.join(joins)}. Correct any under data.ends.")


def survey_typed(folder: Path, given: Party) -> Survey | None:
    """None unless the nodes have types. The task is that of the nodes' labels, if there are any."""
    files = _files(folder)
    rest = files.pop("", [])
    node_keys = [key for key in files if key.startswith("nodes")]
    if not node_keys or (len(node_keys) > 1 and "nodes" in node_keys):
        return None
    tables = {key: open_table(files[key], str(folder), given) for key in node_keys}
    nodes = dict(tables)
    survey = Survey(files)
    id_column = _id_column(list(nodes.values()), given)
    if not id_column:
        return None
    if len(nodes) > 1:
        if not _are_types(list(nodes.values()), id_column, any(key.startswith("edges.") for key in files)):
            return None
    else:
        column = _type_column(nodes["nodes"], id_column, given) if "nodes" in nodes else None
        if not column:
            return None
        survey.keys["node_type"] = column
    survey.keys["id"] = id_column
    for path in rest:
        with suppress(InputError):
            if named_ends(open_table(path, str(path), given), given):
                files.setdefault(f"edges.{path.name.partition('.')[0]}", []).append(path)
                continue
        survey.notes.append(f"{path} is left out: its name says neither nodes nor edges")
    if "edges" in files and any(key.startswith("edges.") for key in files):
        files["edges.edges"] = files.pop("edges")
    tables |= {key: open_table(paths, str(folder), given) for key, paths in files.items() if key not in nodes}
    for table in (table for key, table in tables.items() if key not in nodes):
        ends = named_ends(table, given)
        if ends:
            survey.keys |= {"source": ends[0][0], "target": ends[1][0]}
        for key, words in (("edge_type", _EDGE_TYPES if "edges" in tables else ()), ("weight", ("weight",))):
            named = called(table.columns, words)
            if named and not (key == "edge_type" and is_free_text(len(distinct_cells(table, named[0])), len(table))):
                survey.keys[key] = named[0]
    _guess_label(survey, nodes, given)
    _guess_ends(survey, folder.resolve().name, tables, given)
    return survey
