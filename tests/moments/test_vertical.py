"""In a vertical job the label holder has the moments, and the other parties' data is brought to them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from moments_kit import KEYS, MONTHS, PERIODS, bank, by_row, read, with_another_future

import fedweave
from fedweave.data.entity_moments import asked_of, met_in_clear, needs_moments
from fedweave.errors import InputError
from fedweave.job.registry import feature_of
from fedweave.training.sealed import results

BANK = bank(accounts=40, months=4)
MILD = {"sealed", "schema", "totals", "overlap", "results"}


def job(parties, model="boosted-trees", **more):
    has_edges = "edges" in parties["b"]
    keys = {"task": "node-classification" if has_edges else "classification", "setting": "vertical"}
    keys |= {"parties": parties, "data": KEYS if has_edges else PERIODS}
    return keys | {"model": {"name": model}, "training": {"rounds": 1 if model == "boosted-trees" else 3}} | more


def _slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("model", "edges", "more"),
    [
        ("boosted-trees", False, {}),
        _slow("linear", False, {}),
        _slow("mlp", False, {}),
        _slow("boosted-trees", False, {"topology": "peers"}),
        _slow("boosted-trees", True, {"report": {"alert_budget": 0.1}}),
        _slow("linear", True, {}),
        _slow("vfgnn", True, {}),
    ],
)
def test_the_test_period_changes_no_score_of_a_training_row(model, edges, more, tmp_path):
    keys, changed = (job(one.columns(edges=edges), model, **more) for one in (BANK, with_another_future(BANK)))
    compare = bool(edges or more)
    fedweave.run(keys, tmp_path / "one", compare=compare)
    fedweave.run(changed, tmp_path / "other", compare=compare)
    for arm in ("", "alone", "pooled") if compare else ("",):
        before, after = (by_row(tmp_path / run / arm) for run in ("one", "other"))
        past = before.index[before.split != "test"]
        assert len(past) == 120
        assert before.score_1[past].nunique() > 1
        np.testing.assert_allclose(after.score_1[past], before.score_1[past], atol=1e-6)
    fedweave.predict(tmp_path / "one", keys, tmp_path / "again")
    np.testing.assert_allclose(by_row(tmp_path / "again").score_1, by_row(tmp_path / "one").score_1, atol=1e-6)


@pytest.mark.slow
def test_the_scores_are_those_of_tables_that_were_joined_beforehand(tmp_path):
    """Each party there has a row for every id and month, with the month as a part of the id."""
    parties = BANK.columns()
    parties["a"]["table"] = parties["a"]["table"].drop(columns="last_login")
    result = fedweave.run(job(parties, "linear"), tmp_path / "run")
    assert {one.kind for party in result.parties.values() for one in party.disclosed} <= MILD

    rows = BANK.reviews.merge(BANK.accounts).query("month < @MONTHS[3]")
    rows["split"] = np.where(rows.month == MONTHS[2], "val", "train")
    held = {"a": ["label", "split"], "b": ["balance"], "c": ["kind", "income"]}
    joined = {name: {"table": rows[["id", "month", *columns]]} for name, columns in held.items()}
    fedweave.run(job(joined, "linear", data={"id": ["id", "month"]}), tmp_path / "joined")
    expected = pd.read_csv(tmp_path / "joined/parties/a/predictions.csv").set_index(["id", "month"]).score_1
    assert expected.nunique() > 10
    np.testing.assert_allclose(by_row(tmp_path / "run").score_1[expected.index], expected, atol=0.01)


def test_a_party_without_times_is_told_no_moment():

    holder, snapshots, registry = (read(job(BANK.columns()), name) for name in "abc")
    assert needs_moments(snapshots)
    assert not needs_moments(registry)
    asked = asked_of(holder, np.arange(40), with_times=False)
    assert asked.moments.tolist() == [-2, -1, 0, 1] * 40


def test_a_row_has_no_score_while_another_party_knows_nothing_of_its_id():
    parties = BANK.columns()
    table = parties["b"]["table"]
    parties["b"]["table"] = table[(table.id != "a0000") | (table.month > MONTHS[1])]
    assert any("2 of the 160 rows of a are missing at b" in text for text in fedweave.check(job(parties)).warnings)


def _with(name, change):
    parties = BANK.columns()
    return parties | {name: {"table": change(parties[name]["table"])}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (job(_with("a", lambda table: table.drop(columns="month"))), "no column 'month'"),
        (job(_with("b", lambda table: table.assign(month=table.index))), "plain numbers.*are dates"),
        (job(_with("b", lambda table: BANK.reviews)), "one label holder, and a and b have labels"),
        (job(BANK.columns(), privacy={"alignment": "matcher"}), "knows no moments"),
        (job(BANK.columns(), "mlp", privacy={"total_epsilon": 1}), "the noise is not sized for"),
        (job(BANK.columns(edges=True), data={"time": "date"}), "name those as data.as_of"),
    ],
)
def test_what_cannot_be_brought_to_the_moments_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        fedweave.check(keys)


@pytest.mark.slow
def test_a_new_moment_is_scored_and_an_audit_claims_nothing(tmp_path):
    keys = job(BANK.columns(), "mlp")
    audit = fedweave.run(keys, tmp_path / "run", audit=True).details["audit"]
    assert not audit["attacks"]
    assert "data.as_of" in audit["not_run"]["Columns from embeddings"]
    found = fedweave.predict(tmp_path / "run", keys, tmp_path / "new", overrides={"data.score_at": "2024-05-20"})
    assert by_row(tmp_path / "new").score_1.dropna().index.tolist() == [(one, "2024-05-20") for one in BANK.accounts.id]
    assert not [text for text in found.warnings if "label" in text]


@pytest.mark.parametrize(("moment", "most"), [("2024-04-01T12:00:00Z", 2), ("2024-04-01", 1)])
def test_a_zone_moves_only_those_moments_of_the_holder_that_are_dates(moment, most):
    times = ["2024-04-01T03:00:00Z", "2024-04-01T05:00:00Z", "2024-04-01T14:00:00Z"]
    edges = pd.DataFrame({"src": "y", "dst": "x", "date": times, "amount": [1.0, 2.0, 3.0]})
    holder = pd.DataFrame({"id": ["x", "y"], "at": moment, "label": [0, 1], "split": "train"})
    parties = {"a": {"table": holder}, "b": {"nodes": holder[["id"]], "edges": edges}}
    keys = job(parties, data={"as_of": "at", "zone": "America/New_York"})
    member = met_in_clear({name: read(keys, name) for name in parties})["b"]
    assert np.expm1(member.columns.numbers["derived: most of amount"].values).tolist() == pytest.approx([most] * 2)


def test_a_budget_counts_an_id_whatever_its_moments():
    keys = job(BANK.columns())
    sealed = {
        "task": "node-classification",
        "parties": BANK.parties(),
        "data": KEYS,
        "privacy": {"cross_edges": "sealed"},
    }
    for one, name, ids in ((keys, "b", BANK.accounts.id), (sealed, "a", BANK.parties()["a"]["nodes"].id)):
        assert feature_of(fedweave.load_job(one)).exposed_ids(read(one, name)).to_pylist() == ids.tolist()


def test_an_id_cannot_be_traced_through_many_moments():
    days = pd.date_range(MONTHS[0], periods=121).strftime("%Y-%m-%d")
    traced = pd.DataFrame({"id": "a0000", "month": days, "label": np.arange(121) % 2})
    with pytest.raises(InputError, match="one id at 121 moments"):
        fedweave.check(job(BANK.columns() | {"a": {"table": traced}}))


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["vertical", "horizontal"])
def test_no_margin_is_opened_for_a_row_that_only_passes_messages(setting, tmp_path, monkeypatch):
    opened = []
    decode = results.decode
    monkeypatch.setattr(results, "decode", lambda *given: opened.append(decode(*given)) or opened[-1])
    some = replace(BANK, reviews=BANK.reviews[BANK.reviews.index % 3 > 0])
    keys = job(some.columns(edges=True), "linear", report={"alert_budget": 0.1})
    if setting == "horizontal":
        keys |= {"setting": setting, "parties": some.parties(), "privacy": {"cross_edges": "sealed"}}
    fedweave.run(keys, tmp_path / "run")
    opened.clear()
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    margins = np.hstack(opened)
    assert margins.size > len(some.reviews) + 20
    assert len(some.reviews) / 2 < np.count_nonzero(margins) <= len(some.reviews)
    assert by_row(tmp_path / "again").score_1.equals(by_row(tmp_path / "run").score_1)
