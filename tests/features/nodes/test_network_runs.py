"""Typed graphs, derived features, counterparties and time, from files to predictions."""

import kit
import network_kit
import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave.errors import InputError
from fedweave.job.job import Job

EXACTLY = {"rounds": 4, "dtype": "float64"}


def scores(keys, out, **options):
    fedweave.run(keys, out, **options)
    return kit.predictions(out)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["tables", "columns"])
def test_a_typed_folder_goes_from_init_to_predict_and_pooling_undoes_the_split(form, tmp_path):
    party, folder = network_kit.library(), tmp_path / "all"
    files = {f"{key}_{kind}": table for key, tables in party.items() for kind, table in tables.items()}
    files = files if form == "tables" else {key: network_kit.with_type_columns(party)[key] for key in party}
    folder.mkdir()
    for name, table in files.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    keys = {"training.rounds": 15, "training.dtype": "float64", "model.hidden": 16, "model.dropout": 0.0}
    notes = fedweave.init([folder], whole := tmp_path / "job.toml", overrides=keys)
    assert "author_paper: author to paper" in notes[-1]
    by = "louvain" if form == "tables" else "random"
    job = fedweave.split(whole, tmp_path / "parts", parties=3, by=by, owner_column=form == "tables").job
    result = fedweave.run(job, tmp_path / "run", compare=True)
    assert result.test["federated"]["accuracy"] > 0.9
    assert len(kit.predictions(tmp_path / "run")) == 90
    fedweave.predict(tmp_path / "run", job, tmp_path / "scores")
    np.testing.assert_allclose(kit.scores(tmp_path / "scores"), kit.scores(tmp_path / "run"))
    # The statistics count an author once for each copy, so both runs take them from one model.
    again = {"start_from": tmp_path / "run", "overrides": {"training.rounds": 3}}
    fedweave.run(job, tmp_path / "pooled", compare=True, **again)
    fedweave.run(whole, tmp_path / "whole", **again)
    np.testing.assert_allclose(kit.scores(tmp_path / "pooled/pooled"), kit.scores(tmp_path / "whole"), atol=1e-7)


def test_type_columns_give_the_model_that_tables_do(tmp_path):
    parties = network_kit.library_parties()
    flat = {name: network_kit.with_type_columns(party) for name, party in parties.items()}
    first, second = (fedweave.run(kit.job(one, training=EXACTLY)) for one in (parties, flat))
    assert first.model_version == second.model_version
    assert not any("is empty" in warning for warning in second.warnings)


@pytest.mark.parametrize("model", ["gat", "nodeformer"])
def test_plain_models_read_a_typed_graph_in_which_a_party_lacks_a_type(model):
    parties = network_kit.library_parties()
    del parties["c"]["nodes"]["venue"], parties["c"]["edges"]["paper_venue"]
    keys = kit.job(parties, model={"name": model, "hidden": 16}, training={"rounds": 25, "learning_rate": 0.03})
    assert fedweave.run(keys).test["federated"]["accuracy"] > 0.8


def test_edge_columns_carry_a_graph_without_features_and_prediction_needs_them(tmp_path):
    parties = network_kit.payments().parties()
    keys = kit.job(parties, data={"directed": True}, training={"rounds": 20, "learning_rate": 0.03})
    assert fedweave.run(keys, tmp_path / "run").test["federated"]["auc"] > 0.95
    assert fedweave.run(keys, overrides={"data.ignore": ["amount"]}).test["federated"]["auc"] < 0.75
    parties["a"]["edges"] = parties["a"]["edges"].assign(new=1.0)
    fedweave.predict(tmp_path / "run", keys, tmp_path / "scores")
    np.testing.assert_allclose(kit.scores(tmp_path / "scores"), kit.scores(tmp_path / "run"))
    parties["a"]["edges"] = parties["a"]["edges"].drop(columns="amount")
    with pytest.raises(InputError, match=r"parties\.a\.edges: the model was trained with .*amount"):
        fedweave.predict(tmp_path / "run", keys, tmp_path / "none")


@pytest.mark.slow
def test_counterparties_link_the_accounts_that_pay_them(tmp_path):
    """An account's own feature is mostly noise, and those that pay one shop share its class."""
    rng, shop = np.random.default_rng(0), np.arange(360) // 3 % 8
    nodes = pd.DataFrame({"id": [f"n{number}" for number in range(360)], "label": shop % 2})
    nodes["x"] = nodes.label + rng.normal(size=360)
    edges = pd.DataFrame({"src": nodes.id, "dst": [f"shop{number}" for number in shop]})
    parties = kit.Toy(nodes, edges, np.array(list("abc"))[np.arange(360) % 3]).parties()
    keys = kit.job(parties, data={"directed": True}, training={"rounds": 20, "learning_rate": 0.03})
    dropped = fedweave.run(keys)
    kept = fedweave.run(keys, tmp_path / "run", compare=True, overrides={"data.counterparties": True})
    assert (
        min(kept.test["federated"]["auc"], kept.test["pooled"]["auc"]) > 0.92 > dropped.test["federated"]["auc"] + 0.05
    )
    assert any("no party owns" in one for one in dropped.warnings)
    assert not any("no party owns" in one for one in kept.warnings)
    fedweave.predict(tmp_path / "run", keys, tmp_path / "scores")
    np.testing.assert_allclose(kit.scores(tmp_path / "scores"), kit.scores(tmp_path / "run"))


