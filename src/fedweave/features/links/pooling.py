"""Several parties' edges as one party's, on a machine that holds them all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fedweave.data import cells, digests
from fedweave.data.cells import Words
from fedweave.data.edge_list import EdgeList, joined
from fedweave.data.edges import NOBODY
from fedweave.data.node_types import part_name
from fedweave.data.party import PartyData
from fedweave.data.splits import TRAIN
from fedweave.data.stacking import stack, stack_words
from fedweave.features.links.pairs import EDGE, Marks, Nodes, Pairs, pairs_of


def common_kinds(data: PartyData) -> list[str]:
    """The kinds of node that have no columns while another has, such as the authors of papers. Nobody owns them."""
    kinds = {kind: data.parts.get(part_name(kind)) for kind in pairs_of(data).nodes.kind.names.to_pylist()}
    bare = [kind for kind, part in kinds.items() if not (part and part.columns.kinds())]
    return bare if len(bare) < len(kinds) else []


def owners_in_clear(parties: Sequence[Pairs], pairs: Pairs) -> np.ndarray:
    """`[num_parties, num_nodes]`: the node that each other party lists under the id of a far one, or -1."""
    found = np.full((len(parties), len(pairs.nodes)), -1)
    far = pairs.nodes.far
    for index, other in enumerate(parties):
        asked = far if pairs.nodes.owner is None else far & (pairs.nodes.owner == index)
        if other is not pairs and asked.any():
            there = cells.positions(pairs.nodes.ids.filter(asked), other.nodes.ids.filter(other.nodes.listed))
            found[index, asked] = np.append(np.flatnonzero(other.nodes.listed), -1)[there]
    return found


def _same_nodes(parties: Sequence[Pairs], every: Nodes, common: Collection[str]) -> np.ndarray:
    """For each of all parties' nodes, the one that stands for it.

    A far node is that of its sole owner. Nodes that no table lists, and those of the `common` kinds, are one if
    they have one id.
    """
    starts = np.cumsum([0, *(len(one.nodes) for one in parties)])
    same = np.arange(len(every))
    settled = every.listed & ~every.kind.translate(np.isin(every.kind.names.to_pylist(), list(common)), False)
    for start, one in zip(starts, parties, strict=False):
        found = owners_in_clear(parties, one)
        sole = np.flatnonzero((found >= 0).sum(axis=0) == 1)
        same[start + sole] = starts[found[:, sole].argmax(axis=0)] + found[:, sole].max(axis=0)
        settled[start + sole] = True
    rest = np.flatnonzero(~settled)
    rest = rest[np.argsort(every.far[rest], kind="stable")]
    same[rest] = rest[cells.positions(every.ids.take(rest), every.ids.take(rest))]
    return same[same]


def _all_nodes(parties: Sequence[Pairs]) -> tuple[Nodes, dict[str, pa.Array]]:
    own_ids: dict[str, list[pa.Array]] = {}
    places = []
    for one in parties:
        before = [sum(map(len, own_ids.get(kind, ()))) for kind in one.nodes.kind.names.to_pylist()]
        places.append(np.where(one.nodes.far, -1, one.nodes.place + one.nodes.kind.translate(np.array(before, int), 0)))
        for kind, ids in one.own_ids.items():
            own_ids.setdefault(kind, []).append(ids)
    nodes = [one.nodes for one in parties]
    every = Nodes(
        pa.concat_arrays([one.ids for one in nodes]),
        stack_words([one.kind for one in nodes]),
        np.concatenate(places),
        np.concatenate([one.listed for one in nodes]),
        None,
        np.concatenate([one.digest for one in nodes]),
    )
    return every, {kind: pa.concat_arrays(ids) for kind, ids in own_ids.items()}


def _with_copies(marks: Marks, sides: np.ndarray, data: PartyData, *, directed: bool) -> Marks:
    """An edge that two parties list m and n times is max(m, n) edges. If either trains on it, it tests at neither."""
    key = digests.of_pairs(*sides, directed=directed) + marks.digest
    has_label = np.any([label.codes >= 0 for label in data.labels if isinstance(label, Words)], axis=0)
    rows = np.flatnonzero(marks.role == EDGE)
    key = key[rows]
    key += digests.occurrence(key + digests.mix(marks.origin[rows]), ~has_label[rows]).astype(np.uint64)
    preference = 4 * data.rows(TRAIN)[rows] + 2 * has_label[rows] + marks.speaks[rows]
    first = marks.first.copy()
    copies = marks.copies.copy()
    first[rows] = digests.occurrence(key, -preference) == 0
    _, edge, counts = np.unique(key, return_inverse=True, return_counts=True)
    copies[rows] = counts[edge]
    return replace(marks, first=first[marks.parent], copies=copies[marks.parent])


def pool_pairs(parties: Mapping[str, PartyData]) -> PartyData:
    """Every party's rows are kept, so that each is measured on its own; `Marks.first` picks one of each edge."""
    each = [pairs_of(data) for data in parties.values()]
    whole = stack(list(parties.values()))
    every, own_ids = _all_nodes(each)
    same = _same_nodes(each, every, set.intersection(*(set(common_kinds(data)) for data in parties.values())))
    kept = np.unique(same)
    kept = kept[np.argsort(every.digest[kept], kind="stable")]
    number = np.full(len(every), NOBODY)
    number[kept] = np.arange(len(kept))
    numbers = np.split(number[same], np.cumsum([len(one.nodes) for one in each])[:-1])
    kind = Words(every.kind.codes[kept], every.kind.names)
    nodes = Nodes(every.ids.take(kept), kind, every.place[kept], every.listed[kept], None, every.digest[kept])
    lists: list[EdgeList] = []
    marks: list[Marks] = []
    holdings: dict[int, np.ndarray] = {}
    for one, own in zip(each, numbers, strict=True):
        marks.append(replace(one.marks, parent=one.marks.parent + sum(map(len, lists))))
        lists.append(replace(one.ends, source=own[one.ends.source], target=own[one.ends.target]))
        holdings |= {origin: np.isin(np.arange(len(kept)), own[held]) for origin, held in one.holdings.items()}
    ends = joined(lists)
    directed = each[0].directed
    shared = set.intersection(*(set(one.numbers) for one in each))
    columns = {name: np.concatenate([one.numbers[name] for one in each]) for name in sorted(shared)}
    counted = _with_copies(Marks.joined(marks), np.stack([ends.source, ends.target]), whole, directed=directed)
    return replace(whole, content=Pairs(nodes, own_ids, holdings, ends, counted, directed, columns), files=None)
