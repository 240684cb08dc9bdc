"""Each unit through whole runs: what leaves, what is spent, and what is refused."""

import json
from dataclasses import replace

import kit
import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import fedweave
from fedweave.core import play as roles
from fedweave.errors import InputError, ProtocolError
from fedweave.features.nodes import private
from fedweave.features.nodes.scores import SCORE_SUMS
from fedweave.privacy import noise
from fedweave.privacy.accounting import noise_for
from fedweave.runs.outputs import verdict
from fedweave.store.checksum import with_checksum
from fedweave.training.private import budget


def rows_job(parties=3, rounds=4, **tables):
    held = {name: {"table": one["nodes"]} for name, one in kit.toy(parties=parties).parties().items()}
    tables["training"] = {"rounds": rounds} | tables.get("training", {})
    tables["privacy"] = {"epsilon": 2.0} | tables.get("privacy", {})
    return kit.job(held, "classification", **tables)


def nodes_job(unit, toy=None, task="node-classification", **tables):
    tables["training"] = {"rounds": 4} | tables.get("training", {})
    tables["privacy"] = {"unit": unit, "epsilon": 2.0} | tables.get("privacy", {})
    return kit.job((toy or kit.toy()).parties(), task, **tables)


def overheard(keys, *arguments, call=fedweave.run, **options):
    """The result, and every message as (receiver, sender, message)."""
    heard = []
    return call(keys, *arguments, observer=lambda *one: heard.append(one), **options), heard


def vectors(heard, tag):
    """Decoded, by sender. The masks must be off."""
    found = [(sender, one.payload["vector"]) for _, sender, one in heard if one.tag == tag and "vector" in one.payload]
    return [(sender, vector.view(np.int64) * 2.0**-40) for sender, vector in found]


class StopError(Exception):
    pass


def stop_at(number, title="training"):
    def progress(stage, done, _):
        if (stage, done) == (title, number):
            raise StopError

    return progress


