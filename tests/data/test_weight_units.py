"""The unit of the edges' weights changes no result."""

import kit
import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave.store.model import load_model

TOY = kit.toy(60)
WEIGHTS = np.random.default_rng(0).lognormal(size=len(TOY.edges))


def parties(factor):
    return kit.Toy(TOY.nodes, TOY.edges.assign(amount=WEIGHTS * factor), TOY.owner).parties()


def nodes(factor, name="gcn", data=None, **tables):
    data = {"weight": "amount"} | (data or {})
    return kit.job(parties(factor), data=data, model={"name": name}, training={"rounds": 3}, **tables)


def typed(factor):
    job = nodes(factor, "gin")
    for party in job["parties"].values():
        party["edges"] = {"pays": party["edges"][::2], "knows": party["edges"][1::2].drop(columns="amount")}
    return job


def links(factor):
    job = nodes(factor, task="link-prediction")
    job["parties"] = {name: {"edges": party["edges"]} for name, party in job["parties"].items()}
    return job


def vertical(factor):
    holder = {"nodes": TOY.nodes[["id", "label", "split", "x0"]]}
    other = {"nodes": TOY.nodes[["id", "x1"]], "edges": TOY.edges.assign(amount=WEIGHTS * factor), "weight": "amount"}
    return kit.job({"a": holder, "b": other}, setting="vertical", training={"rounds": 3})


JOBS = {
    "exact": lambda factor: nodes(factor, privacy={"cross_edges": "exact"}),
    "scores": lambda factor: nodes(factor, "gat", privacy={"cross_edges": "scores", "folds": 2}),
    "derived": lambda factor: nodes(factor, data={"derive": True, "directed": True}),
    "typed": typed,
    "links": links,
    "vertical": vertical,
}


def scores(folder):
    paths = sorted(folder.glob("parties/*/predictions.csv"))
    return np.vstack([pd.read_csv(path).filter(like="score").to_numpy() for path in paths])


@pytest.mark.slow
@pytest.mark.parametrize("kind", JOBS)
def test_euros_and_cents_give_the_same_scores(kind, tmp_path):
    compare = kind == "typed"
    results = [fedweave.run(JOBS[kind](factor), tmp_path / str(factor), compare=compare) for factor in (1, 100)]
    np.testing.assert_allclose(scores(tmp_path / "100"), scores(tmp_path / "1"), atol=1e-5)
    for arm, metrics in results[0].test.items():
        assert results[1].test[arm] == pytest.approx(metrics)
    if kind != "links":
        fedweave.predict(tmp_path / "100", JOBS[kind](100), tmp_path / "again")
        np.testing.assert_allclose(scores(tmp_path / "again"), scores(tmp_path / "100"), atol=1e-5)


def test_the_unit_is_the_whole_graphs_typical_weight_and_another_at_prediction_is_named(tmp_path):
    fedweave.run(nodes(100), tmp_path / "run")
    pairs = np.sort(TOY.edges.to_numpy(), axis=1)
    summed = pd.Series(WEIGHTS * 100).groupby([*pairs.T]).sum()
    unit = load_model(tmp_path / "run/parties/a/model").schema.weight_unit
    assert unit == pytest.approx(np.exp(np.log(summed).mean()))
    warnings = fedweave.predict(tmp_path / "run", nodes(1), tmp_path / "again").warnings
    assert any("give them in the unit of the training files" in warning for warning in warnings)


def test_parties_in_two_units_are_warned():
    job = nodes(1)
    job["parties"]["b"] = parties(100)["b"]
    assert any("at b; see that all parties use one unit" in warning for warning in fedweave.check(job).warnings)
