"""Guesses a job from a folder of whole graphs: molecules, or tables of graphs, nodes and edges."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from fedweave.data import cells
from fedweave.data.collection import could_be_label
from fedweave.data.conventions import mask_columns
from fedweave.data.molecules import SDF_FILE, open_sdf
from fedweave.data.splits import looks_like_split
from fedweave.data.surveys.base import (
    ID_WORDS,
    SPLIT_WORDS,
    Found,
    Survey,
    called,
    distinct_cells,
    find_tables,
    is_quantity,
    is_unique,
    label_candidates,
    name_words,
    named_ends,
    with_word,
)
from fedweave.data.surveys.rows import place_files
from fedweave.data.tables import INDEX_COLUMN, Table
from fedweave.errors import InputError
from fedweave.settings.tables import Party

_GRAPH_IDS = ("graph_id", "graph", "graphid", "gid", "molecule_id", "mol_id")
_CODES = ("type", "kind", "class", "label", "category", "atom", "element", "bond", "colour", "color")
_ATOM = r"(?:\[\d*[A-Za-z*][^][]*\]|Br|Cl|[BCNOPSFIbcnops*])"
_SMILES = re.compile(rf"{_ATOM}(?:{_ATOM}|[-=#$:/\\().%\d])*")
_STRUCTURE = re.compile(r"[(=]|c1c")
_GIVES_AWAY = 0.95
"""A column with this AUC for the classes, or this rank correlation with a quantity, is the label again."""

Labels = Literal["any", "numbers", "none"]
"""Those that the task wants."""


def named_smiles(columns: Collection[str], given: Party) -> str | None:
    return given.smiles if given.smiles in columns else next(iter(with_word(columns, ("smiles", "smi"))), None)


def _reads_as_smiles(texts: Sequence[object]) -> bool:
    """Codes such as C1024 are spelt with the same letters, but have no branch, double bond or aromatic ring."""
    distinct = {text.strip() for text in texts if isinstance(text, str)} - {""}
    spelt = list(filter(_SMILES.fullmatch, distinct))
    return len(spelt) >= max(5, 0.9 * len(distinct)) and 3 * sum(map(bool, map(_STRUCTURE.search, spelt))) > len(spelt)


def _smiles_column(table: Table, given: Party) -> str | None:
    """By its name, or else by the first cells of the first columns."""
    first = table.arrow.slice(0, 100)
    spelt = (name for name in first.column_names[:20] if _reads_as_smiles(first[name].to_pylist()))
    return named_smiles(table.columns, given) or next(spelt, None)


def _values(table: Table, name: str) -> np.ndarray | None:
    try:
        words = cells.as_plain_words(table, name)
    except InputError:
        return None
    values = cells.word_values(words)
    return None if np.isnan(values).any() or not len(values) else words.translate(values, np.nan)


def _ranks(values: np.ndarray) -> np.ndarray:
    """From 1, and equal values share their mean rank. SciPy's module for this would double the time of `init`."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[places]


def _gives_away(table: Table, name: str, label: str) -> bool:
    values = _values(table, name)
    truth = _values(table, label)
    if truth is None:
        words = cells.as_words(table, label, cells.GAPS)
        truth = words.translate(np.array([0.0, 1.0]), np.nan) if len(words.names) == 2 else None
    if values is None or truth is None:
        return False
    known = ~np.isnan(values + truth)
    if known.sum() < 20:
        return False
    ranks = _ranks(values[known])
    truth = truth[known]
    if not (np.ptp(ranks) and np.ptp(truth)):
        return False
    if len(np.unique(truth)) > 2:
        return abs(np.corrcoef(ranks, _ranks(truth))[0, 1]) >= _GIVES_AWAY
    high = truth == truth.max()
    return abs((ranks[high].mean() - ranks[~high].mean()) / len(ranks)) + 0.5 >= _GIVES_AWAY


