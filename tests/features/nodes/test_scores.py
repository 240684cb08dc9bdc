"""`cross_edges = "scores"`: the spreading itself, and what its messages show."""

import kit
import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave.features.nodes import scores as spreading
from fedweave.features.nodes.scores import SCORE_SUMS, STEPS
from fedweave.store.checkpoint import Checkpoint
from fedweave.store.folder import CHECKPOINT
from fedweave.store.model import load_model, model_path

SCORES = {"cross_edges": "scores", "folds": 3}


def recorded(action, *arguments, **options):
    sums = {}

    def record(receiver, sender, message):
        if message.tag == SCORE_SUMS:
            sums.setdefault((sender, receiver), []).append(message.payload["sums"].copy())

    return action(*arguments, observer=record, **options), sums


@pytest.mark.parametrize("directed", [False, True])
def test_spreading_equals_the_dense_formula(tmp_path, directed):
    """New nodes are far from every label, so each is sent as the mean of the folds, and kept as the model's own."""
    toy = kit.toy(nodes=240)
    keys = {"privacy": SCORES, "data": {"directed": directed}, "model": {"name": "mlp"}, "training": {"validation": 0}}
    toy.nodes.loc[toy.nodes.split == "val", "split"] = "train"
    chosen = fedweave.run(kit.job(toy.parties(), **keys), tmp_path / "run").spreading
    assert chosen.method == "spread"

    new = kit.toy(nodes=60, seed=1)
    new.nodes["id"], new.edges = "new" + new.nodes.id, "new" + new.edges
    fedweave.predict(tmp_path / "run", kit.job(new.parties(), **keys), tmp_path / "new")

    model = load_model(model_path(tmp_path / "run", "a"))
    x = np.stack(
        [(new.nodes[name] - one.mean) / one.deviation for name, one in model.schema.features.numbers.items()], 1
    )

    def forward(weights):
        first, second = (
            (weights[f"layers.{depth}.project.weight"].T, weights[f"layers.{depth}.bias"]) for depth in range(2)
        )
        odds = np.exp(np.maximum(x @ first[0] + first[1], 0) @ second[0] + second[1])
        return odds / odds.sum(axis=1, keepdims=True)

    own, sent = forward(model.weights), np.mean([forward(fold) for fold in model.score_stage.fold_weights], axis=0)
    adjacency, row = np.zeros((60, 60)), pd.Index(new.nodes.id)
    np.add.at(adjacency, (row.get_indexer(new.edges.dst), row.get_indexer(new.edges.src)), 1)
    adjacency = adjacency + (0 if directed else adjacency.T) + np.eye(60)
    whole = adjacency / np.sqrt(np.outer(adjacency.sum(axis=1), adjacency.sum(axis=1)))

    def spread(matrix, start):
        h = start
        for _ in range(STEPS):
            h = (1 - chosen.own_share) * matrix @ h + chosen.own_share * start
        return h

    inside = whole * (new.owner[:, None] == new.owner)
    expected = (spread(whole, sent) + spread(inside, own - sent)) / spread(whole, np.ones((60, 1)))
    found = kit.predictions(tmp_path / "new").loc[new.nodes.id].filter(like="score_")
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_no_message_shows_a_memorised_label(tmp_path):
    """Labels are coin flips, so only memory can predict them. Each training node of a has an unlabelled
    neighbour there, and one edge to b, so that every sum that b gets is about one training node."""
    rng, count = np.random.default_rng(0), 150
    labels = rng.integers(2, size=count)

    def nodes(prefix, label):
        table = pd.DataFrame(rng.normal(size=(count, 40))).add_prefix("x")
        return table.assign(id=[f"{prefix}{number:03}" for number in range(count)], label=label, split="train")

    trained, beside, watching = nodes("t", labels), nodes("u", None), nodes("w", None)
    edges = pd.DataFrame({"src": [*trained.id] * 2, "dst": [*beside.id, *watching.id]})
    parties = {"a": {"nodes": pd.concat([trained, beside]), "edges": edges}, "b": {"nodes": watching}}
    model = {"hidden": 64, "dropout": 0, "root_weight": False}
    keys = kit.job(parties, privacy=SCORES, model=model, training={"rounds": 60, "validation": 0})
    _, sums = recorded(fedweave.run, keys, tmp_path / "run")
    fedweave.run(keys, tmp_path / "drop", overrides={"privacy.cross_edges": "drop"})

    remembered = kit.predictions(tmp_path / "drop").prediction.astype(int)
    assert np.mean(remembered[trained.id] == labels) > 0.95
    assert np.mean(remembered[beside.id] == labels) > 0.95
    assert len(sums["a", "b"]) == STEPS
    for message in sums["a", "b"]:
        assert np.mean(message[:, :2].argmax(axis=1) == labels) < 0.62  # Chance, and three standard errors.


