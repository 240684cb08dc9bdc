"""The figures that the verdict rests on: no row is ranked against another party's, and no copy is tested."""

from dataclasses import replace

import numpy as np

from fedweave.core.evaluation import Measured, Verdict, tolerance_of
from fedweave.core.feature import Feature
from fedweave.core.outcome import RunOutcome
from fedweave.data.splits import NONE
from fedweave.store.result import Headline, PartyHeadline

_ENOUGH_ROWS = 100
"""Where most test rows are copies, a figure needs this many others."""


def without_copies(feature: Feature, run: RunOutcome) -> tuple[RunOutcome, dict[str, int]]:
    """The run with no test row that is a copy of a training row, and by party how many were."""
    parties = dict(run.parties)
    counts = {}
    for name, copies in feature.copies(run.parties).items():
        if copies.tested.any():
            split = np.where(copies.tested, NONE, parties[name].split).astype(np.int8)
            parties[name] = replace(parties[name], split=split)
            counts[name] = int(copies.tested.sum())
    return replace(run, parties=parties), counts


def measure_variants(feature: Feature, run: RunOutcome) -> dict[str, Measured]:
    return {title: feature.measure(run.variant(title)) for title in run.ending.fit.variants}


def _test_rows(feature: Feature, run: RunOutcome, measured: Measured) -> dict[str, int]:
    return {
        name: feature.counts(run.parties[name]).test if verdict.rows is None else verdict.rows
        for name, verdict in measured.parties.items()
    }


def _figures(run: RunOutcome, measured: Measured, variants: dict[str, Measured]) -> Headline:
    verdict = measured.within or measured.overall
    others = {title: (one.within or one.overall).test["federated"] for title, one in variants.items()}
    return Headline(
        within_parties=measured.within is not None,
        test=verdict.test,
        comparison=verdict.comparison,
        tolerance=tolerance_of(run, verdict),
        variants=others | measured.variants,
    )


def _blank(verdict: Verdict) -> Verdict:
    return Verdict({arm: dict.fromkeys(metrics) for arm, metrics in verdict.test.items()})


def headline(feature: Feature, run: RunOutcome, measured: Measured, variants: dict[str, Measured]) -> Headline:
    """`measured` and `variants` are on all test rows."""
    fresh, found = without_copies(feature, run)
    if not found:
        return _figures(run, measured, variants)
    remeasured = feature.measure(fresh)
    before = _test_rows(feature, run, measured)
    left = _test_rows(feature, fresh, remeasured)
    copies = sum(before.values()) - sum(left.values())
    too_few = sum(left.values()) < min(copies, _ENOUGH_ROWS)
    if too_few:
        remeasured = Measured(_blank(measured.overall), {name: _blank(one) for name, one in measured.parties.items()})
    parties = {
        name: PartyHeadline(rows=left[name], copies=before[name] - left[name], test=one.test, comparison=one.comparison)
        for name, one in remeasured.parties.items()
    }
    figures = _figures(run, remeasured, {} if too_few else measure_variants(feature, fresh))
    return figures.model_copy(update={"copies": copies, "parties": parties, "mostly_copies": too_few})
