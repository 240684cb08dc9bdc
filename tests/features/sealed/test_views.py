"""What each role receives in a sealed run."""

from collections import Counter, defaultdict

import kit
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import sealed_kit
from audit_kit import found

import fedweave
from fedweave.comm.disclosure import Kind
from fedweave.mpc import dealt, shuffles, supply
from fedweave.store.model import load_model, model_path
from fedweave.training.sealed.open_trees import LEAVES, SPLITS

MODELS = ["boosted-trees", "linear"]
OPENED = {
    "the labels' coarse mean and scale",
    "bin edges",
    "the mean of the parties' validation metrics",
    "the model so far",
    "the summed validation loss",
    "the model's rounded output",
    SPLITS,
    LEAVES,
    "the solver's step lengths",
    "the model's weights",
}


def _received(keys):
    messages = defaultdict(list)
    fedweave.run(keys, observer=lambda receiver, sender, message: messages[receiver].append((sender, message)))
    return messages


def _bytes(messages, tag):
    arrays = [one for _, message in messages if message.tag == tag for one in message.payload.values()]
    return np.concatenate([np.ravel(one).view(np.uint8) for one in arrays])


@pytest.mark.parametrize("model", MODELS)
def test_shares_are_uniform_and_nothing_else_is_opened(model):
    toy = sealed_kit.rings(400, parties=4)
    toy.nodes["noise"] = 0.0
    received = _received(sealed_kit.job(toy.parties(), model, privacy={"computing": ["a", "b"]}))
    expected = {
        "a": [dealt.MASKED, shuffles.TO_PERMUTE, shuffles.PERMUTED],
        "b": [dealt.MASKED, dealt.INPUTS, supply.DEALT],
        "d": [shuffles.TO_PERMUTE, supply.DEALT],
    }
    for party, tags in expected.items():
        for tag in tags:
            counts = np.bincount(_bytes(received[party], tag), minlength=256)
            assert scipy.stats.chisquare(counts[1:]).pvalue > 1e-6, (party, tag)
            # The dealer fills its pieces up to whole words with zeros.
            assert counts[0] < (1.2 if tag == supply.DEALT else 1.1) * counts.mean() + 30, (party, tag)
    for role, messages in received.items():
        opened = {message.tag for _, message in messages if message.kind in (Kind.TOTALS, Kind.RESULTS)}
        assert opened <= OPENED | {"column statistics"}, role


def test_the_dealer_receives_no_masked_value_that_its_seeds_could_unmask():
    received = _received(sealed_kit.job(sealed_kit.rings(300).parties()))
    for _, message in received["coordinator"]:
        assert message.kind is not Kind.RESULTS
        if message.kind is Kind.SEALED:
            assert not any(getattr(one, "nbytes", 0) > 64 for one in message.payload.values()), message.tag


def test_the_sizes_of_messages_do_not_depend_on_another_partys_values(tmp_path):
    toy = sealed_kit.rings(300)
    keys = sealed_kit.job(toy.parties())
    fedweave.run(keys, tmp_path / "run")

    def sizes(folder):
        seen = Counter()

        def note(receiver, sender, message):
            seen[receiver, sender, message.tag, *(getattr(one, "nbytes", 0) for one in message.payload.values())] += 1

        fedweave.predict(tmp_path / "run", keys | {"parties": toy.parties()}, tmp_path / folder, observer=note)
        return seen

    before = sizes("before")
    toy.nodes.loc[toy.owner == "b", ["risk", "noise"]] = np.nan, 7.0
    assert sizes("after") == before


@pytest.mark.parametrize("model", MODELS)
def test_the_sizes_in_training_do_not_tell_which_rows_have_labels(model):
    def sizes(toy):
        received = _received(sealed_kit.job(toy.parties(), model, rounds=1, data={"derive": False}))
        own = [message for sender, message in received["a"] if sender == "b" and message.tag == shuffles.DIFFERENCE]
        return [message.payload["order"].shape for message in own]

    toy = sealed_kit.rings(300)
    before = sizes(toy)
    theirs = toy.owner == "b"
    toy.nodes.loc[theirs, "split"] = np.roll(toy.nodes.split[theirs], 7)
    assert before
    assert sizes(toy) == before


