"""FedSSL gives the same model across sites as on one machine, and a site's cap covers all its rows."""

import pytest
from federation.memory import deploy, stored
from few_labels_kit import mixed, pictures

import fedweave

JOBS = {"tables": mixed, "pictures": pictures}


def test_sites_train_the_same_model_and_show_no_sample(federation):
    for party in "abc":
        federation.allow(party, disclose=["update"])
    assert (
        federation.train(deploy(federation, pictures())).result.model_version == fedweave.run(pictures()).model_version
    )
    assert "data:image" not in (federation.sites["a"] / "runs/run/report.html").read_text()


def test_a_cap_is_not_met_by_an_epsilon_for_the_labelled_rows_alone(federation):
    job = deploy(federation, mixed(privacy={"epsilon": 2.0, "bounds": {"*": [-3, 4]}}))
    for party in "abc":
        federation.allow(party, disclose=["update"], budget={"table": {"epsilon": 2.0}})
    with pytest.raises(fedweave.InputError, match=r"set privacy\.protect_unlabelled"):
        federation.train(job, "partly")
    federation.train(job, overrides={"privacy.protect_unlabelled": True})
    (booked,) = (one for one in stored(federation, "c", "privacy.json")["runs"].values() if one["epsilon"])
    assert 1.9 < booked["epsilon"] <= 2
