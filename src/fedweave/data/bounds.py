"""Numeric labels that are only bounds, as an assay's `>10000` is. A sign stands in the cell, or in a column."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.data import cells
from fedweave.data.notation import matching
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.settings.tables import DataKeys

NOISE = 0.5
"""The error of a measurement that a bound's loss assumes, in standard deviations of the label."""

_MOST_CLASSES = 10
_ABOVE = r">=|=>|>>|>|≥|≧|⩾|\x{ff1e}"
_BELOW = r"<=|=<|<<|<|≤|≦|⩽|\x{ff1c}"
_EXACT = r"==|=|~|≈|\x{ff1d}"
_QUOTE = r"""[\s'"]*"""
_PREFIX = rf"^\s*({_ABOVE}|{_BELOW}|{_EXACT})[\s\x{{a0}}]*"
_SIGNS = {
    1: rf"(?i)^{_QUOTE}({_ABOVE}|gte?){_QUOTE}$",
    -1: rf"(?i)^{_QUOTE}({_BELOW}|lte?){_QUOTE}$",
    0: rf"(?i)^{_QUOTE}({_EXACT}|eq){_QUOTE}$",
}
_NAMES = {"relation", "relationship", "qualifier", "modifier", "operator", "prefix", "sign", "censor", "censoring"}
_FILLERS = {"standard", "std", "activity", "value", "result", "assay", "label", "published", "measurement", "type"}
_NEGATED = re.compile(r"p(ic|ec|ac|xc|cc|gi|ld|lc|mic|ki|kd|chembl|act)|neg(ative)?log|-log", re.IGNORECASE)
"""Labels such as pIC50, which rise as the concentration falls."""


def _words_in(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).casefold()))


def without_signs(table: Table, name: str) -> tuple[Table, np.ndarray]:
    """The table with the bare numbers in that column, and for each row 1 after `>`, -1 after `<`, else 0."""
    sides = np.zeros(len(table), np.int8)
    if not cells.is_text(table.columns[name]):
        return table, sides
    texts = cells.as_text(table, name)
    signed = matching(texts, rf"{_PREFIX}[^\pL]*\d")
    if not signed.any():
        return table, sides
    sides[signed & matching(texts, rf"^\s*({_ABOVE})")] = 1
    sides[signed & matching(texts, rf"^\s*({_BELOW})")] = -1
    bare = pc.if_else(signed, pc.replace_substring_regex(texts, _PREFIX, "", max_replacements=1), texts)
    return replace(table, arrow=pa.table({name: bare})), sides


def are_measurements(table: Table, name: str) -> bool:
    """Whether a column has bounds among many exact numbers, as opposed to classes such as `<=50` and `>50`."""
    bare, sides = without_signs(table, name)
    if not sides.any():
        return False
    words = cells.as_plain_words(bare, name)
    values = cells.word_values(words)
    return bool(np.isnan(values).mean() < 0.1 and np.count_nonzero(words.counts(sides == 0)) > _MOST_CLASSES)


def about_classes(table: Table, name: str) -> Iterator[str]:
    if are_measurements(table, name):
        yield f"{table.name}: {name!r} holds numbers and bounds, and each is read as a class; use a regression task"


def _sides_in(table: Table, name: str) -> np.ndarray:
    """Of a column of signs, with NaN for anything else. A gap is exact."""
    words = cells.as_words(table, name, cells.GAPS)
    sides = np.select([words.matching(pattern) for pattern in _SIGNS.values()], list(_SIGNS), np.nan)
    return words.translate(sides, 0)


def holds_signs(table: Table, name: str) -> bool:
    """Mostly, so that one stray cell does not hide the column. An empty one goes by its name."""
    if not cells.is_text(table.columns[name]):
        return False
    start = replace(table, arrow=pa.table({name: table.columns[name].slice(0, 2000)}))
    filled = cells.as_words(start, name, cells.GAPS).codes >= 0
    if not filled.any():
        return bool(_words_in(name) & _NAMES)
    return bool(np.isnan(_sides_in(start, name)[filled]).mean() < 0.5)