def _labels(table: Table, columns: list[str], given: Party, wanted: Labels) -> list[str]:
    """By name; else all columns of two classes; else all of numbers; else the only one whose cells repeat."""
    if "label" in given.model_fields_set:
        return [name for name in given.label if name in columns]
    named = label_candidates(columns, given)
    if named:
        numbered = [
            name for name in named if name_words(name)[:1] == name_words(named[0])[:1] and name.lower() != "label"
        ]
        return numbered if len(numbered) == len(named) and "label" in name_words(named[0]) else named[:1]
    classes = [name for name in columns if could_be_label(table, name, numeric=False)]
    numbers = [name for name in columns if could_be_label(table, name, numeric=True)]
    if wanted == "numbers":
        return [name for name in numbers if name not in classes] or numbers
    # Among several assays, one that this party has not run is still a label.
    classes += [name for name in columns if len(classes) > 1 and distinct_cells(table, name).to_pylist() == [""]]
    repeating = [name for name in columns if 2 * len(distinct_cells(table, name)) <= len(table)]
    return classes or numbers or (repeating if len(repeating) == 1 else [])


def _survey_rows(survey: Survey, table: Table, taken: Sequence[str], given: Party, wanted: Labels) -> list[str]:
    """Guesses the split and the labels. Returns the other columns."""
    survey.columns = list(table.columns)
    columns = [
        name for name in table.columns if name not in (*taken, *given.ignore) and not INDEX_COLUMN.fullmatch(name)
    ]
    columns = [name for name in columns if name not in mask_columns(table.columns)]
    marks = [
        name
        for name in with_word(columns, SPLIT_WORDS)
        if looks_like_split(filter(None, distinct_cells(table, name).to_pylist()))
    ]
    named = called(marks, SPLIT_WORDS)
    if named:
        survey.keys["split"] = named[0]
    columns = [name for name in columns if name != survey.keys.get("split", given.split)]
    for name in (name for name in marks if name in columns):
        survey.notes.append(f"{name!r} is not used as the split; name it as data.split if it is the one to use")
    labels = [] if wanted == "none" else _labels(table, [name for name in columns if name not in marks], given, wanted)
    if labels:
        survey.keys["label"] = sorted(labels) if len(labels) > 1 else labels[0]
        survey.numeric_label = is_quantity(table, labels[0])
    return [name for name in columns if name not in labels]


def _ignoring(survey: Survey, given: Party, names: list[str], why: str) -> None:
    if names:
        survey.keys["ignore"] = [*survey.keys.get("ignore", given.ignore), *names]
        survey.notes.append(f"Left out of the inputs, under data.ignore: {', '.join(names[:20])}. {why}")


def _molecules(survey: Survey, table: Table, given: Party, wanted: Labels) -> Survey:
    smiles = _smiles_column(table, given) or given.smiles
    survey.keys["smiles"] = smiles
    candidates = [name for name in with_word(table.columns, ID_WORDS[:1]) if is_unique(table, name)]
    if given.id[0] in table.columns or candidates:
        survey.keys["id"] = given.id[0] if given.id[0] in table.columns else candidates[0]
    others = _survey_rows(survey, table, [smiles, *given.id, survey.keys.get("id", "id")], given, wanted)
    # Such a column is most often a name or another measurement, which a new molecule will not have.
    _ignoring(survey, given, others, "The structure is the input; take a column off that list to use it too.")
    return survey


def _graph_column(found: list[Found], given: Party) -> str | None:
    """One that repeats in a table of nodes, and in one of edges or of graphs."""
    for name in (given.graph, *called({column for one in found for column in one.table.columns}, _GRAPH_IDS)):
        holders = [one for one in found if name in one.table.columns]
        if len(holders) > 1 and any(not is_unique(one.table, name) for one in holders):
            return name
    return None