def test_a_tree_of_depth_four_takes_at_most_200_rounds():
    toy = sealed_kit.rings(900)
    toy.nodes["label"] ^= (toy.nodes.noise > 0.5).astype(int)
    keys = sealed_kit.job(toy.parties(), rounds=2, model={"depth": 4, "bins": 16, "leaf_rows": 5})
    tags = [message.tag for sender, message in _received(keys)["a"] if sender == "b"]
    first, second = (place for place, tag in enumerate(tags) if tag == LEAVES)
    assert tags[first:second].count(SPLITS) == 4
    assert second - first <= 200


def _labels(result):
    attacks = found(result, "label inference")
    return attacks[attacks.role != "coordinator"], attacks[attacks.role == "coordinator"].iloc[0]


def _unrelated():
    """A node's label is in its own column, and its neighbours tell nothing of it."""
    toy = sealed_kit.rings(900)
    toy.nodes["label"] = (toy.nodes.risk > 0).astype(int)
    return sealed_kit.job(toy.parties(), "linear", data={"derive": False})


def test_the_audit_finds_nothing_where_results_tell_nothing():
    parties, dealer = _labels(fedweave.run(_unrelated(), audit=True))
    assert not parties.succeeded.any()
    assert all("from the model alone" in one for one in parties.more)
    assert dealer.value == 0.5


def test_the_audit_finds_the_labels_if_the_masks_are_left_out(monkeypatch):
    monkeypatch.setattr("fedweave.mpc.dealt.Stream.draw", lambda self, shape, dtype=np.uint64: np.zeros(shape, dtype))
    monkeypatch.setattr(dealt.OnShares, "secret_order", lambda self, count: np.random.default_rng(0).permutation(count))
    parties, _ = _labels(fedweave.run(_unrelated(), audit=True))
    assert parties.value.max() > 0.9


def test_the_audit_finds_what_results_tell_of_a_neighbours_column():
    keys = sealed_kit.job(sealed_kit.rings(900).parties(), "linear", data={"derive": False}, model={"propagation": 1})
    recovered = found(fedweave.run(keys, audit=True), "feature recovery").query("role != 'coordinator'")
    assert (recovered.value > recovered.baseline + 0.05).all()


def test_a_word_of_one_foreign_training_node_gets_no_weight(tmp_path):
    toy = sealed_kit.rings(300)
    parties = toy.parties()
    for name, party in parties.items():
        nodes = party["nodes"]
        train, test = (nodes.id[nodes.split == split] for split in ("train", "test"))
        holders = {"common": train[:20], "rare": {"a": test[:8], "b": train[:1], "c": train[:0]}[name]}
        party["features"] = pd.concat(pd.DataFrame({"node": ids, "feature": word}) for word, ids in holders.items())
    keys = sealed_kit.job(parties, "linear", model={"propagation": 0}, privacy={"min_count": 5})
    keys["parties"]["b"]["features"] = pd.concat([parties["b"]["features"], _held_out(parties["b"]["nodes"], "rare")])
    fedweave.run(keys, tmp_path / "run")
    model = load_model(model_path(tmp_path / "run", "a"))
    weights = dict(zip(model.schema.features.listed, model.weights["weights"][0, -2:].tolist(), strict=True))
    assert weights["rare"] == 0 != weights["common"]


def _held_out(nodes, word):
    return pd.DataFrame({"node": nodes.id[nodes.split == "test"][:8], "feature": word})


@pytest.mark.parametrize(
    "setting", ["horizontal", pytest.param("vertical", marks=pytest.mark.needs("vertical_linear"))]
)
def test_a_drawn_split_does_not_follow_from_the_jobs_seed(tmp_path, monkeypatch, setting):
    toy = sealed_kit.rings(300)
    toy.nodes = toy.nodes.drop(columns="split")
    keys = sealed_kit.job(toy.parties(), "linear", rounds=1)
    if setting == "vertical":
        tables = {"a": toy.nodes[["id", "label"]], "b": toy.nodes[["id", "risk"]]}
        keys = {"setting": setting, "task": "classification", "model": {"name": "linear"}, "training": {"rounds": 1}}
        keys["parties"] = {name: {"table": table} for name, table in tables.items()}

    def split(secret, folder):
        monkeypatch.setenv("FEDWEAVE_SECRET_FILE", str(tmp_path / secret))
        fedweave.run(keys, tmp_path / folder)
        return kit.predictions(tmp_path / folder).split

    first = split("one.json", "first")
    assert split("one.json", "again").equals(first)
    assert (split("other.json", "other") == first).mean() < 0.7
