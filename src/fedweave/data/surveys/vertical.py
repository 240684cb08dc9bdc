"""Guesses a job from folders whose tables have other columns for the same ids."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from fedweave.data import cells
from fedweave.data.entities import NORMALISATIONS, common, comparable
from fedweave.data.surveys.base import (
    NODE_FILES,
    Overlap,
    Survey,
    called,
    is_long_form,
    label_candidates,
    named_ends,
    tables_in,
)
from fedweave.data.surveys.graphs import named_smiles
from fedweave.data.surveys.rows import guess_columns, holds_edges, take_label
from fedweave.data.tables import INDEX_COLUMN, Table, open_table
from fedweave.errors import InputError
from fedweave.settings.tables import Party

_MOST_TABLES = 4
_MOST_VIEWS = 20


def _kind(table: Table, path: Path, given: Party) -> str:
    if is_long_form(table):
        return "features"
    if holds_edges(table, given) or (named_ends(table, given) and "edges" in path.name.lower()):
        return "edges"
    return "labels" if path.name.lower().startswith("label") and len(table.columns) <= 3 else "table"


def _survey(folder: Path, paths: list[Path], given: Party) -> tuple[Survey, pa.Array]:
    """Also gives the party's ids."""
    if not 0 < len(paths) <= _MOST_TABLES:
        raise InputError(f"{folder}: put one table of rows in here, or one of edges, or both, and any of labels")
    survey = Survey()
    tables = {}
    for path in paths:
        table = open_table(path, str(path), given)
        kind = _kind(table, path, given)
        if kind in tables:
            raise InputError(
                f"{folder}: {survey.files[kind][0].name} and {path.name} both look like the {kind}; move one"
            )
        survey.files[kind] = [path]
        tables[kind] = table
    ids = None
    ends = named_ends(tables["edges"], given) if "edges" in tables else None
    if ends:
        survey.keys |= {"source": ends[0][0], "target": ends[1][0]}
        weights = called(tables["edges"].columns, ("weight",))
        if weights:
            survey.keys["weight"] = weights[0]
        ids = cells.as_text(tables["edges"], ends[0][0])
    rows = tables.get("table") or tables.get("labels")
    if rows:
        guess_columns(survey, rows, given, inputs=False)
        if "id" not in survey.keys:
            raise InputError(f"{rows.name}: no column looks like an id, by which to match rows; name it as data.id")
        ids = cells.as_text(rows, survey.keys["id"]).unique()
    labels = tables.get("labels")
    if labels and labels is not rows:
        named = [name for name in labels.columns if name not in (survey.keys["id"], given.split)]
        for name in (label_candidates(named, given) or named)[:1]:
            take_label(survey, labels, name)
    if ids is None:
        raise InputError(f"{folder}: no table in here names the party's ids")
    return survey, ids


def _features(survey: Survey) -> set[str]:
    taken = {
        "label",
        "split",
        *(survey.keys.get(key) for key in ("id", "label", "split")),
        *survey.keys.get("ignore", ()),
    }
    return {name for name in survey.columns if name not in taken and not INDEX_COLUMN.fullmatch(name)}


def survey_all(folders: Mapping[str, Path], given: Mapping[str, Party], *, asked: bool) -> Overlap | None:
    """Unless `asked`, None if the parties have no id in common, or the same columns and labels."""
    try:
        found = {name: _survey(folder, tables_in(folder), given[name]) for name, folder in folders.items()}
    except InputError:
        if asked:
            raise
        return None
    surveys = {name: survey for name, (survey, _) in found.items()}
    if not asked and all(named_smiles(survey.columns, given[name]) for name, survey in surveys.items()):
        return None  # Other assays of the same molecules.
    holders = Counter(name for survey in surveys.values() for name in _features(survey))
    shared = len(common([comparable(ids, 1, NORMALISATIONS) for _, ids in found.values()]))
    on_graphs = any("edges" in survey.files for survey in surveys.values())
    if not asked and (len(found) < 2 or not holders or not shared):
        return None
    if not asked and 4 * sum(count > 1 for count in holders.values()) > len(holders):
        # Each party may have numbered its own columns, as in FATE's examples. The nodes of any graph may count from 0.
        has_one_holder = sum("label" in survey.keys for survey in surveys.values()) == 1
        if on_graphs or not has_one_holder or 2 * shared < min(len(ids) for _, ids in found.values()):
            return None
        next(iter(surveys.values())).notes.append(
            f"The parties share {shared:,} ids and only one has the label, so columns of one name are taken to differ; "
            'if each party has other rows, add --set setting="horizontal".'
        )
    for survey in surveys.values():
        if on_graphs and "table" in survey.files:
            survey.files["nodes"] = survey.files.pop("table")
        survey.task = f"node-{survey.task}" if on_graphs and survey.task else survey.task
    return Overlap(surveys, [len(ids) for _, ids in found.values()], shared)


def survey_views(folder: Path, given: Party) -> dict[str, Survey] | None:
    """A party for each file, if one folder has several tables with other columns for the same ids, and no graph."""
    paths = {path.name.partition(".")[0]: path for path in tables_in(folder)}
    if not 2 <= len(paths) <= _MOST_VIEWS or called(paths, (*NODE_FILES, "edges", "features")):
        return None
    try:
        found = {name: _survey(folder, [path], given) for name, path in paths.items()}
    except InputError:
        return None
    surveys = {name: survey for name, (survey, _) in found.items()}
    views = [survey for survey in surveys.values() if _features(survey) and "table" in survey.files]
    holders = Counter(name for survey in views for name in _features(survey))
    if (
        len(views) < 2
        or max(holders.values()) > 1
        or any(
            survey.files.keys() - {"table", "labels"} or named_smiles(survey.columns, given)
            for survey in surveys.values()
        )
        or 2 * len(common([ids for _, ids in found.values()])) < max(len(ids) for _, ids in found.values())
    ):
        return None
    views[0].notes.append(
        f"The files in {folder} hold different columns of the same ids, so the job is vertical, with a party for each "
        "file. If one party holds them all, join them into one table."
    )
    return surveys