def test_under_record_no_loss_metric_or_declared_statistic_leaves(tmp_path):
    keys = rows_job(privacy={"secure_aggregation": False, "bounds": {"*": [-4, 4], "x0": [0, 2]}})
    result, heard = overheard(keys, tmp_path / "run", compare=True)
    (guarantee,) = result.parties["a"].dp
    assert (guarantee["unit"], guarantee["observer"], guarantee["delta"]) == ("record", "everyone", 1e-5)
    assert 1.99 < guarantee["epsilon"] <= 2 and "statistics" not in str(guarantee["not_covered"])
    assert not any(one.tag == "validation totals" for _, _, one in heard)
    assert not any(len(vector) for _, vector in vectors(heard, "column statistics"))
    assert [vector[-1] for _, vector in vectors(heard, "model updates")] == [0] * 12
    assert set(result.curves["federated"].train_loss) == {None} and result.curves["pooled"].train_loss[0] > 0
    card = json.loads((tmp_path / "run/parties/a/model/model.json").read_text())
    declared = {"mean": 1, "deviation": 0.5, "has_gaps": False, "low": 1 - 5 * 2, "high": 1 + 5 * 2}
    assert card["preprocessing"]["features"]["numbers"]["x0"] == declared
    page = (tmp_path / "run/report.html").read_text()
    assert "with epsilon 2 against everyone" in page and "The names of the classes that occur" in page
    assert "delta 1 in 100,000" in page and any("with epsilon 2" in line for line in verdict(result))
    fedweave.predict(tmp_path / "run", {"task": keys["task"], "parties": keys["parties"]}, tmp_path / "again")
    np.testing.assert_allclose(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"), atol=1e-6)


def test_what_is_not_paid_for_is_listed_and_the_seed_does_not_repeat_the_noise():
    keys = rows_job(
        privacy={"release_validation": True, "bounds": {"x0": [0, 1]}}, training={"class_weight": "balanced"}
    )
    result = fedweave.run(keys)
    listed = " ".join(result.parties["a"].dp[0]["not_covered"])
    assert all(words in listed for words in ("of x1, x2, x3", "validation rows", "rows in each class"))
    assert any("x1, x2, x3" in warning for warning in result.warnings)
    assert result.curves["federated"].validation_metric[1] is not None
    assert fedweave.run(keys).model_version != result.model_version


def test_a_run_without_an_epsilon_says_so(tmp_path):
    result = fedweave.run(kit.job(kit.toy().parties(), training={"rounds": 1}), tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    assert result.parties["a"].dp == [] and "no differential privacy" in page and "What left each party" in page


def test_rounds_lost_in_a_crash_stay_spent_and_the_run_ends_before_it_would_overspend(tmp_path):
    keys, out = rows_job(rounds=6, training={"checkpoint_every": 2}), tmp_path / "run"
    saved = {}

    def crash(stage, done, _):
        if (stage, done) == ("training", 4):  # A kill leaves the checkpoint of round 2, and no later one.
            saved["checkpoint"] = (out / "checkpoint.safetensors").read_bytes()
            raise StopError

    with pytest.raises(StopError):
        fedweave.run(keys, out, progress=crash)
    (out / "checkpoint.safetensors").write_bytes(saved["checkpoint"])
    account = (out / "budget/1.json").rename(tmp_path / "aside.json")
    with pytest.raises(InputError, match="spent privacy budget is unknown"):
        fedweave.run(keys, out, resume=True)
    account.rename(out / "budget/1.json")
    result = fedweave.run(keys, out, resume=True)
    guarantee = result.parties["a"].dp[0]
    assert (result.curves["federated"].best_round, guarantee["rounds_lost"]) == (4, 2)
    assert guarantee["releases"]["training"]["steps"] == 6 and 1.99 < guarantee["epsilon"] <= 2


def test_a_party_takes_no_step_beyond_its_budget_whatever_the_coordinator_asks(monkeypatch):
    monkeypatch.setattr(budget, "replace", lambda stage, rounds: replace(stage, rounds=rounds + 1))
    with pytest.raises(ProtocolError, match="would overspend"):
        fedweave.run(rows_job())


def test_a_private_epoch_is_as_many_samples_as_hold_all_rows():
    keys = rows_job(1, rounds=2, training={"local_epochs": 2}, privacy={"sampling_rate": 0.5})
    assert fedweave.run(keys).parties["a"].dp[0]["releases"]["training"]["steps"] == 8


def graphs_job(name, **privacy):
    rng = np.random.default_rng(0)
    graphs = pd.DataFrame({"graph_id": range(8), "label": [0, 1] * 4, "split": "train"})
    nodes = pd.DataFrame({"graph_id": np.repeat(range(8), 3), "id": [0, 1, 2] * 8, "x": rng.normal(size=24)})
    edges = pd.DataFrame({"graph_id": np.repeat(range(8), 2), "src": [0, 1] * 8, "dst": [1, 2] * 8})
    tables = {
        "model": {"name": name},
        "training": {"rounds": 1, "validation": 0},
        "privacy": {"epsilon": 2.0} | privacy,
    }
    return kit.job({"a": {"graphs": graphs, "nodes": nodes, "edges": edges}}, "graph-classification", **tables)


def test_the_draws_of_attention_within_a_record_do_not_follow_the_seed(monkeypatch):
    monkeypatch.setattr(noise, "discrete_gaussian", lambda count: np.zeros(count, np.int64))
    versions = {
        name: {fedweave.run(graphs_job(name, sampling_rate=1.0)).model_version for _ in range(2)}
        for name in ("gin", "nodeformer")
    }
    assert (len(versions["gin"]), len(versions["nodeformer"])) == (1, 2)


def test_epsilons_add_up_under_from_and_a_model_without_one_is_refused(tmp_path):
    first = fedweave.run(rows_job(), tmp_path / "first").parties["a"].dp[0]
    second = fedweave.run(rows_job(), start_from=tmp_path / "first").parties["a"].dp[0]
    assert (second["epsilon"], second["delta"]) == pytest.approx((2 * first["epsilon"], 2e-5))
    assert set(first["not_covered"]) <= set(second["not_covered"])
    fedweave.run(rows_job() | {"privacy": {}}, tmp_path / "plain")
    with pytest.raises(InputError, match="learned from a without"):
        fedweave.run(rows_job(), start_from=tmp_path / "plain")


@pytest.mark.parametrize(("keys", "shared_by"), [({}, 2), ({"min_parties": 5}, 4), ({"secure_aggregation": False}, 1)])
def test_under_party_the_fewest_survivors_but_one_add_all_the_noise(keys, shared_by):
    job = rows_job(5, rounds=1, privacy={"unit": "party", "clip": 0.5} | keys, model={"hidden": 500})
    result, heard = overheard(job)
    guarantee, whole = result.parties["a"].dp[0], 0.5 * noise_for(2, 1e-5)
    assert (guarantee["noise_shared_by"], guarantee["observer"] == "everyone") == (shared_by, shared_by == 1)
    before, *_, after = (one.payload["parameters"] for to, _, one in heard if (to, one.tag) == ("a", "model weights"))
    assert np.std(5 * (after - before)) == pytest.approx(whole * (5 / shared_by) ** 0.5, rel=0.06)


def test_under_party_each_update_is_clipped_and_one_without_labels_sends_nothing(monkeypatch):
    monkeypatch.setattr(noise, "discrete_gaussian", lambda count: np.zeros(count, np.int64))
    toy = kit.toy()
    toy.nodes.loc[toy.owner == "c", "split"] = "test"
    privacy = {"clip": 0.01, "secure_aggregation": False}
    _, heard = overheard(nodes_job("party", toy, privacy=privacy, model={"name": "nodeformer"}, training={"rounds": 1}))
    norms = {sender: np.linalg.norm(vector) for sender, vector in vectors(heard, "model updates")}
    assert norms == pytest.approx({"a": 0.01, "b": 0.01, "c": 0}, abs=1e-6)


def test_under_edge_the_edges_act_only_through_sums_that_are_drawn_once(tmp_path, monkeypatch):
    draws, draw, out = [], private.noisy_hops, tmp_path / "run"
    monkeypatch.setattr(private, "noisy_hops", lambda *given: draws.append(given[2:]) or draw(*given))
    counted, count = [], private.noisy_far_degrees
    monkeypatch.setattr(private, "noisy_far_degrees", lambda *given: counted.append(given[-1]) or count(*given))
    keys = nodes_job("edge")
    with pytest.raises(StopError):
        fedweave.run(keys, out, progress=stop_at(2))
    guarantee = fedweave.run(keys, out, resume=True).parties["a"].dp[0]
    assert draws == [(2, 2**0.5, noise_for(2, 1e-7, steps=2))] * 3
    assert counted == pytest.approx([noise_for(2, 1e-7)] * 3)
    assert guarantee["epsilon"] == pytest.approx(2, abs=1e-3) and guarantee["epsilon"] <= 2

    parties = {name: {"nodes": one["nodes"][::-1]} for name, one in keys["parties"].items()}
    parties["a"]["nodes"] = pd.concat([parties["a"]["nodes"], parties["a"]["nodes"][:1].assign(id="new")])
    fedweave.predict(out, {"task": keys["task"], "parties": parties}, tmp_path / "again")
    np.testing.assert_allclose(kit.scores(tmp_path / "again")[:-1], kit.scores(out), atol=1e-6)
    assert len(draws) == 3 and np.isfinite(kit.scores(tmp_path / "again")).all()

    monkeypatch.setattr(private, "noisy_hops", lambda edges, rows, hops, *_: np.ones((len(rows), hops * rows.shape[1])))
    monkeypatch.setattr(private, "noisy_far_degrees", lambda own, far, nodes, _: np.ones(nodes))
    edgeless = keys | {"parties": {name: {"nodes": one["nodes"]} for name, one in keys["parties"].items()}}
    assert fedweave.run(edgeless).model_version == fedweave.run(keys).model_version


def test_under_node_both_trainings_and_the_sums_share_the_budget():
    guarantee = fedweave.run(nodes_job("node", privacy={"max_degree": 3})).parties["a"].dp[0]
    assert {name: one["steps"] for name, one in guarantee["releases"].items()} == {
        "encoder": 4,
        "aggregation": 1,
        "training": 4,
    }
    assert 1.99 < guarantee["epsilon"] <= 2 and "more than 3" in str(guarantee["not_covered"])


def test_labels_are_answered_once_also_over_a_resume_and_only_the_answers_count(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(roles, "randomised_response", lambda *given: asked.append(given[1:]) or given[0] * 0 + 1)
    keys, out = rows_job(privacy={"unit": "label"}), tmp_path / "run"
    with pytest.raises(StopError):
        fedweave.run(keys, out, progress=stop_at(2))
    result = fedweave.run(keys, out, resume=True)
    assert asked == [(3, 2.0)] * 3 and (result.parties["a"].dp[0]["epsilon"], result.parties["a"].dp[0]["delta"]) == (
        2,
        0,
    )
    for party in keys["parties"].values():
        party["table"]["label"] = party["table"]["label"].to_numpy()[::-1]
    assert fedweave.run(keys).model_version == result.model_version


@pytest.mark.parametrize("task", ["node-classification", "node-regression"])
def test_noisy_scores_are_drawn_once_and_sent_again_at_prediction(tmp_path, monkeypatch, task):
    keys, out = nodes_job("scores", task=task, privacy={"folds": 2}, training={"rounds": 1}), tmp_path / "run"
    result, heard = overheard(keys, out)
    assert result.parties["a"].dp[0]["epsilon"] == pytest.approx(2, abs=1e-3)
    stored = pd.read_parquet(out / "parties/a/model/out_of_fold.parquet").filter(like="score_").to_numpy()
    assert len(stored) == 60 and (set(stored.ravel()) == {0, 1} if task == "node-classification" else stored.std() > 2)
    for card in out.glob("parties/*/model/model.json"):  # Validation may have chosen not to spread.
        notes = json.loads(card.read_text())
        notes["scores"] |= {"method": "spread", "refit_scaling": None}
        card.write_text(json.dumps(with_checksum(notes)))
    _, again = overheard(out, {"task": task, "parties": keys["parties"]}, tmp_path / "again", call=fedweave.predict)
    sums = [
        [one.payload["sums"] for to, by, one in each if (to, by, one.tag) == ("b", "a", SCORE_SUMS)]
        for each in (heard, again)
    ]
    assert len(sums[0]) == 10
    np.testing.assert_array_equal(*sums)


class Attending(nn.Linear):
    def forward(self, x):
        return super().forward(torch.softmax(x @ x.T, dim=1) @ x)


class MixingInTraining(nn.Linear):
    def forward(self, x):
        return super().forward(x + x.flip(0) if self.training else x)


class Remembering(nn.Linear):
    def __init__(self, width, outputs):
        super().__init__(width, outputs)
        self.register_buffer("peak", torch.ones(()), persistent=False)

    def forward(self, x):
        result = super().forward(x / self.peak.clone())
        if self.training:
            self.peak += 1e-6 * x.abs().max()
        return result


def normalising(width, outputs):
    return nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, outputs))


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        (rows_job() | {"model": normalising}, "BatchNorm1d.*GroupNorm"),
        (rows_job(privacy={"unit": "party"}) | {"model": normalising}, "BatchNorm1d"),
        (rows_job() | {"model": Attending}, "depends on the others in its batch"),
        (rows_job() | {"model": MixingInTraining}, "depends on the others in its batch"),
        (rows_job() | {"model": Remembering}, "peak changes in training"),
        (rows_job() | {"model": "boosted-trees"}, "does not cover classification with boosted-trees"),
        (nodes_job("record", model={"name": "gcn"}), "pass between nodes"),
        (nodes_job("record", model={"name": "nodeformer"}), "pass between nodes"),
        (nodes_job("edge", model={"name": "gat"}), "sums over neighbours once"),
        (nodes_job("edge", privacy={"cross_edges": "exact"}), "tells peers of single nodes"),
        (nodes_job("party", privacy={"cross_edges": "scores"}), "tells peers of single nodes"),
        (nodes_job("edge", privacy={"clip": 2.0}), "privacy.clip: applies only"),
        (nodes_job(None), "needs the unit"),
        (rows_job(privacy={"unit": "edge"}), "does not cover classification"),
        (rows_job(privacy={"unit": "record", "epsilon": None}), "privacy.epsilon: this key is required"),
        (rows_job(privacy={"bounds": {"x9": [0, 1]}}), "no table has a column of numbers 'x9'"),
        (rows_job(training={"fine_tune": 1}), "training.fine_tune: the guarantee"),
        (rows_job(training={"parties_per_round": 2, "selection": "quality-load"}), "training.selection: the guar"),
        (rows_job(privacy={"unit": "party"}, training={"aggregation": "median"}), "training.aggregation: the guar"),
        (rows_job(report={"contributions": True}), "report.contributions: the guarantee"),
    ],
)
def test_check_refuses_an_unsound_pair(keys, told):
    with pytest.raises(InputError, match=told):
        fedweave.check(keys)


def test_a_missing_accountant_is_named_with_its_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"fedweave\[dp\]"):
        fedweave.check(rows_job())
