"""Guesses a job from a folder that holds one table, or pictures."""

import os
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path

from fedweave.core.bounded_labels import mind_bounds
from fedweave.data.pictures import folder_table, idx_shape, picture_columns, picture_ids, picture_paths, split_in_name
from fedweave.data.splits import TRAIN
from fedweave.data.surveys.base import Survey, Surveyor, called, distinct_cells, label_candidates, tables_in, with_word
from fedweave.data.surveys.rows import guess_columns, holds_edges, place_files, take_label
from fedweave.data.tables import INDEX_COLUMN, Table, open_table
from fedweave.errors import InputError
from fedweave.settings.rows import OnRows
from fedweave.settings.tables import Party

_GRAPH_FILES = ("nodes", "node", "vertices", "edges")
_MANY_PICTURES = 20


def _from_idx(folder: Path, files: Sequence[Path]) -> Survey | None:
    shapes = {path: shape for path in files if "idx" in path.name.lower() and (shape := idx_shape(path))}
    # An unpacked copy often lies beside its archive.
    paths = [path for path in shapes if not (path.suffix == ".gz" and path.with_suffix("") in shapes)]
    images = [path for path in paths if len(shapes[path]) > 2]
    survey = Survey()
    if not images:
        return None

    def labels_of(pictures: Path) -> Path | None:
        fitting = [path for path in paths if shapes[path] == shapes[pictures][:1]]
        return max(
            fitting, key=lambda path: SequenceMatcher(None, str(path), str(pictures), False).ratio(), default=None
        )

    place_files(survey, "images", images, folder)
    for key, placed in list(survey.files.items()):
        labels = [path for path in map(labels_of, placed) if path]
        if len(labels) == len(placed):
            survey.files[key.replace("images", "labels")] = labels
            survey.task = "classification"
            survey.keys["label"] = "label"
    return survey


def _from_folders(folder: Path, tables: dict[Path, Table], given: Party) -> Survey | None:
    pictures = list(picture_paths(folder))
    if not pictures:
        return None
    root = Path(os.path.commonpath([path.parent for path in pictures]))
    survey = Survey()
    names = folder_table(root, id_column="id", label="label", split="split")["id"].to_pylist()
    for path, table in tables.items():
        for name in list(table.columns)[:20]:
            if 2 * len(set(names) & set(picture_ids(distinct_cells(table, name).to_pylist(), names))) > len(table):
                survey.files = {"images": [root], "labels": [path]}
                guess_columns(survey, table, given.model_copy(update={"id": [name]}), inputs=False)
                return survey
    parents = {path.parent for path in pictures}
    if tables and (len(pictures) < _MANY_PICTURES or len(parents) < 2):
        return None
    if parents == {root} and root != folder and not called([root.name], ("images", "pictures", "photos", "test")):
        root = root.parent  # A party may have one class only.
    survey.files["images"] = [root]
    if parents != {root}:
        survey.task = "classification"
        survey.keys["label"] = "label"
    survey.notes += [f"{path} is left out: the pictures' folders give their classes" for path in tables]
    return survey


def _from_tables(folder: Path, tables: dict[Path, Table], given: Party, *, asked: bool) -> Survey | None:
    def columns(path: Path) -> set[str]:
        return {name for name in tables[path].columns if not INDEX_COLUMN.fullmatch(name)}

    def is_part(path: Path) -> bool:
        """Test rows may come without their label."""
        lacking = columns(main) - columns(path)
        return columns(path) <= columns(main) and len(lacking) <= bool(split_in_name(path.relative_to(folder)))

    main = max(tables, key=lambda path: (len(columns(path)), split_in_name(path.relative_to(folder)) in (0, TRAIN)))
    parts = list(filter(is_part, tables))
    key = "images" if picture_columns(tables[main]) else "table"
    if not asked and key == "table" and (len(parts) < len(tables) or holds_edges(tables[main], given)):
        return None
    survey = Survey()
    place_files(survey, key, parts, folder)
    guess_columns(survey, tables[main], given, inputs=key == "table")
    mind_bounds(survey, given, OnRows.regression[0], tables[main])
    name = survey.keys.get("id")
    if name and len(parts) > 1 and "id" not in given.model_fields_set:
        ids = [
            one
            for path in parts
            if name in tables[path].columns
            for one in distinct_cells(tables[path], name).to_pylist()
        ]
        if len(set(ids)) < sum(len(tables[path]) for path in parts) and name.casefold() != "id":
            survey.keys["ignore"] = [survey.keys.pop("id"), *survey.keys.get("ignore", [])]
    for path in (path for path in tables if path not in parts):
        names = list(tables[path].columns)
        labels = label_candidates(names, given)
        if labels and not survey.task and survey.keys.get("id") in names:
            survey.files["labels"] = [path]
            take_label(survey, tables[path], labels[0])
        else:
            survey.notes.append(f"{path} is left out: its columns are not those of {main.name}")
    if key == "table" and not asked:
        survey.notes.append("Each row stands by itself: no edge table was found. If rows are edges, add a node table.")
    return survey


class TableOrPictures(Surveyor):
    tasks = OnRows.tasks
    labelled = tasks
    rank = 70

    def survey(self, folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        found = _from_idx(folder, files)
        if found:
            return found
        files = [path for path in tables_in(folder) if ".json" not in path.suffixes]
        if not task and with_word([path.name for path in files], _GRAPH_FILES):
            return None
        try:
            tables = {path: open_table(path, str(path), given) for path in files}
        except InputError:
            if task:
                raise
            return None
        found = _from_folders(folder, tables, given)
        if not (found or tables) and task:
            raise InputError(
                f"{folder}: no table and no picture in here; put the party's CSV, Parquet or pictures in it"
            )
        return found or (_from_tables(folder, tables, given, asked=bool(task)) if tables else None)


SURVEYORS = (TableOrPictures(),)
