"""`examples/extension`, built and installed as another package would be."""

import json
import os
import subprocess
import sys
from pathlib import Path

import kit
import numpy as np
import pandas as pd
import pytest
from federation.memory import predictions

import fedweave
from fedweave import testing
from fedweave.extend import COORDINATOR, DisclosureError, FedAvg, Kind, Regression, SecureSum
from fedweave.store.checksum import with_checksum

EXAMPLE = Path(__file__).parents[2] / "examples" / "extension"
CODE = [f"fedweave_example:{name}" for name in ("Gated", "Momentum", "UpperQuantile", "Relay")]
RELAY = {"protocol": "relay", "discloses": ["update"]}
pytestmark = pytest.mark.xdist_group("outside package")


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    target = tmp_path_factory.mktemp("site-packages")
    subprocess.run([sys.executable, "-m", "pip", "-q", "install", "--no-deps", "--target", target, EXAMPLE], check=True)
    return target


@pytest.fixture
def installed(site_packages, monkeypatch):
    monkeypatch.syspath_prepend(site_packages)
    monkeypatch.setenv("PYTHONPATH", str(site_packages), prepend=os.pathsep)


def everything(folder, rounds=4, rows=80, **extensions):
    training = {"strategy": "momentum", "rounds": rounds, "dtype": "float64"}
    keys = {"model": {"name": "gated"}, "training": training, "extensions": RELAY | extensions}
    return testing.made_up_job(folder, "upper-quantile", numeric=True, rows=rows, **keys)


@pytest.mark.slow
def test_the_command_trains_audits_and_predicts_with_all_five(installed, tmp_path):
    job = everything(tmp_path, rounds=40, rows=500, attacks=["small-errors"])
    done = kit.command("run", job, "--out", tmp_path / "run", "--compare", "--audit")
    assert done.returncode == 0, done.stderr
    result, found = kit.result(tmp_path / "run"), kit.predictions(tmp_path / "run").query("split == 'test'")
    labels = pd.concat(pd.read_csv(path, index_col="id") for path in tmp_path.glob("?/table.csv")).label
    over = labels[found.index] - found.prediction.astype(float)
    expected = {"pinball": np.maximum(0.9 * over, -0.1 * over).mean(), "coverage": (over <= 0).mean()}
    assert result["test"]["federated"] == pytest.approx(expected)
    assert 0.82 < expected["coverage"] < 0.96
    assert not result["higher_is_better"]
    assert sum(one["source"] == "the size of each error" for one in result["details"]["audit"]["attacks"]) == 3
    assert any(one["kind"] == "update" and one["to"] == "b" for one in result["parties"]["a"]["disclosed"])

    fedweave.predict(tmp_path / "run", job, tmp_path / "again")
    assert kit.predictions(tmp_path / "again").prediction.equals(kit.predictions(tmp_path / "run").prediction)
    with pytest.raises(fedweave.InputError, match="name that in the job too"):
        fedweave.predict(tmp_path / "run", job, tmp_path / "other", overrides={"task": "regression"})


@pytest.mark.slow
def test_both_engines_agree(installed, tmp_path):
    pytest.importorskip("nvflare", reason="needs the flare extra")
    assert testing.on_both_engines(everything(tmp_path / "job"), tmp_path).metric == "pinball"
    assert len(list(tmp_path.glob("flare/sites/*/joint-prediction/parties/*/predictions.csv"))) == 3


def test_a_site_runs_none_of_it_until_its_owner_allows_it(installed, federation, tmp_path):
    job = fedweave.load_job(everything(tmp_path), anchor=False)
    federation.serve(models=CODE)
    for party in "abc":
        data = {f"{party}/table.csv": str(tmp_path / party / "table.csv")}
        federation.allow(party, data=data, models=CODE[:1] if party == "b" else CODE, disclose=["update"])
    # One site refuses at a time, since the first refusal ends the job.
    with pytest.raises(fedweave.FedweaveError) as refusal:
        federation.train(job)
    assert all(word in str(refusal.value) for word in CODE[1:])
    federation.allow("b", models=CODE)
    federation.allow("c", disclose=[])
    with pytest.raises(fedweave.FedweaveError, match="does not disclose 'update'"):
        federation.train(job)
    for party in "bc":
        federation.allow(party, models=CODE, disclose=["update"])
    federation.train(job, "second")
    assert len(predictions(federation, "runs/second")) == 240


