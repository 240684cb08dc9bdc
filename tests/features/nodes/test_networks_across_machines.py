"""Typed graphs, derived features and time, across sites."""

import kit
import network_kit
import pytest
from federation.memory import deploy

import fedweave


def small(parties, **tables):
    return kit.job(parties, training={"rounds": 3}, **tables)


def typed():
    parties = {name: network_kit.with_type_columns(one) for name, one in network_kit.library_parties().items()}
    return small(parties, privacy={"cross_edges": "scores", "folds": 2})


JOBS = {
    "typed graph": typed,
    "payments by time": lambda: small(
        network_kit.dated_payments(nodes_too=True).parties(),
        data={"directed": True, "time": "day", "counterparties": True},
    ),
}


@pytest.mark.parametrize("name", JOBS)
def test_sites_train_and_predict_as_one_machine_does(name, federation):
    keys = JOBS[name]()
    local, job = fedweave.run(keys), deploy(federation, keys)
    for party in federation.sites:
        federation.allow(party, disclose=["overlap", "scores"] if name == "typed graph" else [])
    assert federation.train(job).result.model_version == local.model_version
    federation.predict(job)
    for site in (federation.sites[party] for party in "abc"):
        trained, scored = (kit.scores(site / folder) for folder in ("runs/run", "predictions/scores"))
        assert scored == pytest.approx(trained, abs=1e-6)
