"""The names that parties agree on: columns, categories and classes. No statistic is in here."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from fedweave.data import time_units
from fedweave.data.cells import Words
from fedweave.data.columns import ColumnKind, Columns, Listed
from fedweave.data.derived import DERIVED, is_derived
from fedweave.data.labels import class_key, class_value, merge_classes
from fedweave.data.masses import Mass
from fedweave.data.party import PartyData
from fedweave.data.rdkit_release import FEATURES, rdkit_conflicts
from fedweave.data.splits import TRAIN, VAL
from fedweave.errors import InputError
from fedweave.names import folded, in_order, respelt, spelt_once
from fedweave.settings.messages import suggestion

MAX_CATEGORIES = 1000
"""That one party names for one column; it keeps the most frequent."""
MAX_CLASSES = 5000

_OPPOSITES = {"0": "1", "1": "0", "-1": "1", "true": "false", "false": "true", "yes": "no", "no": "yes"}


class Sizes(BaseModel, frozen=True):
    """Of one party: all its nodes, and the labelled rows that train and validate."""

    nodes: int
    train: int
    val: int
    unlabelled: int = 0
    """The rows that train without a label, where a model learns from those."""
    mass: Mass | None = None
    """Of a party whose rows have sample weights."""


class Summary(BaseModel, frozen=True):
    """What one party tells the others of its tables. It is all of the kind `schema`."""

    sizes: Sizes
    columns: dict[str, ColumnKind]
    categories: dict[str, list[str]]
    listed: list[str] | None
    """The features of the long table."""
    classes: list[list[str]] | None
    """For each label column. None in a regression."""
    parts: dict[str, "Summary"] = {}
    facts: dict[str, Any] = {}
    weighted: bool = False
    """Whether its edges have weights."""
    times: dict[str, str] = {}
    known_by_columns: bool = False


class Layout(BaseModel, frozen=True):
    """The summaries merged. Everything is sorted by name, so no party's order of columns matters."""

    sizes: dict[str, Sizes]
    numbers: list[str]
    categories: dict[str, list[str]]
    listed: list[str]
    label_count: int
    classes: list[list[str]] | None
    positive: str | None
    parts: dict[str, "Layout"] = {}
    """Each with the sizes of the parties that have it."""
    facts: dict[str, Any] = {}
    weighted: bool = False
    times: dict[str, str] = {}
    left_out: dict[str, str] = {}
    """The columns that only one party has, each with that party."""

    @property
    def trainers(self) -> list[str]:
        return [party for party, sizes in self.sizes.items() if sizes.train]


def is_identifier(words: Words) -> bool:
    """Whether a text column is so nearly unique that it names rows rather than describes them."""
    filled = int(np.count_nonzero(words.codes >= 0))
    return filled >= 10 and len(words.names) > 0.9 * filled


def _common(names: pa.Array, counts: np.ndarray, min_count: int, most: int | None = None) -> list[str]:
    held = np.flatnonzero(counts >= min_count)
    ranked = sorted(zip((-counts[held]).tolist(), names.take(held).to_pylist(), strict=True))
    return sorted(name for _, name in ranked[:most])


def _once_for_an_id(words: Words, columns: Columns, rows: np.ndarray) -> Words:
    """Of the rows of a mask. What one id holds at several moments is still rare."""
    if columns.subjects is None:
        return words
    size = len(words.names) + 1
    codes = np.unique(columns.subjects[rows].astype(np.int64) * size + words.codes[rows] + 1) % size - 1
    held = np.bincount(codes + 1, minlength=size)[1:] > 0
    return Words(np.append(held.cumsum() - 1, -1)[codes], words.names.filter(held))


def _holders(listed: Listed, columns: Columns, rows: np.ndarray) -> np.ndarray:
    """For each feature of the long table, how many ids have it."""
    if columns.subjects is None:
        return np.diff(listed.matrix.indptr)
    entries = listed.matrix[rows].tocoo()
    width = len(listed.names)
    pairs = np.unique(columns.subjects[rows][entries.row].astype(np.int64) * width + entries.col)
    return np.bincount(pairs % max(width, 1), minlength=width)


def _summary(columns: Columns, train: np.ndarray, val: int, min_count: int, seen: np.ndarray) -> Summary:
    """Where rows have moments, only those under the mask `seen` bring names."""
    listed = columns.listed
    categories = {name: _once_for_an_id(words, columns, seen) for name, words in sorted(columns.categories.items())}
    return Summary(
        sizes=Sizes(nodes=columns.count, train=int(train.sum()), val=val),
        columns=dict(sorted(columns.kinds().items())),
        categories={
            name: [] if is_identifier(words) else _common(words.names, words.counts(), min_count, MAX_CATEGORIES)
            for name, words in categories.items()
        },
        listed=_common(listed.names, _holders(listed, columns, seen), min_count) if listed else None,
        classes=None,
    )


