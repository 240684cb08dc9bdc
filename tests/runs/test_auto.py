"""A job that names no model gets one by its keys, by the shape of its data, or by validation."""

import json
from dataclasses import replace

import dealt
import edge_toys
import graph_kit
import kit
import network_kit
import numpy as np
import pandas as pd
import pytest
from federation.memory import deploy, stored

import fedweave
from fedweave.cli.findings import show_findings
from fedweave.core.round_roles import BatchRoles
from fedweave.errors import FedweaveError
from fedweave.features.boosting import nodes
from fedweave.runs.outputs import feature_report, render
from fedweave.settings.choice import Choice
from fedweave.store.model import load_model, model_path

TREES = "boosted-trees"


def table_job(**tables):
    return dealt.job(dealt.table(), **tables)


def node_job(toy, **tables):
    return {"task": "node-classification", "parties": toy.parties(), "training": {"rounds": 6}} | tables


def striped():
    """The label is a stripe of one column, which trees find at once, and the edges tell nothing of it."""
    toy = kit.toy(240, classes=2)
    toy.nodes["label"] = (toy.nodes.x0.sub(toy.nodes.x0.median()).abs() < 0.7).astype(int)
    return toy


def wide():
    toy = kit.toy()
    words = np.random.default_rng(0).random((len(toy.nodes), 300)) < 0.02
    toy.nodes = pd.concat([toy.nodes, pd.DataFrame(words.astype(int)).add_prefix("word")], axis=1)
    return toy


def stopping(after):
    def progress(stage, done, total):
        if stage == "training" and done == after:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(
    ("tables", "model", "why"),
    [
        ({"model": {"hidden": 64}}, "mlp", "model.hidden"),
        ({"training": {"strategy": "fedavg"}}, "mlp", "training.strategy"),
        ({"report": {"contributions": True}}, "mlp", "report.contributions"),
        ({"privacy": {"epsilon": 3.0, "unit": "label"}}, "mlp", "differential privacy"),
        ({"privacy": {"secure_aggregation": False}}, "mlp", "single labels"),
        ({"privacy": {"min_parties": 2}}, "mlp", "drop out"),
        ({"topology": "peers"}, "mlp", "among peers"),
        ({"data": {"text": "city"}}, "linear", "data.text"),
        ({"model": {"depth": 2}}, TREES, "model.depth"),
        ({"setting": "vertical", "model": {"hidden": 64}}, "mlp", "model.hidden"),
    ],
)
def test_keys_that_only_one_model_honours_decide(tables, model, why):
    job = fedweave.load_job(table_job(**tables), {"model.name": "auto"})
    assert (job.model.name, job.choice.model, job.candidates) == (model, model, ())
    assert why in job.choice.reason


def test_edges_between_parties_take_a_network():
    job = fedweave.load_job(node_job(kit.toy(), privacy={"cross_edges": "scores"}))
    assert (job.model.name, job.candidates) == ("gcn", ())


def test_a_named_model_is_no_choice():
    assert fedweave.run(table_job(model="mlp")).choice is None


def test_a_table_gets_the_trees_that_it_would_by_name_and_every_output_says_why(tmp_path, capsys):
    show_findings(fedweave.check(table_job()))
    result = fedweave.run(table_job(), tmp_path, audit=True)
    assert result.model_version == fedweave.run(table_job(model=TREES)).model_version
    assert result.choice.model == result.model == kit.result(tmp_path)["choice"]["model"] == TREES
    assert result.choice.sentence in " ".join(capsys.readouterr().out.split())
    assert result.choice.sentence in render(result)
    assert load_model(model_path(tmp_path, "a")).choice == result.choice
    assert {one["attack"] for one in result.details["audit"]["attacks"]} == {"membership inference"}


def test_the_classes_of_all_parties_count_towards_the_cost_of_trees():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(360, 100))).add_prefix("x")
    rows["label"] = rows.index % 12  # Each of three parties has four.
    choice = fedweave.check(dealt.job(rows)).choice
    assert choice.model == "mlp" and "1,200 histograms" in choice.reason


def test_molecules_get_trees_and_other_graphs_a_network():
    jobs = (
        {"task": "graph-classification", "parties": one}
        for one in (graph_kit.molecule_parties(), graph_kit.ring_parties())
    )
    assert [fedweave.check(job).choice.model for job in jobs] == [TREES, "gin"]


