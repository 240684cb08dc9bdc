"""Whole runs with moments: nothing is learnt from the test period, and a later month is scored as well as any."""

import numpy as np
import pytest
from moments_kit import KEYS, MONTHS, PERIODS, bank, by_row, with_another_future
from sklearn.metrics import roc_auc_score

import fedweave

MILD = {"sealed", "schema", "totals", "overlap", "results"}
SEALED = {"privacy": {"cross_edges": "sealed"}}


def rows(source, model):
    keys = {"task": "classification", "parties": source.tables(), "data": PERIODS}
    return keys | {"model": {"name": model}, "training": {"rounds": 3}}


def nodes(source, model, *, snapshots=True, **data):
    keys = {"task": "node-classification", "parties": source.parties(snapshots=snapshots), "data": KEYS | data}
    return keys | {"model": {"name": model}, "training": {"rounds": 3}}


CASES = {
    "trees on nodes": lambda source: nodes(source, "boosted-trees"),
    "sealed trees": lambda source: nodes(source, "boosted-trees") | SEALED | {"training": {"rounds": 1}},
}
SLOW_CASES = {
    "trees on rows": lambda source: rows(source, "boosted-trees"),
    "mlp on rows": lambda source: rows(source, "mlp"),
    "linear on rows": lambda source: rows(source, "linear"),
    "trees with a table of labels": lambda source: nodes(source, "boosted-trees", snapshots=False),
    "gcn with weights": lambda source: nodes(source, "gcn", weight="amount"),
    "sage with counterparties": lambda source: nodes(source, "sage", counterparties=True),
    "gat": lambda source: nodes(source, "gat", snapshots=False),
    "sealed linear": lambda source: nodes(source, "linear", snapshots=False) | SEALED,
}
EVERY = CASES | SLOW_CASES


def _both_futures(name, folder, **options):
    # Between two parties, a sum of a network's updates would be one party's update.
    source = bank(accounts=60, parties=2 if name in CASES else 3)
    result = fedweave.run(EVERY[name](source), folder / "one", **options)
    fedweave.run(EVERY[name](with_another_future(source)), folder / "other", **options)
    return source, result


def _assert_same_past(one, other):
    before, after = by_row(one), by_row(other)
    past = before.index[before.split.isin(["train", "val"])]
    assert set(past.get_level_values("as_of")) == set(MONTHS[:3])
    assert before.score_1[past].nunique() > 2
    np.testing.assert_allclose(after.score_1[past], before.score_1[past], atol=1e-6)


@pytest.mark.parametrize("name", [*CASES, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_CASES)])
def test_the_test_period_changes_no_score_of_a_training_row_and_predict_repeats_the_run(name, tmp_path):
    source, result = _both_futures(name, tmp_path)
    _assert_same_past(tmp_path / "one", tmp_path / "other")
    assert {one.kind for party in result.parties.values() for one in party.disclosed} <= MILD

    fedweave.predict(tmp_path / "one", EVERY[name](source), tmp_path / "again")
    trained, again = by_row(tmp_path / "one"), by_row(tmp_path / "again")
    assert (
        trained.index.tolist()
        == again.index.tolist()
        == sorted(zip(source.reviews.id, source.reviews.month, strict=True))
    )
    assert again.split.tolist() == trained.split.tolist()
    np.testing.assert_allclose(again.score_1, trained.score_1, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trees on rows", "trees on nodes", "gcn with weights", "sealed trees"])
def test_nor_does_it_change_a_baseline(name, tmp_path):
    _both_futures(name, tmp_path, compare=True)
    for arm in ("alone", "pooled"):
        _assert_same_past(tmp_path / "one" / arm, tmp_path / "other" / arm)


def _later_month_against_a_test_in_the_training_period(folder, accounts, **more):
    """Both are of accounts that the model has never seen, from a bank that behaves in the same way."""
    keys = nodes(bank(accounts, months=4), "boosted-trees") | {"training": {"rounds": 30}} | more
    fedweave.run(keys, folder / "run")
    fresh = bank(4000, months=7, seed=1)
    fresh.reviews = fresh.reviews[fresh.reviews.month.isin([MONTHS[1], MONTHS[6]])]
    fedweave.predict(folder / "run", keys | {"parties": fresh.parties(snapshots=True)}, folder / "scores")
    scored = by_row(folder / "scores").join(fresh.reviews.rename(columns={"month": "as_of"}).set_index(["id", "as_of"]))
    return [roc_auc_score(month.label, month.score_1) for _, month in scored.groupby("as_of")]


@pytest.mark.parametrize("more", [{}, pytest.param(SEALED, marks=pytest.mark.slow)], ids=["drop", "sealed"])
def test_a_steady_bank_is_scored_as_well_in_a_later_month(more, tmp_path):
    within, later = _later_month_against_a_test_in_the_training_period(tmp_path, 400, **more)
    print(f"AUC {within:.3f} in the training period, and {later:.3f} five months later")
    assert within > 0.85
    assert later == pytest.approx(within, abs=0.02)


def test_split_keeps_an_ids_moments_together_and_the_periods_alike(tmp_path):
    source = bank(accounts=40, parties=1)
    keys = nodes(source, "boosted-trees", val_from=None, test_from=None)
    fedweave.split(keys, tmp_path / "parts", parties=2, by="random")
    whole, parts = (fedweave.check(one).counts for one in (keys, tmp_path / "parts" / "job.toml"))
    for count in ("nodes", "train", "val", "test"):
        assert sum(getattr(one, count) for one in parts.values()) == getattr(whole["a"], count)
    assert [one.nodes % 5 for one in parts.values()] == [0, 0]