def rewritten_from(toy, day):
    """Other values, ends and labels from that day on, and more rows."""
    rng, nodes, edges = np.random.default_rng(2), toy.nodes.copy(), toy.edges.copy()
    late = edges.day >= day
    edges.loc[late, "amount"] = 1e9
    edges.loc[late, "dst"] = rng.choice(nodes.id, late.sum())
    debut = edges.melt("day", ["src", "dst"]).groupby("value").day.min()[nodes.id].to_numpy()
    late = (nodes.day if "day" in nodes else debut) >= day
    nodes.loc[late, ["label", "balance", "city"]] = 7, 1e6, "z"
    new = nodes[late].assign(id=nodes.id + "+")
    edges = pd.concat([pd.DataFrame({"src": new.id, "dst": "n0", "amount": 5.0, "day": 500}), edges])
    return kit.Toy(pd.concat([new, nodes]), edges, np.append(toy.owner[late], toy.owner))


@pytest.mark.slow
@pytest.mark.parametrize(("nodes_too", "more"), [(True, {}), (True, {"counterparties": True}), (False, {})])
def test_changing_later_rows_changes_no_earlier_score(nodes_too, more, tmp_path):
    toy, day = network_kit.dated_payments(nodes_too=nodes_too), 150 if nodes_too else 120
    data = {"time": "day", "val_from": 90, "test_from": 120, "directed": not nodes_too} | more
    jobs = [kit.job(one.parties(), data=data, training=EXACTLY) for one in (toy, rewritten_from(toy, day))]
    for name, keys in zip(("before", "after"), jobs, strict=True):
        fedweave.run(keys, tmp_path / name, compare=True)
    for arm in ("", "alone", "pooled"):
        before, after = (kit.predictions(tmp_path / name / arm) for name in ("before", "after"))
        after, debut = after.loc[before.index], toy.nodes.set_index("id").get("day")
        early = debut[before.index] < day if nodes_too else before.split != "test"
        assert set(before.split[early]) == {"train", "val", *["test"] * nodes_too}
        np.testing.assert_allclose(after.score_1[early], before.score_1[early], atol=1e-12)
        assert (after.score_1[~early] - before.score_1[~early]).abs().max() > 1e-3
    fedweave.predict(tmp_path / "before", jobs[0], tmp_path / "scores")
    trained, scored = kit.predictions(tmp_path / "before"), kit.predictions(tmp_path / "scores")
    np.testing.assert_allclose(scored.score_1[trained.split == "test"], trained.score_1[trained.split == "test"])


def test_split_gives_all_parties_the_same_periods_and_check_asks_for_them(tmp_path):
    toy = network_kit.dated_payments(nodes_too=True)
    whole = kit.job({"all": {"nodes": toy.nodes, "edges": toy.edges}}, data={"time": "day"})
    findings = fedweave.check(fedweave.split(whole, tmp_path / "parts", parties=3).job)
    assert [sum(getattr(one, name) for one in findings.counts.values()) for name in ("train", "test")] == [90, 30]
    assert not any("val_from" in warning for warning in findings.warnings)
    assert any(
        "data.val_from = 115" in warning for warning in fedweave.check(whole | {"parties": toy.parties()}).warnings
    )


@pytest.mark.parametrize(
    ("tables", "told"),
    [
        ({"privacy": {"cross_edges": "exact"}}, "would not equal pooled training with a typed graph"),
        ({"data": {"time": "day"}, "privacy": {"cross_edges": "scores"}}, "later nodes into earlier scores"),
        ({"data": {"time": "day"}, "model": {"name": "nodeformer"}}, "attends to later nodes"),
        ({"data": {"test_from": 3}}, "name that as data.time"),
        ({"privacy": {"unit": "edge", "epsilon": 1.0}}, "no guarantee with a typed graph"),
        ({"model": {"name": "gcn", "bases": 2}}, "model.bases"),
        pytest.param({"task": "node-clustering"}, "takes no typed graph", marks=pytest.mark.needs("clustering")),
    ],
)
def test_what_cannot_be_kept_is_refused(tables, told):
    with pytest.raises(InputError, match=told):
        Job(**kit.job(network_kit.library_parties(), **tables))
