import json

import alerts_kit
import kit
import numpy as np
import pytest
from alerts_kit import read, reasons, table_job

import fedweave
from fedweave.core.attribution.titles import plain

TABLE = alerts_kit.accounts()
BUDGET = {"alert_budget": 0.1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alerts") / "run"
    fedweave.run(table_job(TABLE, report=BUDGET), folder)
    return folder


def _assert_causes(alerts, table):
    """A row with one cause has it as its first reason, with the cell as it was written."""
    rows = table.set_index("id").loc[alerts.id]
    first = alerts.reason_1.to_numpy()
    by_country = ((rows.country == "XX") & (rows.amount < 1000)).to_numpy()
    by_amount = ((rows.country != "XX") & (rows.amount > 2500)).to_numpy()
    assert by_country.any() and by_amount.any()
    assert set(first[by_country]) == {"country = XX"}
    assert first[by_amount].tolist() == [f"amount = {amount:.15g}" for amount in rows.amount[by_amount]]


def test_the_queue_is_the_top_of_each_partys_scores_with_their_causes(run):
    for party in "ab":
        alerts = read(run, party)
        top = read(run, party, "predictions.csv").sort_values("score_1", ascending=False, kind="stable")[:30]
        assert list(alerts) == ["id", "rank", "score", "reason_1", "reason_2", "reason_3"]
        assert alerts.id.tolist() == top.id.tolist()
        assert alerts.score.tolist() == top.score_1.tolist()
        assert alerts["rank"].tolist() == list(range(1, 31))
        _assert_causes(alerts, TABLE)


def test_predict_keeps_the_models_budget_and_background(run, tmp_path):
    keys = table_job(TABLE)
    fedweave.predict(run, keys, tmp_path / "all")
    assert read(tmp_path / "all").equals(read(run))
    first = read(run).iloc[0]
    keys["parties"] = {"a": {"table": TABLE[TABLE.id == first.id]}}
    fedweave.predict(run, keys, tmp_path / "one")
    assert reasons(read(tmp_path / "one")).iloc[0].equals(reasons(read(run)).iloc[0])
    predicted = fedweave.predict(run, table_job(TABLE, report={"alert_budget": 0.02}), tmp_path / "few")
    assert predicted.parties["b"].alerts == len(read(tmp_path / "few", "b")) == 6


def test_without_a_budget_there_is_no_queue_and_a_number_takes_none(tmp_path):
    keys = table_job(TABLE.drop(columns="label").rename(columns={"noise": "label"}), 1, "regression", rounds=1)
    fedweave.run(keys, tmp_path / "run")
    assert not list(tmp_path.rglob("alerts.csv"))
    with pytest.raises(fedweave.InputError, match="alert_budget: needs one label of two classes"):
        fedweave.predict(tmp_path / "run", keys | {"report": BUDGET}, tmp_path / "scores")


def test_alerts_are_for_the_rare_class_and_no_reason_is_a_formula(tmp_path):
    table = TABLE.assign(label=1 - TABLE.label).rename(columns={"amount": "=amount"})
    fedweave.run(table_job(table, 1, report={"alert_budget": 0.05}), tmp_path)
    alerts = read(tmp_path)
    assert set(table.set_index("id").label[alerts.id]) == {0}
    assert alerts.reason_1[0].startswith("'=amount = ")


@pytest.mark.parametrize("name", ["linear", "mlp"])
def test_a_network_names_the_columns_whose_absence_lowers_the_score(tmp_path, name):
    fedweave.run(table_job(TABLE, 1, name=name, rounds=25, report={"alert_budget": 0.15}), tmp_path)
    _assert_causes(read(tmp_path), TABLE)


@pytest.mark.parametrize("name", ["boosted-trees", pytest.param("sage", marks=pytest.mark.slow)])
def test_a_derived_column_is_in_plain_words_and_the_files_own_units(tmp_path, name):
    toy = kit.toy(300, parties=1, classes=2)
    edges = toy.edges.assign(amount=np.random.default_rng(0).integers(10, 99, len(toy.edges)).astype(float))
    cases = edges.dst.drop_duplicates()[:30]
    edges.loc[cases.index, "amount"] += 400
    edges.loc[cases.index[0], "amount"] = 1e12
    nodes = toy.nodes[["id", "split"]].assign(label=toy.nodes.id.isin(cases).astype(int))
    keys = {"task": "node-classification", "parties": {"a": {"nodes": nodes, "edges": edges}}}
    tables = {"data": {"directed": True, "derive": True}, "model": {"name": name}, "training": {"rounds": 20}}
    fedweave.run(keys | tables | {"report": {"alert_budget": 0.12}}, tmp_path)
    alerts = read(tmp_path).set_index("id")
    incoming = edges.groupby("dst").amount
    truths = {"highest": incoming.max(), "total": incoming.sum(), "range of": incoming.max() - incoming.min()}
    checked = set()
    for node, reason in reasons(alerts).stack().droplevel(1).items():
        assert "derived" not in reason
        statistic, found, value = reason.partition(" amount of incoming edges = ")
        if found and statistic in truths:
            assert float(value) == pytest.approx(truths[statistic][node], rel=1e-9)
            checked.add(node)
    assert len(checked) > 20 and cases.iloc[0] in checked


def test_the_card_names_the_inputs_that_matter(run):
    card = json.loads((run / "result.json").read_text())["card"]
    assert {one["title"] for one in card["inputs"][:2]} == {"amount", "country"}
    assert sum(one["weight"] for one in card["inputs"][:2]) > 0.95


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("derived: most of amount out of the target", "highest amount of outgoing edges at the target"),
        ("age in nodes of the source", "age at the source"),
        ("number of earlier edges out of the source", "number of earlier edges out of the source"),
        ("most of derived: edges in over neighbours out", "highest number of incoming edges among its receivers"),
        ("mean rank of derived: edges in two edges away", "mean rank of number of incoming edges two edges away"),
    ],
)
def test_a_derived_name_is_put_into_words(name, words):
    assert plain(name) == words
