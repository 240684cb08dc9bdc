"""What a rating model has to beat: each user's own mean, a model of biases alone, and the most popular items."""

import numpy as np
import torch

from fedweave.data.party import PartyData
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.features.rating.data import Ratings
from fedweave.features.rating.scoring import TOP, History, ranking_metrics
from fedweave.tasks.base import Metrics

_PENALTIES = [(users, items) for users in (2.0, 5.0) for items in (2.0, 5.0, 15.0)]
_USUAL = (5.0, 5.0)
_SWEEPS = 10


def own_means(data: PartyData, otherwise: float) -> np.ndarray:
    return History.of(data, data.split).means(otherwise)[data.content.users.codes]


def _biases(file: Ratings, rows: np.ndarray, penalties: tuple[float, float]) -> np.ndarray:
    """The mean plus a user's and an item's bias, by ridge regression on these rows."""
    users = file.users.codes[rows]
    items = file.items.codes[rows]
    values = file.values[rows]
    sizes = (len(file.users.names), len(file.items.names))
    centred = values - values.mean()
    by_user = np.bincount(users, minlength=sizes[0]) + penalties[0]
    by_item = np.bincount(items, minlength=sizes[1]) + penalties[1]
    of_user = np.zeros(sizes[0])
    for _ in range(_SWEEPS):
        of_item = np.bincount(items, centred - of_user[users], sizes[1]) / by_item
        of_user = np.bincount(users, centred - of_item[items], sizes[0]) / by_user
    return (values.mean() + of_user[file.users.codes] + of_item[file.items.codes]).clip(values.min(), values.max())


def biases_alone(data: PartyData) -> np.ndarray:
    """The validation rows choose the penalties, and are then fitted too."""
    file = data.content
    train = data.rows(TRAIN)
    val = data.rows(VAL)

    def error(penalties: tuple[float, float]) -> float:
        return float(np.square(_biases(file, train, penalties) - file.values)[val].sum())

    return _biases(file, train | val, min(_PENALTIES, key=error) if val.any() else _USUAL)


def simple_baselines(data: PartyData, whose: str) -> dict[str, Metrics]:
    """Their test metrics, by a readable name. Empty without rows to train and to test on."""
    file = data.content
    train = data.rows(TRAIN)
    test = data.rows(TEST)
    if not (train.any() and test.any()):
        return {}
    predictions = {
        "Each user's own mean": own_means(data, file.values[train].mean()),
        f"Biases alone, {whose}": biases_alone(data),
    }
    found: dict[str, Metrics] = {}
    for name, predicted in predictions.items():
        errors = (predicted - file.values)[test]
        found[name] = {"rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(np.abs(errors).mean())}
    history = History.of(data, data.split)
    counts = torch.tensor(np.bincount(file.items.codes[train], minlength=len(file.items.names)), dtype=torch.float32)
    best = history.best(file.items.digests, lambda users: counts.repeat(len(range(history.count)[users]), 1), TOP)
    return found | {
        "The most rated items": ranking_metrics(history.ranked(data, data.split, file.items.digests, best).sum(axis=0))
    }
