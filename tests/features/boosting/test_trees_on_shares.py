"""Horizontal boosted trees whose histograms stay on shares."""

import dealt
import numpy as np
import pytest
import scipy.special
from federation.memory import deploy, stored
from sealed_kit import kinds

import fedweave
from fedweave.comm.disclosure import Kind
from fedweave.store.model import load_model, model_path
from fedweave.training.boosting import stored_forest
from fedweave.training.sealed.open_trees import LEAVES


def _job(rows=900, parties="abc", rounds=4, table=None, **tables):
    table = dealt.table(rows) if table is None else table
    model = {"name": "boosted-trees", "depth": 3, "bins": 8, "leaf_rows": 5, "l2": 1.0}
    return dealt.job(table, parties, model=model, training={"rounds": rounds, "learning_rate": 0.5}, **tables)


@pytest.mark.parametrize("parties", ["ab", "abcde"])
def test_they_are_about_as_good_as_trees_on_exact_sums_and_open_only_totals(parties):
    keys = _job(parties=parties)
    result = fedweave.run(keys)
    plain = fedweave.run(keys, overrides={"privacy.sealed": False})
    assert kinds(result) == {"sealed", "schema", "totals"}
    assert result.test["federated"]["auc"] == pytest.approx(plain.test["federated"]["auc"], abs=0.02)
    assert result.statement.startswith("No party's single rows are shown")
    assert "exact histograms" in plain.statement


def test_a_leaf_is_a_newton_step_over_none_or_enough_rows_outside_each_party(tmp_path):
    keys = _job(privacy={"min_count": 12})
    fedweave.run(keys, tmp_path / "run")
    model = load_model(model_path(tmp_path / "run", "a"))
    forest = stored_forest(model.weights)
    features = model.schema.features
    tables = [party["table"].query("split == 'train'") for party in keys["parties"].values()]
    owner = np.repeat(np.arange(3), list(map(len, tables)))
    numbers = [np.concatenate([one[name] for one in tables]) for name in features.numbers]
    places = [
        np.concatenate([[names.index(word) if word in names else -1 for word in one[name]] for one in tables])
        for name, names in features.categories.items()
    ]
    codes = forest.bins.codes(len(owner), numbers, places)
    y = np.concatenate([one.label for one in tables]).astype(str) == model.schema.labels.classes[0][1]
    margins = np.full(len(y), forest.base[0])
    leaves = 0
    for tree in forest.batches:
        nodes = np.zeros((1, len(y)), int)
        while tree.descend(codes, nodes):
            pass
        chance = scipy.special.expit(margins)
        for leaf in np.flatnonzero(tree.child == 0):
            rows = nodes[0] == leaf
            outside = rows.sum() - np.bincount(owner[rows], minlength=3)
            assert rows.sum() >= 12 and all(count == 0 or count >= 12 for count in outside)
            step = -0.5 * (chance - y)[rows].sum() / ((chance * (1 - chance))[rows].sum() + 1)
            assert tree.value[leaf] == pytest.approx(step, rel=0.01, abs=0.002)
            leaves += 1
        margins += tree.value[nodes[0]]
    assert leaves > 15


def test_traffic_does_not_grow_with_the_rows():
    def sent(rows, rounds):
        result = fedweave.run(_job(rows, rounds=rounds), overrides={"model.depth": 1, "training.patience": 0})
        return sum(party.bytes_sent for party in result.parties.values())

    few, many = (sent(rows, 3) - sent(rows, 1) for rows in (2000, 20_000))
    assert many == pytest.approx(few, rel=0.1)


def test_no_role_receives_a_histogram():
    opened = []

    def watch(receiver, sender, message):
        if message.kind is not Kind.SEALED:
            opened.append(message.tag)

    fedweave.run(_job(rounds=2), observer=watch)
    assert LEAVES in opened
    assert not [tag for tag in opened if "histogram" in tag or "counts of values" in tag]


def test_a_run_repeats_and_resumes_to_the_same_model(tmp_path):
    keys = _job(rounds=3)
    keys["training"]["checkpoint_every"] = 1
    trees = []

    def stop(receiver, sender, message):
        if (receiver, sender, message.tag) == ("coordinator", "a", LEAVES):
            trees.append(message)
            if len(trees) == 2:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fedweave.run(keys, tmp_path / "run", observer=stop)
    assert fedweave.run(keys, tmp_path / "run", resume=True).model_version == fedweave.run(keys).model_version


@pytest.mark.needs("rows")
def test_a_coordinator_at_a_party_gets_trees_without_shares(federation):
    keys = deploy(federation, _job(300, rounds=2))
    federation.serve(at="a")
    assert federation.train(keys).result.settings["privacy"]["sealed"] is False
    unnamed = {"task": keys["task"], "parties": keys["parties"], "training": {"rounds": 2}}
    assert federation.train(unnamed, "auto").result.model == "mlp"
    with pytest.raises(fedweave.InputError, match="as the dealer of a sealed job"):
        federation.train(keys | {"privacy": {"sealed": True}}, "asked")


def test_two_sites_that_allow_no_update_train_together(federation):
    keys = deploy(federation, _job(400, "ab", rounds=2))
    result = federation.train(keys).result
    assert result.model_version == fedweave.run(_job(400, "ab", rounds=2)).model_version
    assert result.test["federated"]["auc"] > 0.6
    for party in "ab":
        own = stored(federation, party, "runs/run/result.json")["parties"][party]
        assert {entry["kind"] for entry in own["disclosed"]} == {"sealed", "schema", "totals"}
        assert own["test"]["federated"]["auc"] > 0.6
