"""Guesses a job from a folder that holds one table, or pictures."""

import os
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.picture_files import folder_table, idx_shape, picture_ids, picture_paths, split_in_name
from fedweave.data.pictures import picture_columns
from fedweave.data.splits import SPLIT_NAMES, TRAIN, looks_like_split
from fedweave.data.survey import (
    ID_WORDS,
    SPLIT_WORDS,
    Survey,
    called,
    distinct_cells,
    is_input,
    is_quantity,
    is_unique,
    label_candidates,
    look_alike,
    name_words,
    named_ends,
    with_word,
)
from fedweave.data.tables import INDEX_COLUMN, Table, open_table
from fedweave.errors import InputError
from fedweave.settings.rows import OnRows
from fedweave.settings.tables import Party

_LABEL_WORDS = ("class", "target", "outcome", "default", "polarity", "sentiment", "species", "diagnosis", "digit")
"""As part of a name, these mark a label only in a table's first or last columns, and with few values."""
_TEXTS = ("text", "tweet", "review", "message", "comment", "sentence", "body", "content")
_COUNTERS = ("index", "idx", "row", "rownum", "unnamed")
_GRAPH_FILES = ("nodes", "node", "vertices", "edges")
_MANY_PICTURES = 20


def place_files(survey: Survey, key: str, paths: Sequence[Path], folder: Path) -> None:
    """By split if the names tell the training files from others."""
    splits = [split_in_name(path.relative_to(folder)) for path in paths]
    if len(set(splits)) > 1 and not (TRAIN in splits and 0 in splits):
        for split, path in sorted(zip((split or TRAIN for split in splits), paths, strict=True)):
            survey.files.setdefault(f"{key}.{SPLIT_NAMES[split]}", []).append(path)
        return
    survey.files[key] = list(paths)
    if len(paths) > 1:
        names = ", ".join(path.name for path in paths[:5]) + ", ..." * (len(paths) > 5)
        survey.notes.append(f"{folder}: {names} are read as one {key}; remove any copy from the job")


def _words_per_cell(table: Table, name: str) -> float:
    """Of letters, and enough of them that a date has none."""
    texts = distinct_cells(table, name)[:500]
    return pc.mean(pc.count_substring_regex(texts, r"\pL{4,}|\p{Han}")).as_py() or 0.0


def _text_column(table: Table, names: Sequence[str]) -> str | None:
    varied = [name for name in names if 2 * len(distinct_cells(table, name)) > len(table)]
    lengths = {name: _words_per_cell(table, name) for name in varied}
    named = [name for name in with_word(varied, _TEXTS) if lengths[name] >= 1.5]
    return next(
        iter(named or [name for name in sorted(varied, key=lambda name: -lengths[name]) if lengths[name] >= 4]), None
    )


def _is_wordy(table: Table, name: str) -> bool:
    column = table.columns[name]
    return cells.is_text(column) and bool(np.isnan(cells.word_values(cells.as_plain_words(table, name))).any())


def _id_column(table: Table, names: Sequence[str]) -> str | None:
    def counts_or_names(name: str) -> bool:
        values = cells.plain_numbers(table.columns[name])
        return _words_per_cell(table, name) < 1.5 if values is None else bool(np.all(np.diff(values) == 1))

    first = [name for name in names[:1] if is_unique(table, name) and counts_or_names(name)]
    named = called(names, ID_WORDS + _COUNTERS) + with_word(names, ("id", "uuid", "iban"))
    return next((name for name in named + first if is_unique(table, name)), None)


def _label_column(table: Table, names: Sequence[str], given: Party, notes: list[str]) -> str | None:
    candidates = label_candidates(names, given)
    if not candidates and "label" not in given.model_fields_set:
        outer = with_word(dict.fromkeys([*names[-1:], *names[:1]]), _LABEL_WORDS)
        candidates = [name for name in outer if len(distinct_cells(table, name)) <= 20]
        notes += [f"{name!r} is taken for the label; if it is not, set data.label" for name in candidates[:1]]
    others = [name for name in candidates[1:6] if not _restates(table, name, candidates[0])]
    if others:
        notes.append(
            f"{candidates[0]!r} is taken for the label, but it could be {', '.join(map(repr, others))}; "
            "list under data.ignore any column that gives the label away"
        )
    return next(iter(candidates), None)


def _restates(table: Table, name: str, label: str) -> bool:
    """Whether a column is the label by another name, as `label_name` is."""
    if not set(name_words(label)) & set(name_words(name)) or len(distinct_cells(table, name)) != len(
        distinct_cells(table, label)
    ):
        return False
    pairs = np.stack([cells.as_words(table, column).codes for column in (name, label)])
    return np.unique(pairs, axis=1).shape[1] == len(distinct_cells(table, label))


def guess_columns(survey: Survey, table: Table, given: Party, *, inputs: bool) -> None:
    """`inputs` says whether the columns that play no other part are features."""
    keys = survey.keys
    pictures = picture_columns(table)
    names = [name for name in table.columns if not INDEX_COLUMN.fullmatch(name) and name not in pictures]
    names = [name for name in names if name not in given.ignore]
    survey.columns = list(table.columns)
    for name in with_word(names, SPLIT_WORDS)[::-1]:
        if looks_like_split(cells.as_words(table, name, cells.GAPS).names.to_pylist()):
            keys["split"] = name
    candidates = [name for name in names if name not in (*given.label, given.text)]
    id_column = given.id[0] if "id" in given.model_fields_set else _id_column(table, candidates)
    if id_column:
        keys["id"] = id_column
    names = [name for name in names if name not in (keys.get("id"), keys.get("split"), given.split)]
    label = _label_column(table, names, given, survey.notes)
    if label:
        keys["label"] = label
        survey.task = "regression" if is_quantity(table, label) else "classification"
    names = [name for name in names if name not in (label, *given.label)]
    ignored = called(names, _COUNTERS) + [name for name in names if label and _restates(table, name, label)]
    wordy = [name for name in names if inputs and _is_wordy(table, name)]
    text = given.text or _text_column(table, wordy)
    if text:
        keys["text"] = text
        ignored += [name for name in wordy if name != text and name not in given.categorical]
    if ignored:
        keys["ignore"] = [name for name in table.columns if name in ignored]
        survey.notes.append(f"Columns not used: {', '.join(keys['ignore'][:10])}. They are listed under data.ignore.")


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


def holds_edges(table: Table, given: Party) -> bool:
    ends = named_ends(table, given)
    return ends is not None and look_alike(table, ends[0][0], ends[1][0])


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
        if not survey.task and survey.keys.get("id") in names and (labels := label_candidates(names, given)):
            survey.files["labels"] = [path]
            survey.keys["label"] = labels[0]
            survey.task = "regression" if is_quantity(tables[path], labels[0]) else "classification"
        else:
            survey.notes.append(f"{path} is left out: its columns are not those of {main.name}")
    if key == "table" and not asked:
        survey.notes.append(
            f"{folder}: no edge table was found, so each row of {main.name} stands by itself; "
            "if its rows are edges, add a node table"
        )
    return survey


def survey(folder: Path, parties: Sequence[str], given: Party, task: str | None) -> Survey | None:
    if task not in (None, *OnRows.tasks) or not folder.is_dir():
        return None
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    found = _from_idx(folder, files)
    if found:
        return found
    files = [path for path in files if is_input(path.relative_to(folder))]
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
        raise InputError(f"{folder}: no table and no picture in here; put the party's CSV, Parquet or pictures in it")
    return found or (_from_tables(folder, tables, given, asked=bool(task)) if tables else None)
