"""Overall test metrics across machines, from securely summed tallies. A party's own stay with it."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.errors import PartyGoneError
from fedweave.job import COORDINATOR
from fedweave.protocols.horizontal.recipe import Recipe
from fedweave.protocols.horizontal.validation import Validation
from fedweave.store.result import ARMS, Arm, Metrics

_COUNT, _TOTALS = "number of test rows", "test totals"


def _summed(recipe: Recipe, arms: Collection[Arm]) -> list[Arm]:
    """A party's own model is trained without noise, so its metrics would tell of what an epsilon protects."""
    return [arm for arm in ARMS if arm in arms and (arm != "alone" or recipe.privacy.epsilon is None)]


def share_test_totals(
    link: Link, recipe: Recipe, scores: Mapping[Arm, np.ndarray], y: np.ndarray, plain: Mapping[str, np.ndarray]
) -> None:
    """`plain` has the scores of further baselines, under the same titles at every party."""
    link.send(
        COORDINATOR,
        Kind.SCHEMA,
        _COUNT,
        {"rows": len(y), "plain": list(plain)},
        onward=[(Kind.SCHEMA, peer) for peer in link.peers],
    )
    if holders := link.recv(COORDINATOR, _COUNT)["holders"]:
        totals = Validation(recipe, holders, _TOTALS)
        for one in [*(scores[arm] for arm in _summed(recipe, scores)), *plain.values()]:
            totals.sum.contribute(link, totals.vector(one, y))


def collect_test_totals(
    link: Link, recipe: Recipe, arms: Sequence[Arm]
) -> tuple[dict[Arm, Metrics], dict[str, Metrics]]:
    """Coordinator: of the arms, and of the further baselines.

    Every metric is None if a party has left, or too few have test rows to hide each other's.
    """
    counts, plain = {}, []
    for party in link.parties:
        try:
            told = link.recv(party, _COUNT)
            counts[party], plain = told["rows"], told.get("plain", [])
        except PartyGoneError:
            continue
    holders = [party for party, rows in counts.items() if rows]
    if len(counts) < len(link.parties) or len(set(holders) - set(link.hosts)) < 2:
        holders = []
    for party in counts:
        link.send(party, Kind.SCHEMA, _COUNT, {"holders": holders})
    totals, ordered = Validation(recipe, holders, _TOTALS), _summed(recipe, arms)
    try:
        if holders:
            test = {arm: totals.metrics(totals.sum.collect(link)) for arm in ordered}
            return test, {title: totals.metrics(totals.sum.collect(link)) for title in plain}
    except PartyGoneError:
        pass
    return {arm: dict.fromkeys(recipe.task.metric_names) for arm in ordered}, {}
