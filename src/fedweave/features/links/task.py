"""Link prediction. A row is a link or a non-link, with three scores.

The first is the probability of a link. For a true link the others may be the filtered ranks of its source
and of its target among the nodes that could stand there; they are 0 where it is not ranked.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor
from torch.nn import functional

from fedweave.features.links.settings import RANKING
from fedweave.settings.tables import Report, Training
from fedweave.tasks.base import Metrics, Tally, Task, Totals
from fedweave.tasks.counting import rank_curves, rank_metrics, rank_tally

_HITS = (1, 3, 10)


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
