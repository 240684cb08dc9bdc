"""Differential privacy across sites: the budget over a crash, and a site's totals and caps."""

import json

import kit
import pytest
from federation.memory import deploy, stored

import fedweave
from fedweave.errors import FedweaveError, InputError

RANDOM = True
"""The noise never comes from the seed, so no two runs give the same weights."""


def rows(**privacy):
    parties = {name: {"table": one["nodes"]} for name, one in kit.toy().parties().items()}
    return kit.job(parties, "classification", training={"rounds": 4}, privacy={"epsilon": 2.0} | privacy)


BOUNDS = {"*": [-4, 4]}


def nodes(unit):
    return kit.job(kit.toy().parties(), training={"rounds": 4}, privacy={"unit": unit, "epsilon": 2.0})


JOBS = {"record": rows, "party": lambda: rows(unit="party"), "edge": lambda: nodes("edge")}


def own(federation, party, run="run"):
    return stored(federation, party, f"runs/{run}/result.json")["parties"][party]


@pytest.mark.parametrize("unit", JOBS)
def test_each_site_reports_its_guarantee_and_its_own_models_metrics_stay_with_it(federation, unit):
    result = federation.train(deploy(federation, JOBS[unit]()), compare=True).result
    (guarantee,) = own(federation, "a")["dp"]
    assert guarantee["unit"] == unit and 1.99 < guarantee["epsilon"] <= 2
    assert list(result.test) == ["federated"] and "alone" in own(federation, "a")["test"]
    federation.predict(deploy(federation, {key: JOBS[unit]()[key] for key in ("task", "parties")}))


def test_a_site_adds_up_its_jobs_and_refuses_one_beyond_its_cap(federation):
    job = deploy(federation, rows(bounds=BOUNDS))
    files = {"table": "table.parquet", "alias": "./table.parquet"}
    federation.allow("b", data=files, budget={"table": {"epsilon": 4.5}})
    federation.train(job, "first")
    federation.train(job, "second", overrides={"parties.b.table": "alias"})
    (total,) = own(federation, "b", "second")["details"]["privacy_totals"]
    assert (total["epsilon"], total["delta"]) == pytest.approx((4, 2e-5), rel=0.005)
    with pytest.raises(InputError, match=r"b refused: the privacy budget of 'table' has epsilon 0\.5"):
        federation.train(job, "third")
    with pytest.raises(InputError, match=r"b refused: it lets 'table' be used only under"):
        federation.train(job | {"privacy": {}}, "plain", overrides={"parties.b.table": "alias"})
    exact = {"privacy": {"epsilon": 0.1, "release_validation": True}, "training": {"class_weight": "balanced"}}
    with pytest.raises(InputError, match=r"b refused: .* no epsilon; remove .*validation, .*bounds .*balanced"):
        federation.train(job | exact, "exact")
    booked = stored(federation, "a", "privacy.json")["runs"].values()
    assert [one["run"] for one in booked if one["epsilon"]] == ["first", "second"]


def test_a_resumed_run_keeps_what_it_spent_and_is_booked_once(federation):
    job = deploy(federation, rows(bounds=BOUNDS) | {"federation": {"timeout": 2}})
    federation.allow("a", budget={"table": {"epsilon": 2}})
    federation.kill("coordinator", "model weights", after=9)
    with pytest.raises(FedweaveError):
        federation.train(job)
    federation.train(job, resume=True)
    (guarantee,) = own(federation, "a")["dp"]
    assert guarantee["releases"]["training"]["steps"] == 4
    assert [one["epsilon"] for one in stored(federation, "a", "privacy.json")["runs"].values()] == [
        guarantee["epsilon"]
    ]


def test_a_site_with_a_damaged_account_takes_no_further_step(federation):
    job = deploy(federation, rows(bounds=BOUNDS) | {"federation": {"timeout": 2}})
    federation.kill("b", "model updates", after=2)
    with pytest.raises(FedweaveError, match="b, which left the run"):
        federation.train(job)
    log = federation.sites["a"] / "log.txt"
    for file in ("privacy.json", "ledgers/train-run.json", "ledgers/train-run.budget"):
        path = federation.sites["a"] / file
        whole = path.read_bytes()
        keys = json.loads(whole)
        path.write_text(json.dumps(keys | {name: {} for name in ("runs", "ledger", "spent") if name in keys}))
        log.write_text("")
        with pytest.raises(fedweave.InputError, match=r"a (refused|cannot use)"):
            federation.train(job, resume=True)
        assert "is damaged" in log.read_text()
        path.write_bytes(whole)
