"""For molecules, the mean of the trees and a network."""

import graph_kit
import kit
import numpy as np
import pandas as pd
import pytest
from federation.memory import deploy
from safetensors.numpy import load_file

import fedweave
from fedweave import InputError

MILD = {"sealed", "schema", "totals", "overlap", "results"}


def job(*, network=True, trees_rate=0.01, parties=None):
    """At the usual rate of this test the trees learn next to nothing."""
    return {
        "task": "graph-regression",
        "parties": parties or graph_kit.molecule_parties("size"),
        "data": {"label": "size"},
        "model": {"name": "boosted-trees", "depth": 2, "fingerprint": 0, "network": network},
        "training": {"rounds": 20, "learning_rate": trees_rate, "validation": 0.25, "test": 0.2},
        "privacy": {"sealed": False},
    }


def network_weights(folder):
    return [name for path in folder.rglob("*.safetensors") for name in load_file(path) if name.startswith("network/")]


def predicted(folder):
    return kit.predictions(folder).prediction.astype(float).sort_index()


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mean")
    return fedweave.run(job(), folder / "mean"), fedweave.run(job(network=False), folder / "trees"), folder


def test_the_mean_is_kept_where_it_does_better_on_the_validation_rows(ran):
    mean, trees, folder = ran
    assert network_weights(folder / "mean")
    assert not network_weights(folder / "trees")
    assert mean.test["federated"]["rmse"] < 0.9 * trees.test["federated"]["rmse"]
    assert "with a gin network" in (folder / "mean/report.html").read_text()


def test_the_losses_that_decide_are_those_of_all_validation_rows(ran):
    mean, _, folder = ran
    truth = pd.concat(party["table"] for party in job()["parties"].values()).set_index("id")["size"]
    validates = kit.predictions(folder / "mean").query("split == 'val'").index
    squares = {arm: ((predicted(folder / arm) - truth)[validates] ** 2).mean() for arm in ("trees", "mean")}
    losses = mean.details["trees"]["with_network"]
    assert losses["mean"] / losses["trees"] == pytest.approx(squares["mean"] / squares["trees"], rel=1e-3)


def test_predict_gives_the_runs_numbers(ran):
    folder = ran[2]
    fedweave.predict(folder / "mean", job(), folder / "again")
    np.testing.assert_allclose(predicted(folder / "again"), predicted(folder / "mean"), atol=1e-4)


def test_the_trees_stay_alone_where_the_mean_does_worse(tmp_path):
    keys = job(trees_rate=1.0)
    keys["training"]["rounds"] = 4
    keys["model"] |= {"depth": 5, "leaf_rows": 1, "l2": 0.01}
    losses = fedweave.run(keys, tmp_path / "mean").details["trees"]["with_network"]
    fedweave.run(keys, tmp_path / "trees", overrides={"model.network": False})
    assert losses["mean"] > losses["trees"]
    assert not network_weights(tmp_path / "mean")
    assert predicted(tmp_path / "mean").equals(predicted(tmp_path / "trees"))


def test_the_network_reads_no_fingerprint(tmp_path):
    fedweave.run(job(), tmp_path, overrides={"model.fingerprint": 64, "training.rounds": 10})
    assert network_weights(tmp_path)
    assert not [name for name in network_weights(tmp_path) if "fingerprint" in name]


def test_no_loss_is_opened_that_stands_for_two_rows_of_others():
    parties = job()["parties"]
    for party, count in zip(parties.values(), (10, 1, 1), strict=True):
        party["table"] = party["table"].assign(split=["val"] * count + ["train"] * (len(party["table"]) - count))
    keys = job(parties=parties)
    keys["training"] = {"rounds": 2}
    assert "with_network" not in fedweave.run(keys).details["trees"]


class Stop(BaseException):
    pass


def stop(title, done, total):
    if title == "trying a network" and done >= 12:
        raise Stop


@pytest.mark.slow
def test_a_run_resumes_within_the_network_goes_on_and_is_the_same_across_machines(ran, federation):
    mean, _, folder = ran
    with pytest.raises(Stop):
        fedweave.run(job(), folder / "stopped", progress=stop)
    assert fedweave.run(job(), folder / "stopped", resume=True).model_version == mean.model_version
    further = fedweave.run(job(), start_from=folder / "mean", compare=True)
    assert further.details["trees"]["with_network"]["mean"] < mean.details["trees"]["with_network"]["mean"]
    assert federation.train(deploy(federation, job())).result.model_version == mean.model_version


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
def test_by_default_a_network_is_tried_only_where_no_update_shows(count):
    parties = dict(list(job()["parties"].items())[:count])
    keys = {"task": "graph-regression", "parties": parties, "data": {"label": "size"}, "training": {"rounds": 2}}
    result = fedweave.run(keys)
    assert ("with_network" in result.details["trees"]) == (count == 3)
    assert {entry.kind for party in result.parties.values() for entry in party.disclosed} <= MILD


def test_two_parties_that_ask_for_the_network_are_refused():
    with pytest.raises(InputError, match="each would see the other's updates"):
        fedweave.check(job(parties=dict(list(job()["parties"].items())[:2])))
