"""Overall test metrics across machines, from securely summed tallies. A party's own stay with it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.crypto.rings import WIDE
from fedweave.errors import PartyGoneError
from fedweave.names import COORDINATOR
from fedweave.store.result import ACROSS_ROWS, ARMS, Arm, Headline, Metrics
from fedweave.training.config import TrainingConfig
from fedweave.training.validation import ValidationTotals

_COUNT = "number of test rows"
_TOTALS = "test totals"
_DEFINED = "which test metrics are defined"
_FEWEST_BINS = 10
"""Of `privacy.min_count` rows each. With fewer, ties would decide a rank metric."""


def _summed(config: TrainingConfig, arms: Collection[Arm]) -> list[Arm]:
    """A party's own model is trained without noise, so its metrics would tell of what an epsilon protects."""
    return [arm for arm in ARMS if arm in arms and (arm != "alone" or config.privacy.epsilon is None)]


def _short_sum(config: TrainingConfig, holders: Collection[str]) -> SecureSum:
    return SecureSum(_TOTALS, holders, WIDE, masked=config.privacy.secure_aggregation, shared=False)


def _ranking(config: TrainingConfig) -> list[str]:
    return [name for name in config.task.metric_names if name in ACROSS_ROWS]


def _measured(link: Link, config: TrainingConfig, totals: ValidationTotals, rows: int) -> Metrics:
    metrics = totals.metrics(totals.sum.collect(link))
    least = config.privacy.min_count
    return metrics | dict.fromkeys(_ranking(config) if least > 1 and rows < _FEWEST_BINS * least else ())


def _share_headline(
    link: Link, config: TrainingConfig, holders: list[str], scores: Sequence[np.ndarray], y: np.ndarray, copies: int
) -> None:
    """First whether the party's own rank metrics are defined, and then those that enough parties have."""
    names = _ranking(config)
    measured = [config.task.metrics(one, y) for one in scores]
    own = np.array([[metrics[name] for name in names] for metrics in measured], float)
    defined = ~np.isnan(own).any(axis=0)
    hides = defined & (link.name not in link.hosts)
    told = copies if len(y) and config.privacy.epsilon is None else 0  # The count depends on the training rows.
    _short_sum(config, holders).contribute(link, np.array([told, *defined, *hides], float))
    terms = link.recv(COORDINATOR, _DEFINED)
    if not terms or not names:
        return
    mass = config.task.row_weights(y).sum()
    weights = np.where(defined & terms["shown"], np.where(terms["by all"], mass, 1), 0)
    _short_sum(config, holders).contribute(link, np.append(weights, np.nan_to_num(own) * weights))


def _tell(link: Link, terms: Mapping[str, np.ndarray]) -> None:
    for party in link.parties:
        with suppress(PartyGoneError):
            link.send(party, Kind.SCHEMA, _DEFINED, dict(terms))


def _collect_headline(
    link: Link, config: TrainingConfig, holders: list[str], test: dict[Arm, Metrics], counts: np.ndarray
) -> Headline:
    """Where a party's test rows have one class, the others weigh alike: a sum of their rows would name it."""
    names = _ranking(config)
    defined, hiding = counts[1:].reshape(2, len(names))
    _tell(link, {"shown": hiding >= 2, "by all": defined == len(holders)})
    if not names:
        return Headline(within_parties=False, copies=int(counts[0]), test=test)
    weights, *totals = _short_sum(config, holders).collect(link).reshape(1 + len(test), len(names))
    within = {arm: dict(metrics) for arm, metrics in test.items()}
    for metrics, sums in zip(within.values(), totals, strict=True):
        for name, total, weight in zip(names, sums, weights, strict=True):
            metrics[name] = float(total / weight) if weight else None
    return Headline(within_parties=True, copies=int(counts[0]), test=within)


def share_test_totals(
    link: Link,
    config: TrainingConfig,
    scores: Mapping[Arm, np.ndarray],
    y: np.ndarray,
    plain: Mapping[str, np.ndarray],
    copies: int,
) -> None:
    """`plain` has the scores of further baselines, under the same titles at every party. `copies` counts the
    test rows that are copies of the party's own training rows."""
    link.send(
        COORDINATOR,
        Kind.SCHEMA,
        _COUNT,
        {"rows": len(y), "plain": list(plain)},
        onward=[(Kind.SCHEMA, peer) for peer in link.peers],
    )
    holders = link.recv(COORDINATOR, _COUNT)["holders"]
    if holders:
        totals = ValidationTotals(config, holders, _TOTALS)
        summed = [scores[arm] for arm in _summed(config, scores)]
        for one in [*summed, *plain.values()]:
            totals.sum.contribute(link, totals.vector(one, y))
        _share_headline(link, config, holders, summed, y, copies)


def collect_test_totals(
    link: Link, config: TrainingConfig, arms: Sequence[Arm]
) -> tuple[dict[Arm, Metrics], dict[str, Metrics], Headline]:
    """Coordinator: of the arms, of the further baselines, and of the arms within each party.

    Every metric is None if a party has left, or too few parties or test rows are there to hide each other.
    """
    counts = {}
    plain = []
    for party in link.parties:
        try:
            told = link.recv(party, _COUNT)
            counts[party] = told["rows"]
            plain = told.get("plain", [])
        except PartyGoneError:
            continue
    holders = [party for party, rows in counts.items() if rows]
    hidden = [party for party in holders if party not in link.hosts]
    if (
        len(counts) < len(link.parties)
        or len(hidden) < 2
        or sum(counts[one] for one in hidden) < config.privacy.min_count
    ):
        holders = []
    for party in counts:
        link.send(party, Kind.SCHEMA, _COUNT, {"holders": holders})
    totals = ValidationTotals(config, holders, _TOTALS)
    ordered = _summed(config, arms)
    asked = False
    try:
        if holders:
            rows = sum(counts.values())
            test = {arm: _measured(link, config, totals, rows) for arm in ordered}
            variants = {title: _measured(link, config, totals, rows) for title in plain}
            summed = _short_sum(config, holders).collect(link).round()
            asked = True
            headline = _collect_headline(link, config, holders, test, summed)
            return test, variants, headline.model_copy(update={"variants": variants})
    except PartyGoneError:
        if not asked:
            _tell(link, {})  # The other parties wait for this.
    test = {arm: dict.fromkeys(config.task.metric_names) for arm in ordered}
    return test, {}, Headline(within_parties=False, test=test)
