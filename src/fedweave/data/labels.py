"""Labels, from the node table or from a table of their own, and which of two classes is the positive."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.settings.base import Settings
from fedweave.settings.dp import WHOLE_UNITS
from fedweave.settings.tables import DataKeys

Label = Words | np.ndarray
"""One label column: classes, or numbers with NaN for a gap."""


def class_key(name: str) -> str:
    """Equal for spellings of one class that tools vary: "1", "1.0", "True" and "yes"."""
    if name.lower() in cells.BOOLEANS:
        return f"{cells.BOOLEANS[name.lower()]:g}"
    return name.partition(".")[0].removeprefix("+") if re.fullmatch(r"[+-]?\d+\.0+|\+1", name) else name


def class_value(name: str) -> float | None:
    """The number behind a class whose name is a numeral or a boolean."""
    return float(name) if re.match(cells.NUMBER, name) else cells.BOOLEANS.get(name.lower())


def merge_classes(names: Iterable[str]) -> list[str]:
    """Each class once, in its shortest spelling; in numeric order where all are numbers."""
    spellings = sorted(set(names), key=lambda name: (len(name), name), reverse=True)
    classes = sorted({class_key(name): name for name in spellings}.values())
    if any(class_value(name) is None for name in classes):
        return classes
    return sorted(classes, key=lambda name: class_value(name) or 0.0)


def _read_classes(table: Table, name: str, keys: DataKeys, problems: Problems) -> Words:
    words = cells.as_words(table, name, cells.gap_words(keys))
    if keys.missing is not None or len(keys.label) > 1 or not np.isnan(cells.word_values(words)).any():
        return words
    # Among classes that are words, "NA" or "None" may well be one of them.
    words = cells.as_words(table, name)
    for word in sorted(set(words.names.to_pylist()) & set(cells.GAPS)):
        problems.warn(
            f"{table.name}: the label {word!r} is read as a class; if it is a gap, list it under data.missing"
        )
    return words


def read_label(table: Table, name: str, keys: DataKeys, problems: Problems, *, numeric: bool) -> Label:
    if not numeric:
        return _read_classes(table, name, keys, problems)
    remedy = ", or use a classification task"
    return cells.as_numbers(table, name, cells.gap_words(keys), remedy).astype(np.float64)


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