def test_wide_nodes_get_the_network_that_they_would_by_name():
    result = fedweave.run(node_job(wide()))
    assert result.model == "gcn" and "304 columns" in result.choice.reason
    assert result.model_version == fedweave.run(node_job(wide(), model="gcn")).model_version


def test_narrow_nodes_with_many_labels_get_trees_without_a_trial(monkeypatch):
    job = node_job(striped())
    assert fedweave.check(job).candidates == (TREES, "gcn")
    monkeypatch.setattr(nodes, "_MANY_LABELS", 50)
    choice = fedweave.check(job).choice
    assert (choice.model, choice.validation) == (TREES, {})


@pytest.mark.parametrize(("toy", "winner"), [(striped, TREES), (kit.toy, "gcn")])
def test_validation_keeps_the_better_of_two_runs_by_name(toy, winner, tmp_path):
    result = fedweave.run(node_job(toy()), tmp_path)
    named = {model: fedweave.run(node_job(toy(), model=model)) for model in (TREES, "gcn")}
    curves = {model: one.curves["federated"] for model, one in named.items()}
    assert result.choice.validation == {model: one.validation_metric[one.best_round] for model, one in curves.items()}
    assert result.model == winner == max(named, key=result.choice.validation.get)
    assert result.model_version == named[winner].model_version
    assert result.parties["a"].bytes_sent > sum(one.parties["a"].bytes_sent for one in named.values())
    assert any("hold the shares" in text for text in feature_report(result).privacy_cautions)
    assert load_model(model_path(tmp_path, "a")).choice.validation == dict.fromkeys(named)


def test_without_validation_rows_the_network_stays():
    toy = striped()
    toy.nodes["split"] = toy.nodes.split.replace("val", "train")
    choice = fedweave.check(node_job(toy, training={"validation": 0.0})).choice
    assert choice.model == "gcn" and "no validation rows" in choice.reason


