"""Guesses, from one party's folder, which file is which table and which column plays which part."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.tables import Table, open_table
from fedweave.errors import InputError
from fedweave.job import DataKeys

_TABLE_FILE = re.compile(r"[^.].*\.(parquet|pq|(csv|tsv|txt)(\.gz)?)", re.IGNORECASE)
_SOURCES = ("src", "source", "from", "sender", "payer", "origin", "orig", "debtor")
_TARGETS = ("dst", "target", "to", "receiver", "payee", "destination", "dest", "recipient", "beneficiary", "creditor")
_LABELS = ("label", "target", "class", "y", "outcome", "fraud", "flagged", "mule", "suspicious", "default", "churn")
_SPLITS = ("split", "set", "fold", "partition", "subset")


@dataclass
class Survey:
    files: dict[str, list[Path]] = field(default_factory=dict)
    """By their key in a job: "nodes", "edges", "labels" and "features"."""
    keys: dict[str, Any] = field(default_factory=dict)
    """The `[data]` keys that could be guessed."""
    columns: list[str] = field(default_factory=list)
    """Of the node table."""
    numeric_label: bool | None = None
    """Whether the label looks like a quantity rather than a class. None without a label."""
    notes: list[str] = field(default_factory=list)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _named(columns: Iterable[str], words: Sequence[str], *, whole: bool = False) -> str | None:
    """The column that is one of these words or, failing that, has one in its name."""
    columns = list(columns)
    exact = (column for word in words for column in columns if column.lower() == word)
    partly = (column for word in words for column in columns if word in _words(column) and not whole)
    return next(exact, None) or next(partly, None)


def _tables(folder: Path, given: DataKeys) -> list[tuple[list[Path], Table]]:
    """Files with the same columns are parts of one table."""
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder; name one folder for each party")
    groups: dict[frozenset[str], list[tuple[Path, Table]]] = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and _TABLE_FILE.fullmatch(path.name)):
        if path.suffix.lower() == ".txt" and _named([path.stem], ("readme", "license", "notes", "codebook")):
            continue
        table = open_table(path, str(path), given)
        groups.setdefault(frozenset(table.columns), []).append((path, table))
    if not groups:
        raise InputError(f"{folder}: no CSV, TSV or Parquet file in here; put the party's node table in it")
    return [([path for path, _ in group], group[0][1]) for group in groups.values()]


def _ends_by_name(table: Table, given: DataKeys) -> tuple[str, str] | None:
    if {*given.source, *given.target} <= table.columns.keys():
        return given.source[0], given.target[0]
    source, target = _named(table.columns, _SOURCES), _named(table.columns, _TARGETS)
    return (source, target) if source and target and source != target else None


def _ends_by_content(table: Table, ids: pa.Array) -> tuple[str, str] | None:
    names = list(table.columns)[:20]
    shares = [np.mean(cells.positions(cells.as_text(table, name), ids) >= 0) if len(table) else 0 for name in names]
    ends = [name for name, share in zip(names, shares, strict=True) if share > 0.25]
    return (ends[0], ends[1]) if len(ends) >= 2 else None


def _id_column(table: Table, given: DataKeys) -> str | None:
    if given.id[0] in table.columns or "id" in given.model_fields_set:
        return given.id[0] if given.id[0] in table.columns else None
    names = [name for name in table.columns if name][:20]
    unique = [name for name in names if pc.count_distinct(cells.as_text(table, name)).as_py() == len(table)]
    return _named(unique, ("id", "node", "account", "key", "number")) or (names[0] if names[0] in unique else None)


def _is_quantity(table: Table, column: str) -> bool:
    words = cells.as_words(table, column, cells.GAPS)
    values = cells.word_values(words)
    if np.isnan(values).any():
        return False
    return bool(np.any(values % 1)) or len(values) > max(20, min(200, int(np.sum(words.codes >= 0)) // 10))


def _guess_label(survey: Survey, tables: Mapping[str, Table], given: DataKeys) -> None:
    table = tables.get("labels", tables["nodes"])
    others = [name for name in table.columns if name not in (survey.keys["id"], survey.keys.get("split"))]
    label = given.label[0] if given.label[0] in others else None
    if "label" not in given.model_fields_set:
        label = _named(others, _LABELS) or next((name for name in others if _words(name)[:1] == ["is"]), None)
        if "labels" in tables and len(others) > 1 and not label:
            survey.keys["label"] = others
        label = label or (others[0] if "labels" in tables and others else None)
    if label:
        survey.keys.setdefault("label", label)
        survey.numeric_label = _is_quantity(table, label)
    if "labels" in tables and (not others or len(cells.as_words(table, label or others[0]).names) == 1):
        survey.numeric_label = False
        survey.notes.append(
            f'{table.name} lists one class only: set data.unlisted to what the other rows are, such as "0"'
        )


def survey_folder(folder: Path, parties: Sequence[str], given: DataKeys) -> Survey:
    """`given` holds the keys that the user has set, which are never second-guessed."""
    survey, tables, rest = Survey(), {}, []

    def take(key: str, paths: list[Path], table: Table) -> None:
        if key in tables:
            survey.notes.append(f"{paths[0]} is left out: {survey.files[key][0].name} is taken for the {key}")
        else:
            survey.files[key], tables[key] = paths, table

    found = _tables(folder, given)
    for paths, table in found:
        is_named = _named([paths[0].name], ("nodes", "node", "accounts", "vertices"), whole=False)
        if "feature" in table.columns and len(table.columns) <= 3:
            take("features", paths, table)
        elif _ends_by_name(table, given) and "id" not in (table.columns if is_named else ()) and len(found) > 1:
            take("edges", paths, table)
        elif _named([paths[0].name], ("labels", "label")) and not is_named and len(found) > 1:
            take("labels", paths, table)
        else:
            rest.append((not is_named, -len(table.columns), paths, table))
    rest.sort(key=lambda candidate: candidate[:2])
    keyed = next((item for item in rest if _id_column(item[3], given)), None)
    if keyed is None:
        raise InputError(f"{folder}: no table has a column of distinct ids; name it with --set data.id=COLUMN")
    take("nodes", *keyed[2:])
    nodes, id_column = keyed[3], _id_column(keyed[3], given) or "id"
    ids = cells.as_text(nodes, id_column)
    for *_, paths, table in (item for item in rest if item is not keyed):
        if _ends_by_content(table, ids):
            take("edges", paths, table)
        elif id_column in table.columns and len(table.columns) <= 3:
            take("labels", paths, table)
        else:
            survey.notes.append(f"{paths[0]} is left out: it looks like none of nodes, edges, labels and features")

    survey.keys["id"], survey.columns = id_column, list(nodes.columns)
    for table in (tables[key] for key in ("labels", "nodes") if key in tables):
        column = _named(table.columns, _SPLITS, whole=True)
        if column and any(word.lower().startswith("train") for word in cells.as_words(table, column).names.to_pylist()):
            survey.keys["split"] = column
    _guess_label(survey, tables, given)
    if edges := tables.get("edges"):
        survey.keys["source"], survey.keys["target"] = (
            _ends_by_name(edges, given) or _ends_by_content(edges, ids) or ("", "")
        )
        if weight := _named(edges.columns, ("weight",), whole=True):
            survey.keys["weight"] = weight
        if (owner := _named(edges.columns, ("owner",))) and set(cells.as_words(edges, owner).names.to_pylist()) & set(
            parties
        ):
            survey.keys["owner"] = owner
    return survey
