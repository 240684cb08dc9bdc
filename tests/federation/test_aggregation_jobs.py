"""Boosted trees, Paillier and contributions across sites."""

import dealt
import pytest
from federation.memory import deploy, stored

import fedweave
from fedweave.errors import FedweaveError, InputError

JOBS = {
    "boosted-trees": lambda: dealt.job(dealt.table(), model={"name": "boosted-trees", "depth": 3}),
    "paillier": lambda: dealt.job(dealt.table(), model={"name": "linear"}, privacy={"encryption": "paillier"}),
    "contributions": lambda: dealt.job(dealt.table(), model={"name": "linear"}, report={"contributions": True}),
}


def version_at(federation, party):
    return stored(federation, party, "runs/run/result.json")["model_version"]


@pytest.mark.slow
def test_trees_survive_a_party_leaving_and_equal_the_local_ones(federation):
    keys = JOBS["boosted-trees"]()
    job = deploy(federation, keys | {"federation": {"timeout": 2}})
    federation.kill("b", "the trees' splits", after=7)
    with pytest.raises(FedweaveError, match=r"\bb\b"):
        federation.train(job)
    assert federation.train(job, resume=True).result.model_version == fedweave.run(keys).model_version


def test_under_paillier_only_the_sites_store_the_model(federation):
    keys = JOBS["paillier"]()
    job = deploy(federation, keys)
    assert federation.train(job).result.model_version == ""
    assert {version_at(federation, party) for party in "abc"} == {fedweave.run(keys | {"privacy": {}}).model_version}
    assert not list(federation.home.rglob("*.safetensors"))
    federation.predict(job)
    assert (federation.sites["c"] / "predictions/scores/parties/c/predictions.csv").is_file()
    federation.serve(at="a")
    with pytest.raises(InputError, match="paillier"):
        federation.train(job, "hosted")


def test_contributions_need_each_sites_consent_and_a_site_learns_its_own_alone(federation):
    keys = JOBS["contributions"]()
    with pytest.raises(InputError, match="update"):
        federation.train(deploy(federation, keys), "refused")
    for party in "abc":
        federation.allow(party, disclose=["update"])
    found = federation.train(deploy(federation, keys)).result.details["contributions"]
    assert found == fedweave.run(keys).details["contributions"]
    own = stored(federation, "b", "runs/run/result.json")["parties"]["b"]["details"]["contributions"]
    assert own["parties"] == {"b": found["parties"]["b"]}