def relation_column(table: Table, label: str, labels: Sequence[str]) -> str:
    """The one column of signs whose name ties it to that label, or "". A plain `relation` serves a sole label."""
    others = set().union(*(_words_in(other) for other in labels if other != label))
    found: dict[str, set[str]] = {}
    for name in table.columns:
        words = _words_in(name)
        rest = words - _NAMES - _FILLERS
        is_its = rest <= _words_in(label) and (len(labels) == 1 or bool(rest - others))
        if words & _NAMES and is_its and name not in labels and holds_signs(table, name):
            found[name] = rest
    named = [name for name, rest in found.items() if rest] or list(found)
    return named[0] if len(named) == 1 else ""


def relation_columns(table: Table, keys: DataKeys, problems: Problems) -> list[str]:
    """For each label, the column of its signs or "": as the job says, or else as they are found."""
    if keys.relation is not None:
        if any(keys.relation) and len(keys.relation) != len(keys.label):
            raise InputError(
                'data.relation: name one column for each label, in their order, and "" where there is none'
            )
        return keys.relation if any(keys.relation) else [""] * len(keys.label)
    found = [relation_column(table, label, keys.label) for label in keys.label]
    for name in (name for name in table.columns if name not in (*found, *keys.label, *keys.categorical)):
        if holds_signs(table, name) and np.nansum(np.abs(_sides_in(table, name))):
            problems.warn(
                f"{table.name}: {name!r} holds signs such as > and <, but the labels are read as exact; "
                'if it marks them as bounds, name it as data.relation, and else set data.relation = ""'
            )
    return found


def is_negated(label: str) -> bool:
    return bool(_NEGATED.match(re.sub(r"[\s_]", "", label)))


def _seem_turned(label: str, values: np.ndarray, sides: np.ndarray) -> bool:
    """An IC50 above 10,000 nM is a pIC50 below 5, and files often keep the sign of the first beside the second."""
    exact = values[(sides == 0) & ~np.isnan(values)]
    if not (is_negated(label) and len(exact)):
        return False
    return bool(np.mean((sides * (values - np.median(exact)))[sides != 0] < 0) > 0.5)


def read_bounded(
    table: Table, name: str, relation: str, keys: DataKeys, problems: Problems
) -> tuple[np.ndarray, np.ndarray]:
    """A numeric label with NaN for a gap, and each value's side as in `without_signs`."""
    bare, sides = without_signs(table, name)
    values = cells.as_numbers(bare, name, cells.gap_words(keys), ", or use a classification task").astype(np.float64)
    if relation:
        table.require([relation], "data.relation")
        listed = np.where(np.isnan(values), 0, _sides_in(table, relation))
        texts = cells.as_text(table, relation)
        odd = np.flatnonzero(np.isnan(listed) | (listed * sides < 0))
        if len(odd):
            cause = f"in column {relation!r} is none of =, <, <=, > and >=, or contradicts the label; correct it"
            raise InputError(table.locate.each(odd, lambda row: f"{texts[row].as_py()!r:.60} {cause}"))
        sides = np.where(listed == 0, sides, listed).astype(np.int8)
    sides[np.isnan(values)] = 0
    if relation and sides.any() and _seem_turned(name, values, sides):
        report = problems.error if keys.relation is None else problems.warn
        report(
            f"{table.name}: the signs in {relation!r} seem to be those of a concentration, and so the wrong way round "
            f"for {name!r}; swap > and <, or confirm them with data.relation"
        )
    elif relation and sides.any() and keys.relation is None:
        problems.warn(
            f"{table.name}: {relation!r} is taken to mark {np.count_nonzero(sides):,} values of {name!r} as bounds; "
            'name it as data.relation to confirm that, or set data.relation = "" to read them as exact'
        )
    return values, sides
