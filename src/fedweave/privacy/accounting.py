"""From noise to epsilon and back, by dp-accounting's privacy loss distributions. A neighbour adds or removes a unit."""

import importlib.util
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fedweave.errors import InputError


class Spend(NamedTuple):
    """`steps` Gaussian releases, each of a Poisson sample."""

    noise: float
    """The deviation over the sensitivity."""
    rate: float = 1.0
    steps: int = 1


def require_accountant() -> None:
    if importlib.util.find_spec("dp_accounting") is None:
        raise InputError("privacy.epsilon needs the extra fedweave[dp]; in a clone: pip install '.[dp]'")


def _rough_size(spends: Iterable[Spend]) -> float:
    """About the deviation of the privacy loss."""
    return math.sqrt(
        sum(one.steps * min(one.rate**2 * math.expm1(min(one.noise**-2, 50)), one.noise**-2) for one in spends)
    )


@lru_cache(maxsize=256)
def _epsilon(spends: tuple[Spend, ...], delta: float) -> float:
    require_accountant()
    import dp_accounting
    from dp_accounting.pld import privacy_loss_distribution

    size = _rough_size(spends)
    if all(one.rate == 1 for one in spends):
        return float(dp_accounting.get_epsilon_gaussian(1 / size, delta))
    # Any grid gives an upper bound. This one is tight for a small loss, and quick for a large one.
    reach = max(np.logaddexp(0, math.log(one.rate) + 10 / one.noise) - math.log1p(one.rate) for one in spends)
    grid = max(1e-3 * min(size, 1), 1e-3 * size / 3, float(reach) / 1e4)
    parts = [
        privacy_loss_distribution.from_gaussian_mechanism(
            one.noise, sampling_prob=one.rate, value_discretization_interval=grid
        ).self_compose(one.steps)
        for one in spends
    ]
    for part in parts[1:]:
        parts[0] = parts[0].compose(part)
    return float(parts[0].get_epsilon_for_delta(delta))


def epsilon_of(spends: Iterable[Spend], delta: float) -> float:
    steps: dict[tuple[float, float], int] = {}
    for one in spends:
        steps[one.noise, one.rate] = steps.get((one.noise, one.rate), 0) + one.steps
    merged = tuple(Spend(*key, count) for key, count in sorted(steps.items()) if count)
    return _epsilon(merged, delta) if merged else 0.0


@lru_cache(maxsize=256)
def noise_for(epsilon: float, delta: float, *, rate: float = 1.0, steps: int = 1, beside: Spend | None = None) -> float:
    """Nearly the least noise with which these steps, and what is spent `beside` them, stay within the budget."""
    require_accountant()
    import dp_accounting

    whole = float(dp_accounting.get_sigma_gaussian(epsilon, delta))
    if rate == 1 and beside is None:
        return whole * math.sqrt(steps) * (1 + 1e-6)
    # The central limit (Bu et al., 2020) gives a close start, and the accountant has the last word.
    noise = math.log1p((whole * rate) ** -2 / steps) ** -0.5
    low = 0.0
    high = math.inf
    slope = -1.0 - min(noise**-2, 2.0)
    last = None
    for _ in range(60):
        ratio = epsilon_of([Spend(noise, rate, steps), *([beside] if beside else [])], delta) / epsilon
        low, high = (noise, high) if ratio > 1 else (low, noise)
        if 0.996 <= ratio <= 1 or high < 1.0005 * low:
            break
        excess = math.log(max(ratio, 1e-3) / 0.998)
        if last:
            slope = min((excess - last[1]) / math.log(noise / last[0]), -0.1)
        last = (noise, excess)
        noise = noise * math.exp(min(max(-excess / slope, -0.7), 0.7))
        if not low < noise < high:
            noise = math.sqrt(low * high)
    if high == math.inf:
        raise InputError("privacy.epsilon: no noise is enough for so many steps; raise it, or privacy.delta")
    return high
