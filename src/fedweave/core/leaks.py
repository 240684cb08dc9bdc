"""Warnings that a figure would be too good to be true, or that a sum would hide too little."""

from collections.abc import Iterator, Mapping

import numpy as np

from fedweave.data import cells
from fedweave.data.cells import Words
from fedweave.data.columns import Columns
from fedweave.data.labels import Label, is_known
from fedweave.data.layout import Layout
from fedweave.data.leakage import Copies, leaking_columns
from fedweave.data.party import PartyData
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.names import some
from fedweave.settings.base import Settings

_SAMPLE = 20_000
_MOST_COLUMNS = 200
_FEW_ROWS = 10
_OUTWEIGHS = 0.95


def _sampled(columns: Columns, label: Label) -> tuple[Columns, Label]:
    """Enough labelled rows to tell, from the first columns."""
    rows = np.flatnonzero(is_known(label))
    rows = rows[:: len(rows) // _SAMPLE + 1]
    numbers = {
        name: type(one)(one.dense(columns.count)[rows]) for name, one in list(columns.numbers.items())[:_MOST_COLUMNS]
    }
    words = {name: Words(one.codes[rows], one.names) for name, one in list(columns.categories.items())[:_MOST_COLUMNS]}
    return Columns(len(rows), numbers, words), Words(label.codes[rows], label.names) if isinstance(
        label, Words
    ) else label[rows]


def about_labels(data: PartyData) -> Iterator[str]:
    for name, label in zip(data.keys.label, data.labels, strict=False):
        if len(label.codes if isinstance(label, Words) else label) != data.columns.count:
            continue
        for column in leaking_columns(*_sampled(data.columns, label)):
            yield (
                f"{data.source}: {name!r} follows from the column {column!r}; unless that is known before the "
                "label is, list it under data.ignore"
            )
        if isinstance(label, Words) and len(label.names) > 2:
            counts = label.counts()
            is_word = np.isnan(cells.word_values(label))
            if 0 < counts[is_word].sum() < 0.05 * counts.sum():
                yield (
                    f"{data.source}: among the numbers of {name!r}, {some(label.names.filter(is_word).to_pylist())} "
                    "is read as a class; if it is a gap, list it under data.missing"
                )


def about_test_rows(parties: Mapping[str, PartyData], found: Mapping[str, Copies]) -> Iterator[str]:
    """Rows that are in both training and test, and rows that two parties hold."""
    for name, copies in found.items():
        data = parties[name]
        for what, rows in (("id", copies.by_id), ("content", copies.tested & ~copies.by_id)):
            if rows.any():
                yield (
                    f"{data.source}: {rows.sum():,} of {data.rows(TEST).sum():,} test rows, such as "
                    f"{cells.show_id(data.ids, int(rows.argmax()))}, have the {what} of a row that trains or "
                    "validates, here or at another party; the headline leaves them out, so keep each in one split"
                )
        if copies.elsewhere.any():
            labelled = sum(int(data.rows(split).sum()) for split in (TRAIN, VAL, TEST))
            yield (
                f"{data.source}: {copies.elsewhere.sum():,} of {labelled:,} labelled rows, such as "
                f"{cells.show_id(data.ids, int(copies.elsewhere.argmax()))}, are at another party too; they count "
                "more than once in training, so keep each at one party"
            )


def about_sums(job: Settings, layout: Layout) -> Iterator[str]:
    rows = {name: one.train + one.unlabelled for name, one in layout.sizes.items() if one.train + one.unlabelled}
    if not job.spec.shares_model or len(rows) < 3 or job.privacy.epsilon:
        return
    few = [name for name, count in rows.items() if count < _FEW_ROWS]
    if few:
        yield (
            f"{some(few, quoted=False)}: under {_FEW_ROWS} training rows are too few to hide in a sum, since what one "
            "row alone has shows in it; add rows, or set privacy.epsilon"
        )
    *rest, second, first = sorted(rows, key=rows.__getitem__)
    others = sum(rows[name] for name in rest)
    if rows[first] > _OUTWEIGHS * (rows[first] + others):
        yield (
            f"the parties besides {first} and {second} are too small to hide anyone in a sum: once {second} takes its "
            f"own part away, {rows[first] / (rows[first] + others):.0%} of what is left is the update of {first}"
        )