def summarise(data: PartyData, min_count: int) -> Summary:
    """Leaves out categories that the party holds fewer than `min_count` times, and classes of test rows."""
    train = data.rows(TRAIN)
    val = data.rows(VAL)
    classes = [_common(label.names, label.counts(train | val), 1) for label in data.labels if isinstance(label, Words)]
    parts = {
        name: _summary(one.columns, one.train, 0, min_count, one.train) for name, one in sorted(data.parts.items())
    }
    more: dict[str, Any] = {
        "classes": classes or None,
        "parts": parts,
        "facts": dict(data.facts),
        "weighted": data.weighting is not None,
        "times": dict(data.times),
        "known_by_columns": data.known_by_columns,
    }
    summary = _summary(data.columns, train, int(val.sum()), min_count, data.until_testing())
    if data.sample_weights is not None:
        mass = Mass.of(data.sample_weights[train], data.sample_weights[val], min_count)
        more["sizes"] = summary.sizes.model_copy(update={"mass": mass})
    return summary.model_copy(update=more)


def _by_part(summaries: Mapping[str, Summary]) -> dict[str, dict[str, Summary]]:
    names = sorted({name for summary in summaries.values() for name in summary.parts})
    return {name: {party: one.parts[name] for party, one in summaries.items() if name in one.parts} for name in names}


def _merged_facts(summaries: Mapping[str, Summary], conflicts: list[str]) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for name in sorted({name for summary in summaries.values() for name in summary.facts}):
        held = {party: one.facts[name] for party, one in summaries.items() if one.facts.get(name) is not None}
        if held and all(isinstance(one, list) and all(isinstance(x, str) for x in one) for one in held.values()):
            facts[name] = sorted({word for words in held.values() for word in words})
            continue
        first = next(iter(held), "")
        facts[name] = held.get(first)
        if name == FEATURES:  # `rdkit_conflicts` says it better.
            continue
        other = next((party for party in held if held[party] != held[first]), None)
        if other:
            conflicts.append(f"the {name} is {held[first]} at {first} but {held[other]} at {other}; make them alike")
    return facts


def spelt_alike(summaries: Mapping[str, Summary]) -> dict[str, Summary]:
    """With each column's name as the first party that has it spells it."""
    usual = list(dict.fromkeys(name for summary in summaries.values() for name in summary.columns))
    parts = {name: spelt_alike(holders) for name, holders in _by_part(summaries).items()}
    alike = {}
    first = list({folded(name): name for name in reversed(usual)}.values())
    for party, summary in summaries.items():
        names = respelt(summary.columns, first)
        keys: dict[str, Any] = {
            key: {names[name]: one for name, one in getattr(summary, key).items()} for key in ("columns", "categories")
        }
        alike[party] = summary.model_copy(update=keys | {"parts": {name: parts[name][party] for name in summary.parts}})
    return alike


def _with_common_derived(summaries: Mapping[str, Summary]) -> dict[str, Summary]:
    """Without the derived columns that some party lacks, and with the rest as the fact `DERIVED`."""
    held = [set(filter(is_derived, one.columns)) for one in summaries.values()]
    common = set.intersection(*held) if held else set()
    parts = {
        name: _with_common_derived({party: one.parts[name] for party, one in summaries.items() if name in one.parts})
        for name in {name for one in summaries.values() for name in one.parts}
    }
    return {
        party: one.model_copy(
            update={
                "columns": {name: kind for name, kind in one.columns.items() if name in common or not is_derived(name)},
                "parts": {name: parts[name][party] for name in one.parts},
                "facts": one.facts | ({DERIVED: sorted(common)} if common else {}),
            }
        )
        for party, one in summaries.items()
    }


def _extra_columns(summaries: Mapping[str, Summary]) -> dict[str, str]:
    """Those that one party has beside the columns of all, unless they are most of its columns.

    Where two parties have such columns, they may be the same under other names.
    """
    held = {party: set(summary.columns) for party, summary in summaries.items()}
    common = set.intersection(*held.values()) if held else set()
    extra = {party: sorted(names - common) for party, names in held.items() if names != common}
    if len(extra) != 1 or any(summary.known_by_columns for summary in summaries.values()):
        return {}
    ((party, names),) = extra.items()
    return dict.fromkeys(names, party) if len(names) <= sum(not is_derived(name) for name in common) else {}


def _time_conflicts(summaries: Mapping[str, Summary]) -> Iterator[str]:
    def numbers(summary: Summary) -> list[str]:
        tables = (summary, *summary.parts.values())
        return [name for one in tables for name, kind in one.columns.items() if kind == "number"]

    return time_units.conflicts({f"at {party}": (one.times, numbers(one)) for party, one in summaries.items()})


def _merged_times(summaries: Mapping[str, Summary]) -> dict[str, str]:
    names = sorted({name for summary in summaries.values() for name in summary.times})
    held = {name: [one.times[name] for one in summaries.values() if name in one.times] for name in names}
    return {name: time_units.most_telling(forms) for name, forms in held.items()}


