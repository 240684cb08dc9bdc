"""Finds what makes a test too easy: rows that are copies of each other, and columns that state a label.

A row is cut in two halves. Where rows repeat by chance, many different rows also share one half or the other. A row
that no other resembles in either half, and that yet occurs twice, is a copy.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa

from fedweave.data import cells, digests
from fedweave.data.cells import Words
from fedweave.data.columns import Columns
from fedweave.data.derived import is_derived
from fedweave.data.graphs import Collection
from fedweave.data.labels import Label, class_key
from fedweave.data.party import PartyData
from fedweave.data.pictures import Pictures
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.data.text import Texts
from fedweave.names import folded

_FEWEST_ROWS = 20
_ROWS_PER_VALUE = 10
_SLIPS = 0.03
"""The share of the errors of always guessing the commonest class that a column may leave."""

_CELLS_AT_ONCE = 2**18
_SAMPLE = 2000
_RARE = 0.05
"""A content may be a copy if chance would give it no more twins than this."""
_BEYOND_CHANCE = 5
_FEW_WORDS = 4
"""A shorter text is a stock phrase."""
_FEW_CLASHES = 5
_CLASHING = 0.15
"""Twins are alike by chance if their labels differ at least this often, as a share of how often any two rows' do."""


def _errors_by_value(values: np.ndarray, classes: np.ndarray) -> int:
    """Of giving each value its commonest class."""
    distinct, codes = np.unique(values, return_inverse=True)
    count = int(classes.max()) + 1
    if len(distinct) * _ROWS_PER_VALUE > len(values) and len(distinct) > count:
        return len(values)
    pairs, counts = np.unique(codes * count + classes, return_counts=True)
    return int(
        len(values) - np.maximum.reduceat(counts, np.searchsorted(pairs, np.arange(len(distinct)) * count)).sum()
    )


def _errors_by_order(values: np.ndarray, classes: np.ndarray) -> int:
    """Of the best threshold between two classes. With more, none if each has a range of its own."""
    order = np.argsort(values, kind="stable")
    classes = classes[order]
    can_cut = np.diff(values[order]) > 0
    if classes.max() > 1:
        changes = np.diff(classes) != 0
        return 0 if changes.sum() == classes.max() and can_cut[changes].all() else len(values)
    ones_below = classes.cumsum()[:-1]
    errors = (ones_below + np.sum(classes == 0) - (np.arange(1, len(classes)) - ones_below))[can_cut]
    return int(np.minimum(errors, len(classes) - errors).min(initial=len(values)))


def _rising_with(columns: Columns, label: np.ndarray) -> Iterator[str]:
    """Those in all but the same order as a numeric label, or in the opposite one."""
    for name, column in columns.numbers.items():
        values = column.dense(columns.count)
        rows = np.flatnonzero(~np.isnan(values) & ~np.isnan(label))
        if len(rows) >= _FEWEST_ROWS and np.ptp(values[rows]) and np.ptp(label[rows]):
            ranks = [np.searchsorted(np.sort(one[rows]), one[rows]) for one in (values, label)]
            if abs(np.asarray(np.corrcoef(ranks))[0, 1]) > 0.995:
                yield name


def leaking_columns(columns: Columns, label: Label) -> list[str]:
    """The columns from which the label follows in nearly every row."""
    if not isinstance(label, Words):
        return sorted(_rising_with(columns, label))
    known = label.codes >= 0
    _, classes, counts = np.unique(label.codes[known], return_inverse=True, return_counts=True)
    if len(classes) < _FEWEST_ROWS or len(classes) - counts.max() < 3:
        return []
    errors = {name: _errors_by_value(words.codes[known], classes) for name, words in columns.categories.items()}
    for name, column in columns.numbers.items():
        values = np.nan_to_num(column.dense(columns.count)[known], nan=-1e300)
        errors[name] = min(_errors_by_value(values, classes), _errors_by_order(values, classes))
    return sorted(name for name, count in errors.items() if count <= _SLIPS * (len(classes) - counts.max()))


@dataclass(frozen=True)
class Copies:
    """Masks of one party's rows."""

    tested: np.ndarray
    """The test rows that are copies of a row that trains or validates, at any party."""
    elsewhere: np.ndarray
    """The labelled rows that another party has too."""
    by_id: np.ndarray
    """Those of `tested` that are one node with the row that trains."""


def _cells(columns: Columns) -> Iterator[tuple[str, np.ndarray | slice, np.ndarray]]:
    """Each column's name, the rows where it is not zero, and the digests of those cells."""
    given = [(folded(name), numbers) for name, numbers in columns.numbers.items() if not is_derived(name)]
    of_names = digests.of_texts(pa.array([name for name, _ in given], pa.string()))
    step = 1 + _CELLS_AT_ONCE // max(columns.count, 1)
    for start in range(0, len(given), step):
        rows, values = zip(*(numbers.nonzero() for _, numbers in given[start : start + step]), strict=True)
        sizes = list(map(len, rows))
        cells = digests.of_cells(np.repeat(of_names[start : start + step], sizes), np.concatenate(values))
        for (name, _), own, size, end in zip(given[start:], rows, sizes, accumulate(sizes), strict=False):
            yield name, own, cells[end - size : end]
    for name, words in columns.categories.items():
        codes = digests.mix(digests.of_texts(words.names) ^ digests.of_texts([folded(name)]))
        yield folded(name), slice(None), np.append(codes, np.uint64(0))[words.codes]


