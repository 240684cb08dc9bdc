"""The settings of the rounds across sites, and through the public commands."""

import threading

import kit
import numpy as np
import pytest
import safetensors.torch
from federation.memory import deploy, stored

import fedweave
from fedweave.names import COORDINATOR
from fedweave.training.personal import SHARED


def keys(privacy=None, **training):
    training = {"rounds": 3, "strategy": "fedavg", "local_steps": 2} | training
    return kit.job(kit.toy(60).parties(), training=training, privacy=privacy or {})


JOBS = {
    "scaffold among the selected": lambda: keys(strategy="scaffold", parties_per_round=2),
    "fedadam, quantised and fine-tuned": lambda: keys(strategy="fedadam", compression="quantise", fine_tune=2),
    "sfl": lambda: keys(strategy="sfl"),
    "median": lambda: keys(aggregation="median"),
    "top-k by power of choice": lambda: keys(compression="top-k", parties_per_round=2, selection="power-of-choice"),
}


def deployed(federation, job):
    path = deploy(federation, job)
    for party in federation.sites:
        federation.allow(party, disclose=["update"])
    return path


@pytest.mark.parametrize("name", JOBS)
def test_sites_train_the_same_model(federation, name):
    assert (
        federation.train(deployed(federation, JOBS[name]())).result.model_version
        == fedweave.run(JOBS[name]()).model_version
    )


@pytest.mark.parametrize(
    ("training", "tag", "orders"),
    [({"strategy": "fedbuff", "rounds": 4}, "model updates", 13), ({"deadline": 0.1}, "mask keys", 7)],
)
def test_a_slow_site_is_not_waited_for_and_still_gets_the_model(federation, training, tag, orders):
    job, trained = deployed(federation, keys({"min_parties": 2}, **training)), threading.Event()

    def linger(mailbox):
        with mailbox.waiting():
            trained.wait(20)

    federation.when("c", tag, linger)
    federation.when(COORDINATOR, "model weights", lambda mailbox: trained.set(), after=orders)
    result = federation.train(job).result
    assert result.details["rounds"]["updates"]["c"] == 0
    assert stored(federation, "c", "runs/run/result.json")["model_version"] == result.model_version


def test_peers_reach_the_median_of_a_coordinator():
    job = keys(aggregation="median")
    assert fedweave.run(job | {"topology": "peers"}).model_version == fedweave.run(job).model_version


def test_a_fine_tuned_model_is_a_partys_own_and_the_report_plots_the_course(tmp_path):
    toy = kit.toy(150)
    # Each party gives the classes other names, so no shared model can serve them all.
    toy.nodes["label"] = (toy.nodes.label + np.searchsorted(list("abc"), toy.owner)) % 3
    training = {"rounds": 3, "local_steps": 5, "fine_tune": 8, "learning_rate": 0.05}
    job = kit.job(toy.parties(), model={"name": "mlp"}, training=training, simulation={"latency": 0.5})
    path, run = kit.write_job(tmp_path, job), tmp_path / "run"
    result = fedweave.run(path, run, compare=True, overrides={"simulation.slowdown": {"b": 2}})
    assert result.test["federated"]["accuracy"] > result.variants[SHARED]["accuracy"] + 0.1
    fedweave.predict(run, path, tmp_path / "again")
    assert np.allclose(kit.scores(tmp_path / "again"), kit.scores(run))
    shared, own = (
        [safetensors.torch.load_file(run / "parties" / party / "model" / f"{name}.safetensors") for party in "ab"]
        for name in ("weights", "own")
    )
    assert all(shared[0][name].equal(shared[1][name]) and not own[0][name].equal(own[1][name]) for name in own[0])
    assert result.details["rounds"]["seconds"] == pytest.approx([0, 1.1, 2.2, 3.3])
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "Quality against time" in page and "Quality against bytes" in page
