"""Guesses a job from a folder that holds a graph with several types of node."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedweave.data import cells
from fedweave.data.edge_list import relation_parts
from fedweave.data.network import read_network
from fedweave.data.surveys.base import (
    ID_WORDS,
    Survey,
    called,
    is_quantity,
    is_unique,
    label_candidates,
    named_ends,
    tables_in,
    with_word,
)
from fedweave.data.tables import Table, open_table
from fedweave.errors import InputError, Problems
from fedweave.settings.tables import Party

_NODE_TYPES = ("node_type", "ntype", "type", "kind")
_EDGE_TYPES = ("edge_type", "etype", "relation", "rel", "type", "kind")
_PART = re.compile(r"(part|chunk|shard|train|val|valid|test|old|new|copy|final|q|v)?[\d\W_]*", re.IGNORECASE)
"""What tells the parts of one table apart, and is no type."""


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
    if not is_unique(table, id_column):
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
            if named:
                survey.keys[key] = named[0]
    _guess_label(survey, nodes, given)
    _guess_ends(survey, folder.resolve().name, tables, given)
    return survey
