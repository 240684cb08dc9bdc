"""Measures link prediction by the ranks of true links, and finds the best links that are not there yet.

A row is a link or a non-link, with three scores.

The first is the probability of a link. For a true link the others may be the filtered ranks of its source
and of its target among the nodes that could stand there; they are 0 where it is not ranked.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import scipy.special
from torch import Tensor
from torch.nn import functional

from fedweave.data.edge_list import relation_parts, texts
from fedweave.data.network import RELATIONS
from fedweave.data.schema import Schema
from fedweave.features.links.data import id_columns
from fedweave.features.links.pairs import Pairs
from fedweave.features.links.settings import RANKING
from fedweave.settings.tables import Party, Report, Training
from fedweave.tasks.base import Metrics, Tally, Task, Totals
from fedweave.tasks.counting import rank_curves, rank_metrics, rank_tally

_HITS = (1, 3, 10)

Scorer = Callable[[np.ndarray, int, int, np.ndarray], np.ndarray]
"""From the known ends, the relation, the side that is sought and the rivals: `[num_known, num_rivals]`."""

_CELLS = 2**22
"""Scores that are held at once."""


class Links(Task):
    label_count = 1
    width = 3

    def __init__(self, training: Training, *, typed: bool) -> None:
        self.metric = training.metric or "auc"
        self.ranked = typed or self.metric in RANKING
        ranking = ("mrr", *(f"hits_at_{k}" for k in _HITS)) if self.ranked else ()
        self.metric_names = ("auc", "average_precision", *ranking)

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], y[:, 0].to(outputs), reduction="sum")

    def scores(self, outputs: Tensor) -> np.ndarray:
        outputs = outputs.detach().cpu().double()
        return np.hstack([outputs[:, :1].sigmoid().numpy(), outputs[:, 1:].numpy()])

    def guess(self) -> np.ndarray:
        return np.array([0.5, 0, 0])

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        ranks = np.where((scores[:, 1:] > 0) & (y == 1), scores[:, 1:], np.inf)
        values = np.stack([ranks < np.inf, 1 / ranks, *(ranks <= k for k in _HITS)], axis=1).sum(axis=2)
        places = Tally(np.broadcast_to(np.arange(values.shape[1]), values.shape), values, values.shape[1:])
        return {"ranks": rank_tally(scores[:, :1], y, exact=exact), "places": places}

    def measure(self, totals: Totals) -> Metrics:
        count, *sums = totals["places"]
        means = [float(total / count) if count else None for total in sums]
        metrics = rank_metrics(totals["ranks"][0]) | dict(zip(self.metric_names[2:], means, strict=False))
        return {name: metrics[name] for name in self.metric_names}

    def details(self, scores: np.ndarray, y: np.ndarray, report: Report) -> dict[str, Any]:
        curves = rank_curves(rank_tally(scores[:, :1], y, exact=True).total()[0]) if len(y) else {}
        return {"ranking": curves} if curves else {}

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        linked = scores[:, 0]
        columns = {"prediction": (linked > 0.5).astype(int), "score_0": 1 - linked, "score_1": linked}
        ranks = zip(("rank_src", "rank_dst"), scores[:, 1:].T, strict=True)
        return columns | {name: pa.array(rank, mask=rank == 0) for name, rank in ranks if rank.any()}


class Candidates:
    """For an end of a link: the nodes of its kind that the row's party owns or has an edge with.

    Args:
        edges: a mask of the rows that are known links, which are filtered out.
        present: a mask of the nodes that can be scored.
    """

    def __init__(self, pairs: Pairs, schema: Schema, edges: np.ndarray, present: np.ndarray) -> None:
        self.pairs = pairs
        self.edges = edges
        self.present = present
        self.sides = pairs.sides
        self.names = [relation_parts(key) for key in schema.facts[RELATIONS]]
        self.relation = pairs.ends.numbered(schema.facts[RELATIONS])

    def _of_kind(self, relation: int, side: int) -> np.ndarray:
        kind = self.pairs.nodes.kind
        return kind.translate(np.array(kind.names.to_pylist(), object) == self.names[relation][2 * side], False)

    def _rivals(self, origin: int, relation: int, sought: int) -> tuple[np.ndarray, Any]:
        """The candidates, and `[num_nodes, num_candidates]`: which of them each node is linked to or is."""
        listed = self.edges & (self.pairs.marks.origin == origin)
        count = len(self.pairs.nodes)
        known = self.pairs.holdings[origin].copy()
        known[self.sides[:, listed]] = True
        rivals = np.flatnonzero(known & self.present & self._of_kind(relation, sought))
        links = self.sides[:, listed & (self.relation == relation)]
        if not self.pairs.directed:
            links = np.hstack([links, links[::-1]])
        links = np.hstack([links, np.tile(np.arange(count), (2, 1))])
        taken = scipy.sparse.csr_array(
            (np.ones(links.shape[1], bool), (links[1 - sought], links[sought])), (count, count)
        )
        return rivals, taken[:, rivals]

    def ranks(self, rows: np.ndarray, score: Scorer) -> np.ndarray:
        """`[num_rows, 2]`: the rank of the source and of the target. Of nodes that tie, each gets the mean rank."""
        ranks = np.zeros((len(rows), 2))
        groups = np.stack([self.pairs.marks.origin[rows], self.relation[rows]], 1)
        for origin, relation in np.unique(groups, axis=0).tolist():
            chosen = np.flatnonzero(np.all(groups == (origin, relation), axis=1))
            for sought in range(2):
                rivals, taken = self._rivals(origin, relation, sought)
                for part in _pieces(chosen, len(rivals)):
                    known = self.sides[1 - sought, rows[part]]
                    true = self.sides[sought, rows[part]]
                    scores = score(known, relation, sought, rivals)
                    gaps = scores - scores[np.arange(len(part)), np.searchsorted(rivals, true)][:, None]
                    gaps[taken[known].nonzero()] = -np.inf
                    # Equal vectors may score differently in the last digit.
                    ranks[part, sought] = 1 + (np.sum(gaps > 1e-5, axis=1) + np.sum(gaps >= -1e-5, axis=1)) / 2
        return ranks

    def _best(self, most: int, score: Scorer) -> Iterator[list[np.ndarray]]:
        ((origin, holding),) = self.pairs.holdings.items()
        for relation, (source_kind, _, target_kind) in enumerate(self.names):
            for sought in (1,) if source_kind == target_kind else (1, 0):
                rivals, taken = self._rivals(origin, relation, sought)
                askers = np.flatnonzero(holding & self._of_kind(relation, 1 - sought))
                k = min(most, len(rivals))
                for known in _pieces(askers, len(rivals)) if k else ():
                    scores = score(known, relation, sought, rivals)
                    scores[taken[known].nonzero()] = -np.inf
                    best = np.argpartition(scores, -k, axis=1)[:, -k:]
                    best = np.take_along_axis(best, np.lexsort((best, -np.take_along_axis(scores, best, 1))), 1)
                    row, place = np.nonzero(np.take_along_axis(scores, best, 1) > -np.inf)
                    ends = [known[row], rivals[best[row, place]]][:: 1 if sought else -1]
                    yield [
                        *ends,
                        *np.full((len(row), 2), (relation, sought)).T,
                        place + 1,
                        scores[row, best[row, place]],
                    ]

    def suggestions(self, most: int, score: Scorer, keys: Party) -> pa.Table:
        """For each own node and each relation that it can have, the likeliest links that the party does not list."""
        found = list(self._best(most, score)) or [[np.zeros(0, int)] * 6]
        source, target, relation, sought, rank, logit = map(np.concatenate, zip(*found, strict=True))
        ids = self.pairs.nodes.ids
        typed = "" not in self.pairs.own_ids
        columns = id_columns("src", ids.take(source), keys.source, typed=typed)
        columns |= id_columns("dst", ids.take(target), keys.target, typed=typed)
        names = [name for _, name, _ in self.names]
        if any(names):
            columns["relation"] = texts(names).take(relation)
        if typed:
            columns["for"] = texts(["dst", "src"]).take(sought)
        return pa.table(columns | {"rank": rank, "score": scipy.special.expit(logit.astype(float))})


def _pieces(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    size = max(1, _CELLS // max(width, 1))
    return (rows[start : start + size] for start in range(0, len(rows), size))


def popularity(candidates: Candidates, shown: np.ndarray, ranked: np.ndarray) -> np.ndarray:
    """The task's scores from nothing but how many training links of the relation each end has."""
    sides = candidates.sides
    relation = candidates.relation
    pairs = candidates.pairs
    shape = len(candidates.names), len(pairs.nodes)
    degrees = [scipy.sparse.csr_array((np.ones(shown.sum()), (relation[shown], side[shown])), shape) for side in sides]
    degrees = degrees if pairs.directed else [degrees[0] + degrees[1]] * 2

    def score(known: np.ndarray, relation: int, sought: int, rivals: np.ndarray) -> np.ndarray:
        return np.tile(degrees[sought][[relation]].toarray()[:, rivals], (len(known), 1))

    scores = np.zeros((len(relation), 3))
    scores[:, 0] = 1 - 1 / ((degrees[0][relation, sides[0]] + 1) * (degrees[1][relation, sides[1]] + 1))
    scores[ranked, 1:] = candidates.ranks(ranked, score)
    return scores