def column_conflicts(summaries: Mapping[str, Summary]) -> Iterator[str]:
    summaries = _with_common_derived(spelt_alike(summaries))
    extra = _extra_columns(summaries)
    names = sorted({name for summary in summaries.values() for name in summary.columns if name not in extra})
    for party, summary in summaries.items():
        absent = [name for name in names if name not in summary.columns]
        for name in absent[:20]:
            holder = next(other for other in summaries if name in summaries[other].columns)
            hint = suggestion(name, summary.columns.keys() - summaries[holder].columns.keys())
            yield f"{party} has no column {name!r}, which {holder} has; add it, or list it under data.ignore{hint}"
        if len(absent) > 20:
            yield f"{party} lacks {len(absent) - 20:,} more columns that another party has"
    for name in names:
        holders = {summary.columns.get(name): party for party, summary in summaries.items()}
        if "number" in holders and "category" in holders:
            yield (
                f"column {name!r} holds numbers at {holders['number']} but text at {holders['category']}; "
                "correct the text, or list the column under data.categorical"
            )
    has_listed = {summary.listed is not None: party for party, summary in summaries.items()}
    if len(has_listed) > 1:
        yield f"{has_listed[False]} has no features table, which {has_listed[True]} has; give it one"
    for name, holders_of_part in _by_part(summaries).items():
        yield from (f"{name}: {conflict}" for conflict in column_conflicts(holders_of_part))


def _merged_classes(summaries: Mapping[str, Summary]) -> list[list[str]]:
    columns = zip(*(summary.classes or [] for summary in summaries.values()), strict=False)
    merged = [merge_classes(name for names in column for name in names) for column in columns]
    for names in merged if len(merged) > 1 else ():
        if len(names) != 1:
            continue
        opposite = _OPPOSITES.get(names[0].lower()) or _OPPOSITES.get(class_key(names[0]))
        if opposite:
            names[:] = merge_classes([*names, opposite])
    return merged


def _label_conflicts(classes: list[list[str]], labels: list[str], positive: str | None) -> Iterator[str]:
    for label, names in zip(labels, classes, strict=False):
        if len(names) < 2:
            yield (
                f"the label {label!r} has {f'only the class {names[0]!r}' if names else 'no value'} in the rows "
                "that train and validate, and needs two; if a labels table lists only the positives, say what "
                'the other rows are, as in data.unlisted = "0"'
            )
        elif len(names) > 2 and len(classes) > 1:
            yield f"the label {label!r} has {len(names)} classes; each of several labels must have two, such as 0 and 1"
        elif len(names) > MAX_CLASSES or (len(names) > 20 and any((class_value(name) or 0) % 1 for name in names)):
            yield (
                f"the label {label!r} has {len(names):,} different values, which do not look like classes; "
                "name another column as data.label, or use a regression task"
            )
        elif positive is not None and (len(names) > 2 or class_key(positive) not in map(class_key, names)):
            yield f"data.positive: {positive!r} is not one of two classes; {label!r} has {', '.join(names[:10])}"


def merge(summaries: Mapping[str, Summary], labels: list[str], positive: str | None) -> Layout:
    """Raises `InputError` with every way in which the parties' tables do not fit together.

    Args:
        labels: the label columns. Empty where the parties share none.
    """
    summaries = _with_common_derived(spelt_alike(summaries))
    conflicts = [*column_conflicts(summaries), *_time_conflicts(summaries)]
    conflicts += rdkit_conflicts({party: summary.facts for party, summary in summaries.items()})
    facts = _merged_facts(summaries, conflicts)
    classes = _merged_classes(summaries)
    if not any(summary.sizes.train for summary in summaries.values()):
        conflicts.append(
            f"no party has a training row with a value for {', '.join(map(repr, labels))}; "
            "name the right column as data.label, and mark some labelled rows as train"
            if labels
            else "no party has a row to train on; mark some rows as train"
        )
    else:
        conflicts += _label_conflicts(classes, labels, positive)
    if conflicts:
        raise InputError(conflicts)
    parts = {name: _merged_columns(holders) for name, holders in _by_part(summaries).items()}
    more: dict[str, Any] = {"label_count": len(labels), "classes": classes or None, "positive": positive}
    more["times"] = _merged_times(summaries)
    return _merged_columns(summaries).model_copy(update=more | {"parts": parts, "facts": facts})


def _merged_columns(summaries: Mapping[str, Summary]) -> Layout:
    everyone = summaries.values()
    extra = _extra_columns(summaries)
    categories = {
        column: spelt_once(name for summary in everyone for name in summary.categories.get(column, ()))
        for column in in_order({column for summary in everyone for column in summary.categories}.difference(extra))
    }
    numbers = {name for summary in everyone for name, kind in summary.columns.items() if kind == "number"}
    return Layout(
        sizes={party: summary.sizes for party, summary in summaries.items()},
        numbers=in_order(numbers.difference(extra)),
        left_out=extra,
        categories={column: names for column, names in categories.items() if names},
        listed=sorted({name for summary in everyone for name in summary.listed or ()}),
        label_count=0,
        classes=None,
        positive=None,
        weighted=any(summary.weighted for summary in everyone),
    )
