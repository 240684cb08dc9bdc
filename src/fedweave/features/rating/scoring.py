"""Predictions and recommendations on the devices, and their metrics. Nothing is sent.

A party's own part of the model holds what its devices remember: their ratings and their neighbours. A file to score
adds to that, so a new user, or a new rating, counts at once. A new item has the prior of an item that nobody has rated.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
from torch import Tensor

from fedweave.data import digests
from fedweave.data.party import PartyData
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.features.rating.data import SCALE, Named, Ratings
from fedweave.features.rating.items import MOST_SCORES, appeal
from fedweave.features.rating.model import Devices, FedGNN, Items, Shared, rate, rate_all
from fedweave.features.rating.settings import LAYERS, Layer
from fedweave.settings.base import Settings
from fedweave.settings.tables import Report
from fedweave.tasks.base import Metrics, Tally, Totals
from fedweave.tasks.regression import Regression
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import Prediction

TOP = 10
_DISCOUNTS = 1 / np.log2(np.arange(TOP) + 2)

TRAINED = ("rows", "variances", "weights")
"""The arrays of a model that change from round to round."""


def ranking_terms(best: np.ndarray, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """For each pair of a user and a relevant item: its part of that user, of their recall, and of their NDCG.

    Args:
        best: for each user, the items that are recommended, best first.
    """
    hits = best[users, :TOP] == items[:, None]
    relevant = np.bincount(users)[users]
    gains = hits @ _DISCOUNTS[: hits.shape[1]] / _DISCOUNTS.cumsum()[np.minimum(relevant, TOP) - 1]
    return np.stack([1 / relevant, hits.any(axis=1) / relevant, gains], axis=1)


def ranking_metrics(total: np.ndarray) -> Metrics:
    """From the sum of `ranking_terms`."""
    users, recall, ndcg = map(float, total)
    found = users > 0.5
    return {"recall_at_10": recall / users if found else None, "ndcg_at_10": ndcg / users if found else None}


class Rating(Regression):
    """A row's scores are its predicted rating, and then its `ranking_terms` or zeros."""

    metric_names = ("rmse", "mae", "recall_at_10", "ndcg_at_10")

    def __init__(self, *terms: Any) -> None:
        super().__init__(*terms)
        self._errors = Regression(*terms)
        self.width = 4

    def guess(self) -> np.ndarray:
        return np.append(self.means, np.zeros(3))

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        ranks = Tally(np.broadcast_to(np.arange(3), (len(y), 3)), scores[:, 1:], (3,))
        return self._errors.tallies(scores[:, :1], y, exact=exact) | {"ranks": ranks}

    def measure(self, totals: Totals) -> Metrics:
        return super().measure(totals) | ranking_metrics(totals["ranks"])

    def details(self, scores: np.ndarray, y: np.ndarray, report: Report) -> dict[str, Any]:
        return super().details(scores[:, :1], y, report)

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        return {"prediction": scores[:, 0]}


def network_of(job: Settings) -> FedGNN:
    layer: Layer = job.model.name if job.model.name in LAYERS else "gat"
    return FedGNN(layer, job.model.hidden + 1, expands=job.model.neighbours > 0)


def as_tensor(digests: np.ndarray) -> Tensor:
    return torch.tensor(digests.view(np.int64))


def as_digests(stored: Tensor) -> np.ndarray:
    return stored.numpy().view(np.uint64)


def shared_of(job: Settings, weights: Mapping[str, Tensor]) -> Shared:
    return Shared(network_of(job), weights["weights"], Items(weights["rows"], weights["variances"], weights["counts"]))


def table_rows(items: np.ndarray, catalogue: np.ndarray) -> np.ndarray:
    """For digests. One that is not in the catalogue gets the table's last row."""
    return digests.find(items, catalogue) % (len(catalogue) + 1)