def test_the_folds_repeat_and_follow_from_the_partys_own_secret(tmp_path, monkeypatch):
    def folds(name):
        fedweave.run(kit.job(kit.toy(90).parties(), privacy=SCORES, training={"rounds": 1}), tmp_path / name)
        return load_model(model_path(tmp_path / name, "a")).score_stage.folds.tolist()

    first = folds("first")
    assert folds("again") == first
    monkeypatch.setenv("FEDWEAVE_SECRET_FILE", str(tmp_path / "secret.json"))
    assert folds("elsewhere") != first


def stopped_in_the_second_fold(out):
    def progress(title, done, total):
        if title.startswith("out-of-fold scores, 2"):
            raise KeyboardInterrupt

    keys = kit.job(kit.toy(90).parties(), privacy=SCORES, training={"rounds": 1})
    with pytest.raises(KeyboardInterrupt):
        fedweave.run(keys, out, progress=progress)
    return keys


def test_a_stopped_run_does_not_go_on_with_other_folds(tmp_path, monkeypatch):
    keys = stopped_in_the_second_fold(tmp_path / "run")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("FEDWEAVE_SECRET_FILE", str(tmp_path / "secret.json"))
        with pytest.raises(fedweave.InputError, match="the secret from which a, b, c drew the folds has changed"):
            fedweave.run(keys, tmp_path / "run", resume=True)
    assert fedweave.run(keys, tmp_path / "run", resume=True).spreading == fedweave.run(keys).spreading


def test_folds_are_trained_again_if_a_checkpoint_does_not_say_which_it_had(tmp_path, monkeypatch):
    keys = stopped_in_the_second_fold(tmp_path / "run")
    checkpoint = Checkpoint(tmp_path / "run" / CHECKPOINT)
    checkpoint.identity = checkpoint.load()
    del checkpoint.stages[0].notes["folds"]
    checkpoint.save()
    monkeypatch.setenv("FEDWEAVE_SECRET_FILE", str(tmp_path / "secret.json"))
    fedweave.run(keys, tmp_path / "run", resume=True)
    fedweave.run(keys, tmp_path / "unbroken")
    resumed, unbroken = (load_model(model_path(tmp_path / name, "a")).score_stage for name in ("run", "unbroken"))
    np.testing.assert_array_equal(resumed.out_of_fold, unbroken.out_of_fold)


