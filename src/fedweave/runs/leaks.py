"""Warnings that a figure would be too good to be true, or that a sum would hide too little."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from fedweave.data import cells, digests
from fedweave.data.cells import Words
from fedweave.data.columns import Columns
from fedweave.data.giveaways import giveaways
from fedweave.data.labels import Label, is_known
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.pictures import Pictures
from fedweave.data.splits import TEST, TRAIN
from fedweave.data.text import Texts
from fedweave.job import Job
from fedweave.names import folded, some

_SAMPLE, _MOST_COLUMNS = 20_000, 200
_FEW_ROWS, _OUTWEIGHS = 10, 0.95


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
        for column in giveaways(*_sampled(data.columns, label)):
            yield (
                f"{data.source}: {name!r} follows from the column {column!r}; unless that is known before the "
                "label is, list it under data.ignore"
            )
        if isinstance(label, Words) and len(label.names) > 2:
            counts, is_word = label.counts(), np.isnan(cells.word_values(label))
            if 0 < counts[is_word].sum() < 0.05 * counts.sum():
                yield (
                    f"{data.source}: among the numbers of {name!r}, {some(label.names.filter(is_word).to_pylist())} "
                    "is read as a class; if it is a gap, list it under data.missing"
                )


def _of_columns(columns: Columns) -> np.ndarray:
    total = np.zeros(columns.count, np.uint64)
    for name, numbers in columns.numbers.items():
        rows, values = numbers.nonzero()
        total[rows] += digests.of_numbers(folded(name), values)
    for name, words in columns.categories.items():
        codes = digests.mix(digests.of_texts(words.names) ^ digests.of_texts([folded(name)]))
        total += np.append(codes, np.uint64(0))[words.codes]
    return total


def _hashes(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([hash(one.tobytes()) for one in arrays], np.int64).view(np.uint64)


def _of_graphs(data: PartyData) -> np.ndarray:
    """Equal for graphs that list the same nodes and edges in the same order."""
    graphs, chemistry = data.content.graphs, data.content.chemistry
    nodes = chemistry.atoms if chemistry else _of_columns(data.parts["nodes"].columns)
    of_nodes = _hashes(np.split(nodes[graphs.node_rows], graphs.node_starts[1:-1]))
    return of_nodes + digests.mix(_hashes(np.split(graphs.ends, graphs.edge_starts[1:-1])))


def _contents(job: Job, data: PartyData) -> np.ndarray:
    """A digest of what a model sees of each row."""
    total, content = _of_columns(data.columns), data.content
    if isinstance(content, Pictures):
        return total + _hashes(content.pixels)
    if isinstance(content, Texts):
        return total + _hashes(np.split(content.hashes, content.offsets[1:-1]))
    if job.task == "detection":
        return _hashes(scene.pixels for scene in content)
    return total + _of_graphs(data) if job.task.startswith("graph") else total


def about_test_rows(job: Job, parties: Mapping[str, PartyData]) -> Iterator[str]:
    """By their content where rows stand alone, and by their ids where several parties may hold one node."""
    if job.setting != "horizontal":
        return
    if job.task in ("classification", "regression", "graph-classification", "graph-regression", "detection"):
        marks = {name: _contents(job, data) for name, data in parties.items()}
    elif job.task in ("node-classification", "node-regression") and not any(one.keys.owner for one in parties.values()):
        marks = {name: digests.of_texts(data.ids.cast(pa.large_string())) for name, data in parties.items()}
    else:
        return
    trained = np.concatenate([marks[name][data.rows(TRAIN)] for name, data in parties.items()])
    distinct = np.unique(trained)
    if len(distinct) < 0.8 * len(trained) and not job.task.startswith("node"):
        return  # With so few values in its columns, rows are alike by chance.
    tested = {name: np.flatnonzero(data.rows(TEST)) for name, data in parties.items()}
    found = np.isin(np.concatenate([marks[name][rows] for name, rows in tested.items()]), distinct)
    for (name, rows), own in zip(
        tested.items(), np.split(found, np.cumsum([*map(len, tested.values())])), strict=False
    ):
        if own.any():
            what = "id" if job.task.startswith("node") else "content"
            yield (
                f"{parties[name].source}: {own.sum():,} of {len(rows):,} test rows, such as "
                f"{cells.show_id(parties[name].ids, rows[own][0])}, have the {what} of a row that trains, here or at "
                "another party; the test figures flatter the model unless each such row is in one split"
            )


def about_sums(job: Job, layout: Layout) -> Iterator[str]:
    rows = {name: one.train + one.unlabelled for name, one in layout.sizes.items() if one.train + one.unlabelled}
    if job.setting != "horizontal" or len(rows) < 3 or job.privacy.epsilon:
        return
    if few := [name for name, count in rows.items() if count < _FEW_ROWS]:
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