@pytest.mark.parametrize("task", ["classification", "node-classification"])
def test_the_relay_gives_the_model_of_the_secure_sum(installed, task, tmp_path):
    keys = {"model": {"name": "gcn" if "node" in task else "mlp"}, "training": {"rounds": 5, "dtype": "float64"}}
    job = testing.made_up_job(tmp_path, task, graph="node" in task, **keys)
    fedweave.run(job, tmp_path / "summed")
    fedweave.run(job, tmp_path / "relayed", overrides={"extensions": RELAY})
    np.testing.assert_allclose(kit.scores(tmp_path / "relayed"), kit.scores(tmp_path / "summed"), atol=1e-6)


def test_a_protocol_cannot_disclose_more_than_the_job_declares(installed, tmp_path):
    with pytest.raises(DisclosureError, match="a may not disclose 'update'"):
        fedweave.run(everything(tmp_path, discloses=[]))


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"privacy.epsilon": 2.0}, "differential privacy"),
        ({"training.compression": "quantise"}, "its own way"),
        ({"training.parties_per_round": 2}, "needs every party"),
        ({"model.name": "boosted-trees"}, "boosted trees"),
        ({"extensions.protocol": "rely"}, "must be one of relay"),
        ({"extensions.protocol": "fedweave_example:Momentum"}, "cannot make"),
        ({"extensions.protocol": "builtins:dict"}, "not a subclass of fedweave.extend.Protocol"),
        ({"task": "regression", "extensions.task": "nowhere:Task"}, "cannot load"),
    ],
)
def test_what_cannot_work_is_refused_before_training(installed, keys, reason, tmp_path):
    with pytest.raises(fedweave.InputError, match=reason):
        fedweave.check(fedweave.load_job(everything(tmp_path), keys))


def test_reading_a_job_imports_no_registered_code(installed, tmp_path):
    script = "import sys, fedweave; print(fedweave.load_job(sys.argv[1]).own_code, 'fedweave_example' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, everything(tmp_path)], text=True) == f"{CODE} False\n"


def test_roles_play_over_a_real_link():
    total = SecureSum("counts", ["a", "b", "c"])
    played = testing.play(lambda link: total.total(link, np.array([ord(link.name)], float)), total.share)
    assert played.results["a"] == played.results[COORDINATOR] == 97 + 98 + 99
    assert (Kind.TOTALS, "b") in played.disclosed["a"]
    with pytest.raises(DisclosureError):
        testing.play(lambda link: link.send(COORDINATOR, Kind.RAW, "rows", {}))


def test_a_sum_over_two_senders_tells_each_the_others_update():
    total = SecureSum("counts", ["a", "b", "c"], senders=["a", "b"])

    def party(link):
        return link.name in "ab" and total.total(link, np.ones(1))

    with pytest.raises(DisclosureError):
        testing.play(party, total.share)
    assert (Kind.UPDATE, "b") in testing.play(party, total.share, allowed=[Kind.UPDATE]).disclosed["a"]


@pytest.mark.parametrize(
    ("party", "reason"),
    [
        (lambda link: SecureSum("counts", link.parties, shared=False).total(link, np.ones(1)), "may not be told"),
        (lambda link: link.recv("north", "counts"), "no role of this run"),
        (lambda link: link.send(COORDINATOR, Kind.TOTALS, "counts", {"x": object()}), "use NumPy arrays"),
    ],
)
def test_a_mistake_in_a_protocol_is_named(party, reason):
    with pytest.raises(fedweave.FedweaveError, match=reason):
        testing.play(party)


class Unsummed(Regression):
    def loss(self, outputs, y):
        return (outputs - y).square()


class Returning(FedAvg):
    def step(self, state, mean, share):
        return state["parameters"] + mean


@pytest.mark.parametrize(("key", "code"), [("extensions.task", Unsummed), ("training.strategy", Returning)])
def test_a_broken_contract_is_named(key, code, tmp_path):
    job = testing.made_up_job(tmp_path, "regression", numeric=True)
    with pytest.raises(fedweave.InputError, match=rf"{key}: .* must"):
        fedweave.run(job, overrides={key: f"{__name__}:{code.__name__}"})


def test_a_model_folder_cannot_name_registered_code(installed, tmp_path):
    job = testing.made_up_job(tmp_path, "classification", training={"rounds": 1})
    fedweave.run(job, tmp_path / "run", overrides={"model.name": "mlp"})
    for card in tmp_path.glob("run/parties/*/model/model.json"):
        keys = json.loads(card.read_text().replace('"mlp"', '"gated"'))
        card.write_text(json.dumps(with_checksum(keys)))
    with pytest.raises(fedweave.InputError, match="name its function in the job too"):
        fedweave.predict(tmp_path / "run", job, tmp_path / "again")