def test_later_predictions_send_the_same_scores(tmp_path):
    keys = kit.job(kit.toy().parties(), privacy=SCORES, training={"rounds": 30})
    result, in_training = recorded(fedweave.run, keys, tmp_path / "run")
    assert result.spreading.method != "none"
    _, later = recorded(fedweave.predict, tmp_path / "run", keys, tmp_path / "again")
    assert later.keys() == in_training.keys()
    for pair, messages in later.items():
        np.testing.assert_array_equal(messages, in_training[pair])
    np.testing.assert_array_equal(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"))


def test_a_student_learns_words_that_no_labelled_node_has(tmp_path):
    """Half of the nodes have words of a second language and no label. In training they are linked to the
    others; the new ones have no edge, so only a model that learned their words can tell their class."""
    rng = np.random.default_rng(0)

    def nodes(prefix, count, language, split):
        label = np.arange(count) % 5
        table = pd.DataFrame({"id": [f"{prefix}{n}" for n in range(count)], "label": label, "split": split})
        return table, pd.DataFrame({"node": table.id, "feature": [f"{language}{one}" for one in label]})

    parties, fresh = {}, {}
    for name in "abc":
        known, known_words = nodes(f"{name}k", 60, "first", ["train"] * 10 + [""] * 50)
        other, other_words = nodes(f"{name}o", 60, "second", "")
        lone, lone_words = nodes(f"{name}l", 20, "second", "val")
        edges = pd.DataFrame({"src": other.id, "dst": [f"{rng.choice(list('abc'))}k{n}" for n in range(60)]})
        words = pd.concat([known_words, other_words, lone_words])
        parties[name] = {"nodes": pd.concat([known, other, lone]), "edges": edges, "features": words}
        fresh[name] = dict(zip(("nodes", "features"), nodes(f"{name}n", 20, "second", ""), strict=True))
    keys = {"privacy": SCORES, "training": {"rounds": 60}, "model": {"name": "mlp", "hidden": 32, "dropout": 0}}
    result = fedweave.run(kit.job(parties, **keys), tmp_path / "run")
    assert result.spreading.method == "student"
    fedweave.predict(tmp_path / "run", kit.job(parties, **keys), tmp_path / "again")
    np.testing.assert_array_equal(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"))
    fedweave.predict(tmp_path / "run", kit.job(fresh, **keys), tmp_path / "new")
    new = kit.predictions(tmp_path / "new")
    assert list(new.prediction) == [str(int(name[2:]) % 5) for name in new.index]


@pytest.mark.slow
def test_refit_is_chosen_where_neighbours_differ_in_class(tmp_path):
    """Every edge joins the two parties and the two classes, and only a's features tell anything."""
    rng, count = np.random.default_rng(0), 200
    label, split = rng.integers(2, size=count), rng.choice(["train", "val", "test"], count)
    telling = pd.DataFrame(
        {"id": [f"a{n}" for n in range(count)], "label": label, "split": split, "x": 2.0 * label - 1}
    )
    blank = pd.DataFrame({"id": [f"b{n}" for n in range(count)], "label": 1 - label, "split": split, "x": 0.0})
    parties = {
        "a": {"nodes": telling, "edges": pd.DataFrame({"src": telling.id, "dst": blank.id})},
        "b": {"nodes": blank},
    }
    keys = kit.job(parties, privacy=SCORES, training={"rounds": 60})
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    assert result.spreading.method == "refit"
    assert result.parties["b"].test["federated"]["auc"] > 0.95
    assert result.parties["b"].test["alone"]["auc"] == 0.5
    fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    np.testing.assert_array_equal(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"))


@pytest.mark.slow
def test_cora_comes_close_to_pooled(real_data, tmp_path):
    files = {"nodes": str(real_data / "cora/nodes.parquet"), "edges": str(real_data / "cora/edges.csv.gz")}
    whole, runs = {"task": "node-classification", "parties": {"all": files}}, []
    for seed in range(3):  # One seed alone varies by more than a point.
        job = fedweave.split(whole | {"seed": seed}, tmp_path / str(seed), parties=3).job
        test = fedweave.run(job, compare=True, overrides={"privacy.cross_edges": "scores"}).test
        runs.append([test[arm]["accuracy"] for arm in ("alone", "federated", "pooled")])
    alone, federated, pooled = np.mean(runs, axis=0)
    assert federated >= max(0.79, pooled - 0.02)
    assert alone < 0.65


def test_the_baselines_take_the_steps_that_scores_add(monkeypatch):
    spread_at = set()
    real = spreading.spread

    def spread(link, *given):
        spread_at.add((link.name, len(link.parties)))
        return real(link, *given)

    monkeypatch.setattr(spreading, "spread", spread)
    privacy = {"cross_edges": "scores", "folds": 2}
    fedweave.run(kit.job(kit.toy(60, 2).parties(), privacy=privacy, training={"rounds": 2}), compare=True)
    assert spread_at == {("a", 2), ("b", 2), ("a", 1), ("b", 1), ("pooled", 1)}