def test_a_stored_run_keeps_its_model_for_a_job_that_would_get_another(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fedweave.run(table_job(model="mlp"), tmp_path / "run", progress=stopping(2))
    resumed = fedweave.run(table_job(), tmp_path / "run", resume=True)
    assert resumed.model_version == fedweave.run(table_job(model="mlp")).model_version
    assert fedweave.predict(tmp_path / "run", table_job(), tmp_path / "again").model_version == resumed.model_version
    assert fedweave.run(table_job(model="auto"), start_from=tmp_path / "run").model == "mlp"


@pytest.mark.slow
def test_a_resumed_run_holds_no_second_trial(tmp_path):
    job = node_job(kit.toy())
    with pytest.raises(KeyboardInterrupt):
        fedweave.run(job, tmp_path, progress=stopping(3))
    stages = set()
    resumed = fedweave.run(job, tmp_path, resume=True, progress=lambda stage, *_: stages.add(stage))
    unbroken = fedweave.run(job)
    assert (resumed.model_version, resumed.choice) == (unbroken.model_version, unbroken.choice)
    assert not [stage for stage in stages if stage.startswith("trying")]


@pytest.mark.parametrize("toy", [striped, kit.toy, wide])
@pytest.mark.slow
def test_sites_pick_and_disclose_as_a_local_run_does(federation, toy):
    keys = node_job(toy())
    job = deploy(federation, keys)
    there = federation.train(job).result
    here = fedweave.run(keys)
    assert (there.model_version, there.choice) == (here.model_version, here.choice)
    site = fedweave.Result.model_validate(stored(federation, "a", "runs/run/result.json"))
    assert site.choice == here.choice.for_parties()
    topics = [{topic for one in result.parties["a"].disclosed for topic in one.topics} for result in (here, site)]
    assert "numbers of rows and columns" in topics[0] and topics[0] <= topics[1]
    federation.predict(job)


def test_sites_resume_with_the_model_that_they_picked(federation):
    keys = node_job(wide(), federation={"timeout": 2})
    job = deploy(federation, keys)
    federation.kill("b", "model updates", after=3)
    with pytest.raises(FedweaveError, match="--resume"):
        federation.train(job)
    resumed = federation.train(job, resume=True).result
    unbroken = fedweave.run(keys)
    assert (resumed.model_version, resumed.choice) == (unbroken.model_version, unbroken.choice)


def test_roles_that_pick_a_model_themselves_say_so_in_their_fit(tmp_path, monkeypatch):
    choice = Choice(model="linear", reason="it was told to")
    for role in ("party", "coordinator"):
        real = getattr(BatchRoles, role)
        monkeypatch.setattr(BatchRoles, role, lambda *given, real=real: replace(real(*given), choice=choice))
    result = fedweave.run(table_job(model={"hidden": 4}), tmp_path)
    card = json.loads((model_path(tmp_path, "a") / "model.json").read_text())
    assert (result.model, result.choice, card["settings"]["model"]["name"]) == ("linear", choice, "linear")


def test_trees_read_the_direction_of_payments_unless_the_job_denies_it(tmp_path):
    keys = node_job(network_kit.payments(), model={"name": TREES})
    result = fedweave.run(keys, tmp_path / "run")
    gains = result.details["trees"]["gains"]
    assert max(gains, key=gains.get).endswith("amount out")
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    np.testing.assert_allclose(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"))
    denied = fedweave.check(keys | {"data": {"directed": False}}).layout.numbers
    assert "derived: sum of amount" in denied and "derived: sum of amount out" not in denied


def scores_with(folder, keys, name, **tables):
    parties = {"a": keys["parties"]["a"] | tables}
    fedweave.predict(folder / "run", keys | {"parties": parties}, folder / name)
    return pd.read_csv(folder / name / "parties/a/predictions.csv")


def test_the_reasons_of_trees_for_a_node_are_what_predict_gives_without_each(tmp_path):
    toy = kit.toy(parties=1)
    keys = node_job(toy, model={"depth": 3}, data={"derive": False})
    fedweave.run(keys, tmp_path / "run")
    found = fedweave.explain(tmp_path / "run", keys, id="n3", label="1", top=40)
    assert found.score == pytest.approx(kit.predictions(tmp_path / "run").score_1["n3"])
    edge = found.edges[0]
    rest = toy.edges[~(toy.edges.isin([edge.src, edge.dst]).all(axis=1))]
    assert found.score - scores_with(tmp_path, keys, "cut", edges=rest).score_1[3] == pytest.approx(
        edge.effect, abs=1e-6
    )
    assert (found.features[0].of, found.features[0].value) == ("neighbours", None)


def test_an_own_number_is_taken_away_by_setting_it_to_its_training_mean(tmp_path):
    toy = striped()
    toy.owner[:] = "a"
    keys = node_job(toy, model={"depth": 3, "layers": 1})
    fedweave.run(keys, tmp_path / "run")
    row = toy.nodes.x0.idxmax()
    found = fedweave.explain(tmp_path / "run", keys, id=f"n{row}", label="1")
    reason = found.features[0]
    assert (reason.feature, reason.of, reason.value) == ("x0", "node", pytest.approx(toy.nodes.x0[row]))
    toy.nodes.loc[row, "x0"] = toy.nodes.query("split == 'train'").x0.mean()
    usual = scores_with(tmp_path, keys, "usual", nodes=toy.nodes).score_1[row]
    assert found.score - usual == pytest.approx(reason.effect, abs=1e-6)


def test_the_reasons_of_trees_for_an_edge_are_what_predict_gives_without_each(tmp_path):
    edges = edge_toys.ratings().edges.drop(columns="day")
    edges["amount"] += edges.label
    keys = {"task": "edge-classification", "parties": {"a": {"edges": edges}}, "data": {"directed": True}}
    keys |= {"model": {"depth": 3}, "training": {"rounds": 10}}
    fedweave.run(keys, tmp_path / "run")
    written = edge_toys.read(tmp_path / "run")
    found = fedweave.explain(tmp_path / "run", keys, row=int(written.row[4]), label="1", top=40)
    assert found.score == pytest.approx(written.score_1[4])
    assert found.features[0].of == "target"
    edge = found.edges[0]
    gone = (edges.src == edge.src) & (edges.dst == edge.dst)
    without = scores_with(tmp_path, keys, "cut", edges=edges[~gone]).set_index(["src", "dst"]).score_1
    assert found.score - without[edges.src[4], edges.dst[4]] == pytest.approx(edge.effect, abs=1e-6)