@dataclass(frozen=True)
class Scale:
    mean: float
    deviation: float
    low: float
    high: float

    @classmethod
    def of(cls, config: TrainingConfig) -> "Scale":
        assert config.schema.labels.scalings is not None
        (scaling,) = config.schema.labels.scalings
        return cls(scaling.mean, scaling.deviation or 1.0, *config.schema.facts[SCALE])

    def standardised(self, ratings: np.ndarray) -> np.ndarray:
        return (ratings - self.mean) / self.deviation

    def restored(self, values: Tensor) -> np.ndarray:
        return (values.double().numpy() * self.deviation + self.mean).clip(self.low, self.high)


def memory(data: PartyData, neighbours: Tensor | None) -> dict[str, Tensor]:
    """Of a test row only the pair is kept, so that it stays a test row."""
    ratings: Ratings = data.content
    rows = data.rows(TRAIN) | data.rows(VAL) | data.rows(TEST)
    own = {
        "rated by": as_tensor(ratings.users.by_row[rows]),
        "rated": as_tensor(ratings.items.by_row[rows]),
        "ratings": torch.tensor(np.where(data.split == TEST, np.nan, ratings.values)[rows]),
        "split": torch.tensor(data.split[rows]),
    }
    return own | ({} if neighbours is None else {"users": as_tensor(ratings.users.digests), "neighbours": neighbours})


def _remembered_pairs(own: Mapping[str, Tensor]) -> np.ndarray:
    return digests.of_pairs(as_digests(own["rated by"]), as_digests(own["rated"]), directed=True)


def known_split(data: PartyData, own: Mapping[str, Tensor]) -> np.ndarray:
    """The file's split, in which the rows that training held out still are."""
    if not own:
        return data.split
    before = np.append(own["split"].numpy(), TRAIN)[digests.find(data.content.pairs, _remembered_pairs(own))]
    held = (before == VAL) | ((before == TEST) & (data.keys.split not in data.column_names))
    return np.where(held & (data.split == TRAIN), before, data.split).astype(np.int8)


