"""Labels, from the node table or from a table of their own, and which of two classes is the positive."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.names import value_key
from fedweave.settings.base import Settings
from fedweave.settings.dp import WHOLE_UNITS
from fedweave.settings.tables import DataKeys

Label = Words | np.ndarray
"""One label column: classes, or numbers with NaN for a gap."""
_NO_CLASS = (
    "unknown",
    "unk",
    "unlabelled",
    "unlabeled",
    "not labelled",
    "not labeled",
    "no label",
    "missing",
    "tbd",
    "-",
)


def class_key(name: str) -> str:
    """Equal for spellings of one class: those of `value_key`, and "1", "True" and "yes"."""
    key = value_key(name)
    return f"{cells.BOOLEANS[key]:g}" if key in cells.BOOLEANS else "1" if key == "+1" else key


def class_value(name: str) -> float | None:
    """The number behind a class whose name is a numeral or a boolean."""
    return float(name) if re.match(cells.NUMBER, name) else cells.BOOLEANS.get(name.lower())


def merge_classes(names: Iterable[str]) -> list[str]:
    """Each class once, in its shortest spelling; in numeric order where all are numbers."""
    spellings = sorted(set(names), key=lambda name: (len(name), name.isupper(), name), reverse=True)
    classes = sorted({class_key(name): name for name in spellings}.values())
    if any(class_value(name) is None for name in classes):
        return classes
    return sorted(classes, key=lambda name: class_value(name) or 0.0)


def label_gaps(keys: DataKeys) -> Sequence[str]:
    return [*cells.gap_words(keys), *keys.unlabelled] if keys.unlabelled else cells.gap_words(keys)


def likely_unlabelled(words: Words) -> list[str]:
    """The classes that more likely stand for no label: "unknown" and the like, or -1 beside 0, 1 and so on."""
    names = words.names.to_pylist()
    keys = set(map(class_key, names))
    counts_from_zero = {"0", "1"} <= keys and all(key.isdigit() for key in keys - {"-1"})
    return [name for name in names if class_key(name) in _NO_CLASS or (class_key(name) == "-1" and counts_from_zero)]


def _without(words: Words, gaps: Iterable[str]) -> Words:
    """In any spelling."""
    keys = set(map(value_key, gaps))
    kept = np.array([value_key(name) not in keys for name in words.names.to_pylist()] if keys else [], bool)
    if kept.all():
        return words
    return Words(words.translate(np.where(kept, kept.cumsum() - 1, -1), -1), words.names.filter(kept))


def _read_classes(table: Table, name: str, keys: DataKeys, problems: Problems) -> Words:
    given = [*(keys.missing or ()), *keys.unlabelled]
    words = _without(cells.as_words(table, name, cells.gap_words(keys)), given)
    likely = likely_unlabelled(words)
    if len(keys.label) == 1 and np.isnan(cells.word_values(_without(words, likely))).any():
        # Among classes that are words, "NA" or "None" may well be one of them.
        words = _without(cells.as_words(table, name), given)
        for word in sorted(set(words.names.to_pylist()) & set(cells.GAPS)):
            problems.warn(
                f"{table.name}: the label {word!r} is read as a class; if it is a gap, list it under data.missing"
            )
    for word in likely[:1]:
        problems.warn(
            f"{table.name}: the label {word!r} is read as a class; if such rows have no label, "
            f'set data.unlabelled = ["{word}"], or list it under data.missing'
        )
    return cells.spelt_alike(table, name, words, problems)


def read_label(table: Table, name: str, keys: DataKeys, problems: Problems, *, numeric: bool) -> Label:
    if not numeric:
        return _read_classes(table, name, keys, problems)
    remedy = ", or use a classification task"
    return cells.as_numbers(table, name, label_gaps(keys), remedy).astype(np.float64)


def no_label(count: int, *, numeric: bool) -> Label:
    return np.full(count, np.nan) if numeric else Words(np.full(count, -1), pa.array([], pa.large_string()))


def is_known(label: Label) -> np.ndarray:
    return label.codes >= 0 if isinstance(label, Words) else ~np.isnan(label)


def spread_to_nodes(label: Label, rows: np.ndarray, count: int, unlisted: str | None) -> Label:
    """Move a labels table's column to the nodes: its row i belongs to node `rows[i]`, or to none if -1."""
    source = np.full(count, -1)
    source[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    if isinstance(label, Words):
        names = label.names.to_pylist()
        if unlisted and unlisted not in names:
            names.append(unlisted)
        codes = np.append(label.codes, names.index(unlisted) if unlisted else -1)[source]
        return Words(codes, pa.array(names, pa.large_string()))
    value = class_value(unlisted) if unlisted else np.nan
    if value is None:
        raise InputError(f"data.unlisted: {unlisted!r} is not a number, as a regression needs")
    return np.append(label, value)[source]


def hides_class_counts(job: Settings) -> bool:
    """Whether the schema's counts of classes are left out, or are those of randomised labels."""
    unit = job.privacy.unit
    if unit == "label":
        return not job.spec.announces_split
    return unit in WHOLE_UNITS and job.training.class_weight != "balanced"


def unknown_positive(job: Settings, keys: DataKeys, classes: Sequence[Sequence[str]]) -> Iterator[str]:
    """An error for each label whose positive class would be the rarer word, where nobody may know which that is."""
    if keys.positive is not None or job.privacy.epsilon is None or not hides_class_counts(job):
        return
    for label, names in zip(keys.label, classes, strict=False):
        if len(names) == 2 and None in map(class_value, names):
            yield (
                f"data.positive: privacy.epsilon hides whether {names[0]!r} or {names[1]!r} is the rarer class of "
                f"{label!r}, and so the positive one; set data.positive to the class of interest, or write the "
                "classes as 0 and 1"
            )


def other_positive(positive: str | None, earlier: Sequence[Sequence[str]]) -> Iterator[str]:
    """A run that goes on from an earlier model keeps the order of that model's classes."""
    for names in earlier:
        if positive is not None and len(names) == 2 and class_key(names[1]) != class_key(positive):
            yield f"data.positive: the positive class of the earlier model is {names[1]!r}; set that, or train afresh"
