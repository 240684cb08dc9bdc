import kit
import pytest
import sealed_kit
from federation.memory import deploy, predictions

import fedweave
from fedweave.comm.disclosure import Kind
from fedweave.mpc import supply
from fedweave.training.sealed.open_trees import LEAVES

RANDOM = True
ENCRYPTED = None
"""The tag of a message to a peer, as the wire shows it."""
JOBS = {
    "trees": lambda: sealed_kit.job(sealed_kit.rings(450).parties(), rounds=6),
    "linear": lambda: sealed_kit.job(sealed_kit.rings(450).parties(), "linear", model={"propagation": 1}),
}


def _deployed(federation, name):
    for party in "abc":
        federation.allow(party, disclose=["overlap"])
    return deploy(federation, JOBS[name]())


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.needs("nodes")
def test_sites_train_and_then_predict_within_a_budget(federation, name):
    keys = _deployed(federation, name)
    assert federation.train(keys).result.test["federated"]["auc"] > 0.75
    federation.allow("b", predictions_per_row=2)
    bare = {"task": keys["task"], "parties": keys["parties"]}
    for run in ("first", "second"):
        federation.predict(bare, name=run)
        assert predictions(federation, f"predictions/{run}").equals(predictions(federation, "runs/run"))
    with pytest.raises(fedweave.InputError, match=r"b refused: some of its rows have been in 2 joint predictions"):
        federation.predict(bare, name="third")
    assert not (federation.sites["a"] / "predictions" / "third").exists()


def test_a_coordinator_at_a_party_is_refused(federation):
    keys = _deployed(federation, "trees")
    federation.allow("b", coordinator_at="a")
    with pytest.raises(fedweave.InputError, match="b refused: the coordinator sits at a, but as the dealer"):
        federation.train(keys)
    federation.serve(at="a")
    with pytest.raises(fedweave.InputError, match="the coordinator sits at a, but as the dealer"):
        federation.train(keys)


@pytest.mark.parametrize(
    ("name", "role", "tag", "after"),
    [
        ("trees", "b", LEAVES, 3),
        pytest.param("trees", "c", ENCRYPTED, 900, marks=pytest.mark.slow),
        pytest.param("trees", "coordinator", supply.DEALT, 60, marks=pytest.mark.slow),
        pytest.param("linear", "a", ENCRYPTED, 400, marks=pytest.mark.slow),
    ],
)
def test_a_killed_run_goes_on_under_new_seeds(federation, monkeypatch, name, role, tag, after):
    keys = _deployed(federation, name)
    keys["training"]["checkpoint_every"] = 1
    keys["federation"] = {"timeout": 3}
    seeds = []
    begin = supply.Stream.__init__
    monkeypatch.setattr(supply.Stream, "__init__", lambda self, seed: (seeds.append(seed), begin(self, seed))[1])
    federation.kill(role, tag, after=after)
    with pytest.raises(fedweave.FedweaveError):
        federation.train(keys)
    before = set(seeds)
    kept = b"".join(path.read_bytes() for path in federation.home.rglob("checkpoint*"))
    assert not any(seed in kept for seed in before)
    seeds.clear()
    assert federation.train(keys, resume=True).result.test["federated"]["auc"] > 0.75
    assert seeds
    assert not before & set(seeds)


@pytest.mark.slow
def test_a_local_run_goes_on_from_its_trees(tmp_path):
    keys = JOBS["trees"]()
    keys["training"]["checkpoint_every"] = 1
    trees = []

    def watch(receiver, sender, message):
        if (receiver, sender, message.tag) == ("coordinator", "a", LEAVES):
            assert message.kind is Kind.TOTALS
            trees.append(message)
            if len(trees) == 4:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fedweave.run(keys, tmp_path / "run", observer=watch)
    fedweave.run(keys, tmp_path / "run", resume=True, observer=watch)
    assert len(trees) == 4 + 3
    assert kit.result(tmp_path / "run")["test"]["federated"]["auc"] > 0.75