@dataclass(frozen=True)
class History:
    """The training and validation ratings of a file's users."""

    count: int
    users: np.ndarray
    items: np.ndarray
    """Digests."""
    ratings: np.ndarray
    trains: np.ndarray

    @classmethod
    def of(cls, data: PartyData, split: np.ndarray, own: Mapping[str, Tensor] | None = None) -> "History":
        """What the file says of a pair takes the place of what is remembered."""
        file: Ratings = data.content
        parts = [(file.users.codes, file.items.by_row, file.values, split)]
        if own:
            kept = digests.find(_remembered_pairs(own), file.pairs[~np.isnan(file.values)]) < 0
            users = np.where(kept, digests.find(as_digests(own["rated by"]), file.users.digests), -1)
            parts.append((users, as_digests(own["rated"]), own["ratings"].numpy(), own["split"].numpy()))
        users, items, ratings, split = map(np.concatenate, zip(*parts, strict=True))
        rows = (users >= 0) & ~np.isnan(ratings) & np.isin(split, (TRAIN, VAL))
        return cls(len(file.users.names), users[rows], items[rows], ratings[rows], split[rows] == TRAIN)

    def devices(self, config: TrainingConfig, catalogue: np.ndarray, rows: np.ndarray) -> Devices:
        items = self.items[rows]
        ratings = Scale.of(config).standardised(self.ratings[rows])
        return Devices(self.count, self.users[rows], items, table_rows(items, catalogue), ratings, config.dtype)

    def means(self, otherwise: float) -> np.ndarray:
        counts = np.bincount(self.users, minlength=self.count)
        return np.where(counts > 0, np.bincount(self.users, self.ratings, self.count) / counts.clip(1), otherwise)

    def best(self, candidates: np.ndarray, merit: Callable[[slice], Tensor], count: int) -> np.ndarray:
        """For each user, the positions of the unrated candidates with the most merit, and then -1."""
        places = digests.find(self.items, candidates)
        where = self.users[places >= 0], places[places >= 0]
        seen = scipy.sparse.csr_array((np.ones(len(where[0])), where), (self.count, len(candidates)))
        size = max(1, MOST_SCORES // max(1, len(candidates)))
        found = []
        for users in (slice(start, start + size) for start in range(0, self.count, size)):
            merits = merit(users)
            merits[tuple(torch.tensor(index, dtype=torch.long) for index in seen[users].nonzero())] = -torch.inf
            values, positions = merits.topk(min(count, len(candidates)))
            found.append(positions.masked_fill(values == -torch.inf, -1))
        return torch.cat(found).numpy()

    def ranked(self, data: PartyData, split: np.ndarray, candidates: np.ndarray, best: np.ndarray) -> np.ndarray:
        """Each row's `ranking_terms`. A test item is relevant if it is rated no lower than its user's mean."""
        file: Ratings = data.content
        rows = np.flatnonzero((split == TEST) & (file.values >= self.means(-np.inf)[file.users.codes] - 1e-9))
        rows = rows[digests.occurrence(file.pairs[rows]) == 0]
        terms = np.zeros((len(split), 3))
        items = table_rows(file.items.by_row[rows], candidates)
        terms[rows] = ranking_terms(best, file.users.codes[rows], items)
        return terms


def on_offer(data: PartyData, split: np.ndarray) -> pa.Array:
    """The file's items. One that only test rows name is left out, or a small file would give its answers away."""
    return data.content.items.names.take(np.unique(data.content.items.codes[split != TEST]))


def _heads(devices: Devices, shared: Shared, users: Named, own: Mapping[str, Tensor]) -> Tensor:
    if "neighbours" in own:
        padded = torch.cat([own["neighbours"], torch.zeros_like(own["neighbours"][:1])])
        devices.meet(padded[digests.find(users.digests, as_digests(own["users"]))])
    return devices.heads(devices.vectors(shared))


def score(
    config: TrainingConfig,
    data: PartyData,
    weights: Mapping[str, Tensor],
    own: Mapping[str, Tensor],
    offered: list[str],
) -> Prediction:
    """A device also learns from its validation ratings, except to score those very rows.

    Items are ranked by the chance that the user rates one at all, times the chance that they rate it above their mean.

    Args:
        offered: the items to recommend among, besides those of the file.
    """
    file: Ratings = data.content
    shared = shared_of(config.job, weights)
    catalogue = as_digests(weights["items"])
    scale = Scale.of(config)
    split = known_split(data, own)
    history = History.of(data, split, own)
    candidates = Named.of(pa.concat_arrays([pa.array(offered, file.items.names.type), on_offer(data, split)]))
    places = table_rows(candidates.digests, catalogue)
    rows = shared.items.rows[places]
    counts = shared.items.counts[places]

    devices = history.devices(config, catalogue, np.ones_like(history.trains))
    heads = _heads(devices, shared, file.users, own)
    by_row = heads[file.users.codes]
    validates = split == VAL
    if validates.any():
        unaware = _heads(history.devices(config, catalogue, history.trains), shared, file.users, own)
        by_row[validates] = unaware[file.users.codes[validates]]
    predictions = scale.restored(rate(by_row, shared.items.rows[table_rows(file.items.by_row, catalogue)]))

    above = heads.clone()
    above[:, -1] -= torch.tensor(scale.standardised(history.means(scale.mean))).to(above)
    above *= 1.7 / (heads[:, -2:-1] * (shared.weights[0] / 2).exp())  # A logistic curve stands in for the normal one.

    together = weights["habits"]
    degrees = torch.tensor(devices.degrees).to(rows)
    summaries = torch.tensor(devices.rated(len(together)) @ together.numpy()).to(rows)

    def merit(users: slice) -> Tensor:
        liking = rate_all(above[users], rows).sigmoid_()
        return liking.mul_(appeal(summaries[users], degrees[users], together[places], counts))

    count = config.model.suggestions
    best = history.best(candidates.digests, merit, max(count, TOP))
    users, ranks = np.nonzero(best[:, :count] >= 0)
    items = best[users, ranks]
    columns = {"user": file.users.names.take(users), "rank": ranks + 1, "item": candidates.names.take(items)}
    table = pa.table(columns | {"prediction": scale.restored(rate(heads[users], rows[items]))})
    scores = np.column_stack([predictions, history.ranked(data, split, candidates.digests, best)])
    return Prediction(scores, {"recommendations.csv": table} if count else {})