def _sides(tables: Iterable[Columns]) -> dict[str, int]:
    """The half of each column. Varied ones are dealt out in turn; flags go by name, to keep one-hot groups whole."""
    variety: dict[str, int] = {}
    for columns in tables:
        for name, _, values in _cells(columns):
            variety[name] = max(variety.get(name, 0), len(set(values[:_SAMPLE].tolist())))
    flags = sorted(name for name in variety if variety[name] <= 1)
    varied = sorted(variety.keys() - flags, key=lambda name: (-variety[name], name))
    sides = {name: 2 * index // len(flags) for index, name in enumerate(flags)}
    return sides | {name: index % 2 for index, name in enumerate(varied)}


def _of_columns(columns: Columns, sides: Mapping[str, int]) -> np.ndarray:
    """`[2, num_rows]`: a digest of each half of each row."""
    halves = np.zeros((2, columns.count), np.uint64)
    for name, rows, values in _cells(columns):
        halves[sides[name], rows] += values
    if columns.listed is not None:
        entries = columns.listed.matrix.tocoo()
        names = digests.of_texts(columns.listed.names)[entries.col]
        values = digests.mix(digests.of_numbers("listed", entries.data) ^ names)
        np.add.at(halves, ((names % 2).astype(int), entries.row), values)
    return halves


def _hashes(arrays: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([hash(one.tobytes()) for one in arrays], np.int64).view(np.uint64)


def _of_sequences(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """As `_of_columns`, where row i is `values[starts[i]:starts[i + 1]]`."""
    cuts = np.sort(np.concatenate([starts[1:-1], (starts[:-1] + starts[1:]) // 2]))
    return _hashes(np.split(values, cuts)).reshape(-1, 2).T


def _of_graphs(data: PartyData) -> np.ndarray:
    """Equal for graphs that list the same nodes and edges in the same order."""
    graphs = data.content.graphs
    columns = data.parts["nodes"].columns
    nodes = _of_columns(columns, dict.fromkeys(map(folded, columns.kinds()), 0)).sum(axis=0)
    edges = _of_sequences(graphs.ends, graphs.edge_starts)
    return _of_sequences(nodes[graphs.node_rows], graphs.node_starts) + digests.mix(edges)


def _of_molecules(data: PartyData) -> np.ndarray:
    """By the atoms' environments, which do not depend on how a SMILES is written."""
    chemistry = data.content.chemistry
    kinds, counts = chemistry.environments
    total = np.zeros(len(data.ids), np.uint64)
    molecules = np.repeat(np.arange(len(total)), chemistry.environment_counts)
    np.add.at(total, molecules, digests.of_pairs(kinds, counts, directed=True))
    return total


def _whole(data: PartyData) -> np.ndarray | None:
    """Digests of pictures and molecules, which are never alike by chance."""
    content = data.content
    if isinstance(content, Pictures):
        return _hashes(content.pixels)
    if isinstance(content, Collection):
        return _of_molecules(data) if content.chemistry else None
    if isinstance(content, Sequence):  # Annotated pictures, each of its own size.
        return _hashes(scene.pixels for scene in content)
    return None


def _of_moments(data: PartyData) -> np.ndarray:
    """An id that has not changed since an earlier moment is no copy."""
    return np.zeros(len(data.ids), np.uint64) if data.moments is None else digests.of_numbers("moment", data.moments)


def _halves(data: PartyData, sides: Mapping[str, int]) -> np.ndarray:
    halves = _of_columns(data.columns, sides) + _of_moments(data)
    if isinstance(data.content, Texts):
        return halves + _of_sequences(data.content.hashes, data.content.offsets)
    return halves + _of_graphs(data) if isinstance(data.content, Collection) else halves


def _joined_halves(holder: PartyData, parties: Mapping[str, PartyData], sides: Mapping[str, int]) -> np.ndarray:
    """Of a vertical job's rows, with the columns of every party that has them."""
    halves = np.tile(_of_moments(holder), (2, 1))
    for data in parties.values():
        rows = cells.positions(holder.content.keys, data.content.keys)
        halves[:, rows >= 0] += _of_columns(data.columns, sides)[:, rows[rows >= 0]]
    return halves


def _of_labels(data: PartyData) -> np.ndarray:
    total = np.zeros(len(data.ids), np.uint64)
    for label in data.labels:
        if isinstance(label, Words):
            names = digests.of_texts(pa.array(map(class_key, label.names.to_pylist()), pa.string()))
            total = digests.mix(total) + np.append(names, np.uint64(0))[label.codes]
        else:
            total = digests.mix(total) + digests.of_numbers("label", label)
    return total


def _sharing(keys: np.ndarray) -> np.ndarray:
    """For each key, how many are equal to it, itself included."""
    _, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[group]


def _unless_by_labels(
    rows: np.ndarray, contents: np.ndarray, labels: np.ndarray, party: np.ndarray, few: int
) -> np.ndarray:
    """Columns that follow from each other pass for rare. Their twins give them away, by differing in their labels.

    Under `few` such contents are put down to wrong labels.
    """
    keys = contents + digests.mix(party)
    twins = _sharing(keys)
    clashing = rows & (twins > _sharing(keys + digests.mix(labels)))
    clashes = len(np.unique(keys[clashing]))
    repeats = len(np.unique(keys[rows & (twins > 1)]))
    by_chance = 1 - np.mean(_sharing(labels)) / len(labels)
    if clashes >= few and clashes > _CLASHING * by_chance * repeats:
        return np.zeros(len(rows), bool)
    return rows & ~np.isin(contents, contents[clashing])


def _telling(halves: np.ndarray, labels: np.ndarray, party: np.ndarray) -> np.ndarray:
    """A mask of the rows that chance would not repeat."""
    contents = halves.sum(axis=0)
    _, first, group, counts = np.unique(contents, return_index=True, return_inverse=True, return_counts=True)
    resembling = _sharing(halves[0, first]) * _sharing(halves[1, first])
    limit = _RARE * len(first)
    rare = resembling <= limit
    enough = _BEYOND_CHANCE * np.sum(resembling[rare] - 1) / len(first)
    few = _FEW_CLASHES
    # Commonplace rows, such as those of new customers, must not hide the copies among the rarer ones.
    while limit >= 1:
        if np.count_nonzero(counts[rare] > 1) > enough:
            rows = _unless_by_labels(rare[group], contents, labels, party, few)
            if rows.any():
                return rows
        few = 1
        limit /= 4
        rare = resembling <= limit
        enough = _BEYOND_CHANCE * (1 + np.sum(resembling[rare]) / len(first))
    return np.zeros(len(contents), bool)


def _at_several(keys: np.ndarray, party: np.ndarray) -> np.ndarray:
    return _sharing(keys) > _sharing(keys + digests.mix(party))


def _among(
    holders: Sequence[PartyData], parties: Mapping[str, PartyData], *, joined: bool, of_nodes: bool
) -> Iterator[Copies]:
    """For each of `holders`, whose rows train one model."""
    used = [data.rows(TRAIN) | data.rows(VAL) | data.rows(TEST) for data in holders]
    chosen = np.concatenate(used)

    def gathered(arrays: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate(list(arrays), axis=-1)[..., chosen]

    split = gathered(data.split for data in holders)
    party = gathered(np.full(len(data.ids), index) for index, data in enumerate(holders))
    sides = _sides(data.columns for data in parties.values())
    wholes = [_whole(data) for data in holders]
    if all(one is not None for one in wholes):
        contents = gathered(one for one in wholes if one is not None)
        contents += gathered(_of_columns(data.columns, sides).sum(axis=0) for data in holders)
        telling = np.ones(len(split), bool)
    else:
        if not joined:
            halves = gathered(_halves(data, sides) for data in holders)
        else:
            halves = gathered(_joined_halves(data, parties, sides) for data in holders)
        contents = halves.sum(axis=0)
        telling = _telling(halves, gathered(map(_of_labels, holders)), party)
        if all(isinstance(data.content, Texts) for data in holders) and not sides:
            telling &= gathered(np.diff(data.content.offsets) >= _FEW_WORDS for data in holders)
    tested = telling & (split == TEST) & np.isin(contents, contents[split != TEST])
    elsewhere = telling & _at_several(contents, party)
    by_id = np.zeros(len(split), bool)
    if of_nodes:
        ids = gathered(digests.of_texts(data.ids.cast(pa.large_string())) for data in holders)
        elsewhere &= ~_at_several(ids, party)  # Parties may share a node.
        if not any(data.keys.owner for data in holders):
            by_id = (split == TEST) & np.isin(ids, ids[split != TEST])
    for index, rows in enumerate(used):
        masks = np.zeros((3, len(rows)), bool)
        masks[:, rows] = np.stack([tested | by_id, elsewhere, by_id])[:, party == index]
        yield Copies(*masks)


def find_copies(
    holders: Iterable[PartyData], *, joined_with: Mapping[str, PartyData] | None = None, of_nodes: bool = False
) -> dict[str, Copies]:
    """Among the parties that train one model on their labelled rows.

    Args:
        joined_with: in a vertical job, all parties, whose columns belong to the holder's rows too.
        of_nodes: an id means the same node at every party.
    """
    used = [data for data in holders if data.rows(TRAIN).any() or data.rows(TEST).any()]
    if not used:
        return {}
    parties = joined_with or {data.name: data for data in used}
    found = _among(used, parties, joined=bool(joined_with), of_nodes=of_nodes)
    return dict(zip((data.name for data in used), found, strict=True))
