"""Guesses the parts that the columns of one table of rows play."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.pictures import picture_columns, split_in_name
from fedweave.data.splits import SPLIT_NAMES, TRAIN
from fedweave.data.surveys.base import (
    ID_WORDS,
    Survey,
    called,
    distinct_cells,
    first_names,
    is_quantity,
    is_unique,
    label_candidates,
    look_alike,
    name_words,
    named_ends,
    names_rows,
    with_word,
)
from fedweave.data.tables import INDEX_COLUMN, Table
from fedweave.settings.tables import Party

_LABEL_WORDS = ("class", "target", "outcome", "default", "polarity", "sentiment", "species", "diagnosis", "digit")
"""As part of a name, these mark a label only in a table's first or last columns, and with few values."""
_TEXTS = ("text", "tweet", "review", "message", "comment", "sentence", "body", "content")
_COUNTERS = ("index", "idx", "row", "rownum", "unnamed")
_NUMBERED = re.compile(r"(.* )?(no|nr|num|number|ref|reference|key|\w*nummer)|customer|client|member|patient")
"""The words of a name such as `Customer No`."""


def place_files(survey: Survey, key: str, paths: Sequence[Path], folder: Path) -> None:
    """By split if the names tell the training files from others."""
    splits = [split_in_name(path.relative_to(folder)) for path in paths]
    if len(set(splits)) > 1 and not (TRAIN in splits and 0 in splits):
        for split, path in sorted(zip((split or TRAIN for split in splits), paths, strict=True)):
            survey.files.setdefault(f"{key}.{SPLIT_NAMES[split]}", []).append(path)
        return
    survey.files[key] = list(paths)
    if len(paths) > 1:
        survey.notes.append(f"{folder}: {first_names(paths)} are read as one {key}; remove any copy from the job")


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


def _id_column(table: Table, names: Sequence[str], given: Party) -> str | None:
    def counts_or_names(name: str) -> bool:
        values = cells.plain_numbers(table.columns[name])
        return _words_per_cell(table, name) < 1.5 if values is None else bool(np.all(np.diff(values) == 1))

    def is_numbering(name: str) -> bool:
        if not _NUMBERED.fullmatch(" ".join(name_words(name))):
            return False
        values = cells.plain_numbers(table.columns[name])
        return counts_or_names(name) if values is None else bool(np.all(values % 1 == 0))

    first = [name for name in names[:1] if is_unique(table, name) and counts_or_names(name)]
    named = called(names, ID_WORDS + _COUNTERS) + with_word(names, ("id", "uuid", "iban"))
    unique = (name for name in chain(named, first, filter(is_numbering, names)) if is_unique(table, name))
    with_moments = (name for name in named if names_rows(table, name, given))
    return next(chain(unique, with_moments), None)


def _label_column(survey: Survey, table: Table, names: Sequence[str], given: Party) -> str | None:
    candidates = label_candidates(names, given)
    if not candidates and "label" not in given.model_fields_set:
        outer = with_word(dict.fromkeys([*names[-1:], *names[:1]]), _LABEL_WORDS)
        candidates = [name for name in outer if len(distinct_cells(table, name)) <= 20]
        survey.notes += [f"{name!r} is taken for the label; if it is not, set data.label" for name in candidates[:1]]
    if not candidates:
        return None
    label = candidates[0]
    survey.doubt_label(label, [name for name in candidates[1:6] if not _restates(table, name, label)])
    return label


def take_label(survey: Survey, table: Table, name: str) -> None:
    survey.keys["label"] = name
    survey.numeric_label = is_quantity(table, name)
    survey.task = "regression" if survey.numeric_label else "classification"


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
    survey.guess_split(table, names)
    candidates = [name for name in names if name not in (*given.label, given.text)]
    id_column = given.id[0] if "id" in given.model_fields_set else _id_column(table, candidates, given)
    if id_column:
        keys["id"] = id_column
    names = [name for name in names if name not in (keys.get("id"), keys.get("split"), given.split)]
    label = _label_column(survey, table, names, given)
    if label:
        take_label(survey, table, label)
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


def holds_edges(table: Table, given: Party) -> bool:
    ends = named_ends(table, given)
    return ends is not None and look_alike(table, ends[0][0], ends[1][0])
