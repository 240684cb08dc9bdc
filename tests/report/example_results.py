"""Hand-built results for the report's tests."""

import math
import random

from fedweave.store.result import (
    Comparison,
    Counts,
    Curve,
    Difference,
    Disclosure,
    PartyResult,
    Result,
    Spreading,
    Tolerance,
    Traffic,
)

MARKUP = '<img src=x onerror="alert(1)"></title><script>alert(2)</script>'
AWKWARD_NAMES = [MARKUP, "Genossenschaftsbank" * 6, "北方银行股份有限公司", "بنك الجنوب"]
TOPICS = {"sealed": "masked updates", "schema": "column names", "totals": "model updates"}


def difference(value, margin, higher_is_better=True):
    outcome = "unclear" if abs(value) <= margin else "better" if (value > 0) == higher_is_better else "worse"
    return Difference(value=value, low=value - margin, high=value + margin, outcome=outcome)


def curve(rng, rounds, start, end):
    progress = [1 - math.exp(-8 * index / max(rounds, 1)) for index in range(rounds + 1)]
    metric = [(start + (end - start) * done) * rng.gauss(1, 0.004) for done in progress]
    best = max(metric) if end > start else min(metric)
    return Curve(
        train_loss=[1.9 - 1.7 * end / max(start, end) * done * rng.gauss(1, 0.01) for done in progress],
        validation_loss=[1.9 - min(end, 1) * 1.5 * done for done in progress],
        validation_metric=metric,
        best_round=metric.index(best),
    )


def example(
    gains=None,
    *,
    metric="accuracy",
    unit=1.0,
    kinds=("schema", "totals", "scores"),
    rounds=60,
    compare=True,
    **changes,
):
    """Federated scores 0.8 units everywhere; alone scores less by the party's gain, or more for an error.

    Intervals are 0.03 units to each side. A gain of None makes the party's metrics undefined.
    """
    gains = {"north": 0.2, "south": 0.1, "west": 0.15} if gains is None else gains
    rng = random.Random(0)
    higher = metric not in ("rmse", "mae")
    step = unit if higher else -unit

    def figures(gain):
        arms = {"alone": gain or 0, "federated": 0, "pooled": -0.004} if compare else {"federated": 0}
        names = [metric, "macro_f1", "auc", "average_precision", "ks"] if higher else [metric, "mae"]
        test = {arm: dict.fromkeys(names, None if gain is None else 0.8 * unit - by * step) for arm, by in arms.items()}
        comparison = Comparison(
            against_alone=None if gain is None else difference(gain * step, 0.03 * unit, higher),
            against_pooled=None if gain is None else difference(-0.004 * step, 0.01 * unit, higher),
        )
        return {"test": test, "comparison": comparison if compare else None}

    def told(receivers, kinds):
        return [
            Disclosure(
                kind=kind,
                to=to,
                bytes=int(10 ** rng.uniform(2, 7)),
                messages=61,
                topics=[TOPICS.get(kind, kind)],
            )
            for to in receivers
            for kind in kinds
        ]

    parties = {
        name: PartyResult(
            **figures(gain),
            counts=Counts(nodes=12000, train=1400, val=500, test=1000, edges=48210, cross_edges=9120),
            bytes_sent=12_345_678,
            disclosed=told([other for other in gains if other != name], kinds) + told(["coordinator"], ["sealed"]),
            trained_alone=True if compare else None,
        )
        for name, gain in gains.items()
    }
    known = [gain for gain in gains.values() if gain is not None]
    start = (0.2 if higher else 2) * unit
    ends = {"federated": 0.0}
    if compare:
        ends |= {"pooled": -0.02} | {f"alone/{name}": gain or 0 for name, gain in gains.items()}
    fields = {
        **figures(sum(known) / len(known) if known else None),
        "version": "0.1.0",
        "task": "node-classification" if higher else "node-regression",
        "model": "gcn",
        "cross_edges": "scores",
        "metric": metric,
        "higher_is_better": higher,
        "seconds": {"federated": 4.1},
        "parties": parties,
        "coordinator": Traffic(bytes_sent=3_000_000, disclosed=told(gains, ["sealed"])),
        "tolerance": Tolerance(value=0.02 * unit, declared=False, met=True, certain=True) if compare else None,
        "curves": {key: curve(rng, rounds, start, 0.8 * unit - by * step) for key, by in ends.items()},
        "spreading": Spreading(method="spread", own_share=0.2, validation={"none": 0.7 * unit, "spread": 0.8 * unit}),
        "settings": {"seed": 0, "data": {"ignore": [], "weight": None}, "training": {"rounds": rounds}},
    }
    return Result(**fields | changes)


def with_party(result, name, **changes):
    parties = result.parties | {name: result.parties[name].model_copy(update=changes)}
    return result.model_copy(update={"parties": parties})


def without_test_rows(result, *names):
    for name in names:
        result = with_party(result, name, counts=result.parties[name].counts.model_copy(update={"test": 0}))
    return result


def awkward():
    """Markup in every place that holds a user's text, with long and non-Latin names."""
    result = example(
        dict(zip(AWKWARD_NAMES, [-0.1, 0.4, 0.01, None], strict=True)),
        kinds=("totals", "raw", MARKUP),
        model=MARKUP,
        positive=MARKUP,
        warnings=[MARKUP, "x" * 300],
        settings={MARKUP: {"ignore": [MARKUP, "y" * 300]}},
        spreading=Spreading(method="refit", validation={MARKUP: None}),
    )
    return with_party(result, MARKUP, dp=[{"unit": MARKUP, "observer": MARKUP, "epsilon": 3.0, "delta": 1e-5}])


def crowd(count, **options):
    rng = random.Random(1)
    return example({f"bank-{index:03}": rng.gauss(0.08, 0.07) for index in range(count)}, **options)


def continued(gains=None, **options):
    """A run from an earlier model, without other baselines. `gains` are over that model."""
    result = example(gains, **options)

    def renamed(part):
        test = {"previous": part.test["alone"], "federated": part.test["federated"]}
        return {"test": test, "comparison": Comparison(against_previous=part.comparison.against_alone)}

    parties = {name: party.model_copy(update=renamed(party)) for name, party in result.parties.items()}
    curves = {"federated": result.curves["federated"]}
    return result.model_copy(update=renamed(result) | {"parties": parties, "tolerance": None, "curves": curves})


def at_site(result, name):
    """The same run as one site sees it."""
    party = result.parties[name]
    own = {
        "test": {arm: metrics for arm, metrics in party.test.items() if arm != "pooled"},
        "comparison": party.comparison and party.comparison.model_copy(update={"against_pooled": None}),
    }
    view = {
        "scope": "site",
        "members": list(result.parties),
        "parties": {name: party.model_copy(update=own)},
        "coordinator": Traffic(bytes_sent=0, disclosed=[]),
        "curves": {key: one for key, one in result.curves.items() if key == f"alone/{name}"},
    }
    return result.model_copy(update=own | view | {"tolerance": None, "spreading": None})


def at_coordinator(result):
    """The same run as the coordinator sees it."""
    view = {
        "scope": "coordinator",
        "approximate": True,
        "members": list(result.parties),
        "parties": {},
        "test": {arm: metrics for arm, metrics in result.test.items() if arm != "pooled"},
        "curves": {key: one for key, one in result.curves.items() if key in ("federated", "refit")},
    }
    return result.model_copy(update=view | {"comparison": None, "tolerance": None})
