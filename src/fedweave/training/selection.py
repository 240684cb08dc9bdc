"""Which parties train in a round."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fedweave.store.checkpoint import LoopState
from fedweave.training.plan import Plan

_PURPOSE = 2**32 - 1
"""Sets the seeds of these draws apart from any party's."""


def _drawn(plan: Plan, parties: Sequence[str], count: int, number: int, chances: np.ndarray | None = None) -> list[str]:
    rng = np.random.default_rng(plan.config.seed_for(plan.stage.number, _PURPOSE, number))
    return [parties[index] for index in sorted(rng.choice(len(parties), min(count, len(parties)), False, chances))]


def _highest(scores: Mapping[str, float], count: int) -> list[str]:
    best = set(sorted(scores, key=lambda party: -scores[party])[:count])
    return [party for party in scores if party in best]


def uniform(plan: Plan, parties: Sequence[str], number: int) -> list[str]:
    assert plan.cohort is not None
    return _drawn(plan, parties, plan.cohort, number)


def power_of_choice(
    plan: Plan, parties: Sequence[str], number: int, losses_of: Callable[[list[str]], Mapping[str, float]]
) -> list[str]:
    """Cho et al., 2020: of twice as many candidates, drawn by their rows, those with the highest loss."""
    assert plan.cohort is not None
    shares = np.array([plan.stage.share(party) for party in parties])
    return _highest(losses_of(_drawn(plan, parties, 2 * plan.cohort, number, shares / shares.sum())), plan.cohort)


def quality_and_load(plan: Plan, parties: Sequence[str], state: LoopState) -> list[str]:
    """After FedVision (Liu et al., 2020): a low loss and a short turn count for a party, and so does waiting.

    Loss and seconds are those of its last turn, each scaled to [0, 1] over the parties, and 1 if it missed that
    turn. Waiting is counted in fair turns and has no limit, so nobody is left out for good. A party that has
    never been asked goes first.
    """
    assert plan.cohort is not None
    scores = dict.fromkeys(parties, np.inf)
    reports = state.notes.get("reports", {})
    known = [party for party in parties if party in reports]
    if known:
        table = np.array([reports[party] for party in known], float)
        costs = table[:, :2] - np.fmin.reduce(table[:, :2])
        waited = state.round - table[:, 2]
        # Clocks differ in their last bits, which must not be blown up into a difference in load.
        costs = np.nan_to_num(costs / np.fmax(np.fmax.reduce(costs), 1e-3), nan=1.0)
        scores |= zip(known, waited * plan.cohort / len(parties) - costs.sum(axis=1), strict=True)
    return _highest(scores, plan.cohort)
