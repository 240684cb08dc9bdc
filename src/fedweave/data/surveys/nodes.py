"""Guesses the tables and columns of one plain graph."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.surveys.base import (
    LABEL_WORDS,
    NODE_FILES,
    SOURCE_WORDS,
    TARGET_WORDS,
    Found,
    Survey,
    Surveyor,
    called,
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
    node_id_column,
    with_word,
)
from fedweave.data.tables import INDEX_COLUMN, Table
from fedweave.errors import InputError
from fedweave.settings.tables import DataKeys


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
        if id_column:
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
        nodes, self.keys["id"] = _pick_nodes(found, folder, given)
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
            found.is_called(("labels", "positives", *LABEL_WORDS))
            or label_candidates(list(found.table.columns), self.given)
            or (len(found.table.columns) == 1 and not label_candidates(self.survey.columns, self.given))
        )

    def guess_edge_columns(self, edges: Table, source: str, target: str) -> None:
        self.keys |= {"source": source, "target": target}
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
        unused = [name for name in others if name not in used and not INDEX_COLUMN.fullmatch(name)]
        if unused:
            self.notes.append(
                f"Further edge columns: {', '.join(unused[:10])}. One may be named as data.weight; "
                "data.derive = true derives node features from those with numbers."
            )

    def guess_split(self) -> None:
        for table in (self.tables[key] for key in ("labels", "nodes") if key in self.tables):
            self.survey.guess_split(table, table.columns)

    def guess_label(self) -> None:
        apart = "labels" in self.tables
        table = self.tables["labels" if apart else "nodes"]
        columns = [name for name in table.columns if name not in (self.keys["id"], self.keys.get("split", "split"), "")]
        candidates = label_candidates(columns, self.given)
        if candidates:
            self.keys["label"] = candidates[0]
            self.survey.doubt_label(candidates[0], candidates[1:6])
        elif apart and columns and "label" not in self.given.model_fields_set:
            candidates = columns
            self.keys["label"] = columns if len(columns) > 1 else columns[0]
        if candidates:
            self.survey.numeric_label = is_quantity(table, candidates[0])
        if apart and (not columns or (candidates and len(distinct_cells(table, candidates[0])) == 1)):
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
