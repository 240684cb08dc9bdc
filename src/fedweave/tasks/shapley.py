"""Who contributed what to a cooperative game. It knows nothing of models: a coalition's worth is given."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations
from typing import Any

import numpy as np

from fedweave.tasks.base import Task

Coalition = frozenset[int]
Worth = Callable[[Sequence[Coalition]], Sequence[float]]
"""Of many coalitions at once, so that they can travel together. Players are numbered from 0."""


@dataclass(frozen=True)
class Values:
    """By player. `shapley` adds up to the worth of all minus that of none, also when it is sampled."""

    shapley: np.ndarray
    variance: np.ndarray
    """Of the sampling. Zero where every coalition was valued."""
    leave_one_out: np.ndarray

    def by_name(self, names: Iterable[str]) -> dict[str, dict[str, float]]:
        """As a result holds them, with each player's share of a payout."""
        rows = np.stack([self.shapley, np.sqrt(self.variance), self.leave_one_out, payout(self.shapley)], axis=1)
        titles = ("shapley", "error", "leave_one_out", "payout")
        return {name: dict(zip(titles, row, strict=True)) for name, row in zip(names, rows.tolist(), strict=True)}


def is_exact(players: int, budget: int) -> bool:
    return 2**players <= budget


def _exact(players: int, worth: dict[Coalition, float]) -> np.ndarray:
    values = np.zeros(players)
    for coalition, value in worth.items():
        for player in coalition:
            values[player] += (value - worth[coalition - {player}]) / math.comb(players - 1, len(coalition) - 1)
    return values / players


def _growing(order: np.ndarray) -> list[Coalition]:
    return list(accumulate(order.tolist(), lambda before, player: before | {player}, initial=frozenset[int]()))


def share_out(players: int, worth: Worth, budget: int, rng: np.random.Generator) -> Values:
    """Exact if there are at most `budget` coalitions. Otherwise the mean over about `budget / players` random
    orders (Castro et al., 2009), and four at least; each is paired with its reverse, which lowers the variance."""
    everyone = frozenset(range(players))
    orders = []
    if is_exact(players, budget):
        asked = [frozenset(some) for size in range(players + 1) for some in combinations(range(players), size)]
    else:
        drawn = [rng.permutation(players) for _ in range(max(2, budget // (2 * players)))]
        orders = [order for one in drawn for order in (one, one[::-1])]
        asked = [*(one for order in orders for one in _growing(order)), *(everyone - {one} for one in range(players))]
    asked = list(dict.fromkeys(asked))
    known = dict(zip(asked, worth(asked), strict=True))
    leave_one_out = np.array([known[everyone] - known[everyone - {player}] for player in range(players)])
    if not orders:
        return Values(_exact(players, known), np.zeros(players), leave_one_out)
    gains = np.array([np.diff([known[one] for one in _growing(order)])[np.argsort(order)] for order in orders])
    pairs = (gains[::2] + gains[1::2]) / 2
    return Values(pairs.mean(axis=0), pairs.var(axis=0, ddof=1) / len(pairs), leave_one_out)


def payout(values: np.ndarray) -> np.ndarray:
    """Shares in proportion to the positive values. All zero if nobody helped."""
    positive = np.maximum(values, 0)
    return positive / positive.sum() if positive.any() else positive


def worths(
    task: Task, coalitions: Sequence[Coalition], metrics: Sequence[float | None], losses: Sequence[float]
) -> tuple[list[float], dict[str, Any]]:
    """Each coalition's, so that more is better; and the figure used, with its value for nobody and for everyone."""
    figures = [metric for metric in metrics if metric is not None]
    name = task.metric
    sign = task.sign
    if len(figures) < len(metrics):  # Such as AUC, if the validation rows are all of one class.
        figures = list(losses)
        name = "loss"
        sign = -1
    start = figures[coalitions.index(frozenset())]
    end = figures[coalitions.index(max(coalitions, key=len))]
    return [sign * figure for figure in figures], {"metric": name, "start": start, "end": end}
