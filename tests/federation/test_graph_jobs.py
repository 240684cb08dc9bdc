"""Whole graphs across sites."""

import graph_kit
import kit
import pytest
from federation.memory import deploy, stored

import fedweave
from fedweave.errors import InputError
from fedweave.runs.federation.recording import read_recording


def small(parties, task, **tables):
    return kit.job(parties, task, training={"rounds": 3, "test": 0.3}, **tables)


JOBS = {
    "molecules": lambda: small(graph_kit.molecule_parties("size"), "graph-regression", data={"label": "size"}),
    "graph tables": lambda: small(graph_kit.ring_parties(), "graph-classification"),
    "own labels": lambda: small(graph_kit.own_label_parties(), "graph-classification", privacy={"labels": "own"}),
    "generation": lambda: small(graph_kit.ring_parties(10), "graph-generation", model={"max_nodes": 8}),
}


@pytest.mark.parametrize("name", JOBS)
def test_sites_train_and_predict_as_one_machine_does(name, federation):
    keys = JOBS[name]()
    local, job = fedweave.run(keys), deploy(federation, keys)
    assert federation.train(job).result.model_version == local.model_version
    federation.predict(job)
    for party in "abc":
        own = stored(federation, party, "runs/run/result.json")["parties"][party]["test"]["federated"]
        assert own[local.metric] == local.parties[party].test["federated"][local.metric]
        site = federation.sites[party]
        trained, scored = (kit.predictions(site / folder) for folder in ("runs/run", "predictions/scores"))
        assert trained.equals(scored)


def test_own_labels_reach_neither_the_coordinator_nor_the_submitter(federation, tmp_path):
    job = deploy(federation, JOBS["own labels"]())
    result = federation.train(job, out=tmp_path / "out", compare=True).result
    assert not any(value for metrics in result.test.values() for value in metrics.values())
    assert stored(federation, "a", "runs/run/result.json")["test"]["alone"]["auc"] is not None
    frames = [frame for _, _, frame in read_recording(federation.started[0].recording)]
    files = [
        path.read_bytes() for top in (federation.home, tmp_path / "out") for path in top.rglob("*") if path.is_file()
    ]
    assert frames and files and not any(b"hidden_zq_" in one or b"head.weight" in one for one in frames + files)

    job["parties"]["a"]["label"] = "hidden_zq_oxygen"
    with pytest.raises(InputError, match="every site reads the job"):
        federation.train(job, "named")
    assert len(federation.started) == 1