def _codes(table: Table, taken: Sequence[str], *, all_small: bool) -> Iterator[str]:
    """Columns of a few whole numbers that name kinds rather than amounts."""
    for name in table.columns if all_small else with_word(table.columns, _CODES):
        values = None if name in taken else _values(table, name)
        if values is not None and not np.nansum(values % 1) and len(np.unique(values)) <= (20 if all_small else 120):
            yield name


def _graph_tables(folder: Path, found: list[Found], column: str, given: Party, wanted: Labels) -> Survey:
    def pick(key: str, candidates: list[Found]) -> Found:
        if not candidates:
            raise InputError(
                f"{folder}: found no table of {key}; whole graphs need one of graphs, one of nodes and one of edges, "
                f"tied by {column!r}"
            )
        chosen = max(candidates, key=lambda one: one.is_called((key, key[:-1])))
        found.remove(chosen)
        return chosen

    graphs = pick(
        "graphs",
        [
            one
            for one in found
            if column in one.table.columns and is_unique(one.table, column) and not one.is_called(("nodes", "edges"))
        ],
    )
    edges = pick("edges", [one for one in found if named_ends(one.table, given) and not one.is_called(("nodes",))])
    nodes = pick("nodes", [one for one in found if column in one.table.columns])
    survey = Survey({"graphs": graphs.paths, "nodes": nodes.paths, "edges": edges.paths})
    survey.notes += [f"{one.paths[0]} is left out: it looks like none of graphs, nodes and edges" for one in found]
    sources, targets = named_ends(edges.table, given) or (given.source, given.target)
    names = [name for name in nodes.table.columns if name != column and not INDEX_COLUMN.fullmatch(name)]
    node_id = given.id[0] if given.id[0] in names else next(iter([*with_word(names, ID_WORDS), *names]), "id")
    survey.keys |= {"graph": column, "id": node_id, "source": sources[0], "target": targets[0]}
    others = _survey_rows(survey, graphs.table, [column], given, wanted)
    label = survey.keys.get("label")
    if isinstance(label, str):
        leaks = [name for name in others if _gives_away(graphs.table, name, label)]
        _ignoring(survey, given, leaks, "Each gives the label away.")
    taken = [column, node_id, sources[0], targets[0]]
    codes = [name for one in (nodes, edges) for name in _codes(one.table, taken, all_small=wanted == "none")]
    if codes:
        survey.keys["categorical"] = list(dict.fromkeys([*given.categorical, *codes]))
    return survey


def survey_graphs(folder: Path, given: Party, wanted: Labels, *, asked: bool) -> Survey | None:
    """It leaves the task to the caller. Unless `asked`, None if the folder has no whole graphs."""
    try:
        found = find_tables(folder, given)
    except InputError:
        found = []  # Whoever claims the folder says what is wrong with it.
    molecules = [one for one in found if _smiles_column(one.table, given)]
    # Beside a table of links, such as interactions of drugs, the molecules are the nodes of one graph.
    linked = (
        molecules
        and not asked
        and any(named_ends(one.table, given) for one in found if not _smiles_column(one.table, given))
    )
    if molecules and not (linked or any(one.is_called(("edges",)) for one in found)):
        chosen = max(molecules, key=lambda one: len(one.table))
        result = Survey(notes=[f"{one.paths[0]} is left out: its columns differ" for one in found if one is not chosen])
        place_files(result, "table", chosen.paths, folder)
        return _molecules(result, chosen.table, given, wanted)
    paths = sorted(path for path in folder.rglob("*") if SDF_FILE.fullmatch(path.name) and path.name[0] != ".")
    if paths:
        return _molecules(Survey({"table": paths}), open_sdf(paths, given), given, wanted)
    column = _graph_column(found, given)
    if column:
        return _graph_tables(folder, found, column, given, wanted)
    if asked:
        find_tables(folder, given)
        raise InputError(
            f"{folder}: found neither a column of SMILES, nor an SDF file, nor tables tied by {given.graph!r}; "
            "name the column with --set data.smiles=COLUMN or --set data.graph=COLUMN"
        )
    return None
