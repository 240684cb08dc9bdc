"""Vertical jobs from files to predictions."""

import kit
import numpy as np
import pandas as pd
import pytest
import torch
import views
from sklearn.metrics import roc_auc_score

import fedweave
from fedweave.core.vertical import session
from fedweave.features.split_network import steps
from fedweave.features.split_network.model import Bottom, Middle

FAST = {"alignment": "matcher"}


def in_one_place(table, job, rounds):
    """The same architecture and first weights, trained by plain PyTorch on whole batches."""
    table, parts = table.sort_values("id"), []

    def seeded(part, build):
        steps.draw_privately(job, part)
        parts.append(build().double())
        return parts[-1]

    train, inputs = (table.split == "train").to_numpy(copy=True), []
    for columns in (["p"], ["q", "r"], ["s", "t"]):
        known = table[columns]
        inputs.append(torch.tensor(((table[columns] - known.mean()) / known.std(ddof=0)).to_numpy()))
    bottoms = [
        seeded(steps.FIRST_BOTTOM + index, lambda x=x: Bottom(x.shape[1], 8, 16)) for index, x in enumerate(inputs)
    ]
    middle = seeded(steps.SERVER, lambda: Middle(3, 16, 8, combine="concat", layers=1, dropout=0))
    head = seeded(steps.HEAD, lambda: torch.nn.Linear(8, 2))

    def outputs():
        return head(middle([bottom(bottom.initial(x), None) for bottom, x in zip(bottoms, inputs, strict=True)]))

    optimiser = torch.optim.Adam(torch.nn.ModuleList(parts).parameters(), lr=0.02)
    for _ in range(rounds):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(outputs()[train], torch.tensor(table.label[train].to_numpy())).backward()
        optimiser.step()
    return outputs().softmax(1).detach().numpy()


def test_the_split_network_equals_training_in_one_place(tmp_path):
    parties, table = views.table_views()
    for one in (table, parties["a"]["table"]):
        one["split"] = one.split.replace("val", "test")
    training = {"rounds": 15, "batch_size": 1000, "validation": 0.0, "learning_rate": 0.02, "dtype": "float64"}
    job = views.job(parties, "classification", training=training, privacy=FAST)
    result = fedweave.run(job, tmp_path, compare=True)
    expected = in_one_place(table, fedweave.load_job(job), 15)
    for folder in (tmp_path, tmp_path / "pooled"):
        np.testing.assert_allclose(kit.scores(folder), expected, atol=1e-7)
    tested = table.split == "test"
    assert result.test["federated"]["auc"] == pytest.approx(roc_auc_score(table.label[tested], expected[tested, 1]))
    assert result.comparison.against_alone.outcome == "better"


@pytest.mark.parametrize(("combine", "aggregator"), [("concat", "mean"), ("mean", "pool"), ("regression", "lstm")])
def test_only_the_holder_gets_predictions_and_they_repeat(combine, aggregator, tmp_path):
    model, seen = {"combine": combine, "aggregator": aggregator, "hidden": 16}, []
    job = views.job(views.graph_views(), model=model, training={"rounds": 25}, privacy=FAST)
    result = fedweave.run(job, tmp_path / "run")
    assert result.test["federated"]["accuracy"] > 0.45  # Of three classes.
    fedweave.predict(tmp_path / "run", job, tmp_path / "again", observer=lambda *arrival: seen.append(arrival))
    np.testing.assert_allclose(kit.scores(tmp_path / "again"), kit.scores(tmp_path / "run"), atol=1e-6)
    assert [path.parent.name for path in tmp_path.glob("*/parties/*/predictions.csv")] == ["a", "a"]
    assert {to for to, _, message in seen if message.kind == "embeddings"} == {"a", "coordinator"}
    assert {one.kind for one in result.parties["b"].disclosed} == {"sealed", "schema", "overlap", "embeddings"}
    del job["parties"]["c"]
    with pytest.raises(fedweave.InputError, match="c is missing; bring it in, since"):
        fedweave.predict(tmp_path / "run", job, tmp_path / "without", allow_local=True)


def test_a_party_may_bring_one_thing_and_nodes_outside_the_overlap_pass_messages(tmp_path):
    """The label is written only at each node's one neighbour, which no other party holds."""
    rng, ids = np.random.default_rng(0), np.array([f"n{number}" for number in range(100)])
    label, far = rng.integers(2, size=100), np.char.add("far ", ids)
    parties = {
        "labels": {"labels": pd.DataFrame({"id": ids, "label": label})},
        "graph": {
            "nodes": pd.DataFrame({"id": [*ids, *far], "x": [*np.zeros(100), *(2 * label - 1)]}),
            "edges": pd.DataFrame({"src": far, "dst": ids}),
        },
        "edges": {"edges": pd.DataFrame({"src": ids[:-1], "dst": ids[1:]})},
        "columns": {"table": pd.DataFrame({"id": ids[3:], "noise": rng.normal(size=97)})},
    }
    job = views.job(parties, training={"rounds": 25}, privacy=FAST)
    result = fedweave.run(job, tmp_path / "run", compare=True)
    assert [test["auc"] for test in result.test.values()] == [0.5, 1, 1]
    assert any("3 of the 100 rows of labels" in warning for warning in result.warnings)
    fedweave.predict(tmp_path / "run", job, tmp_path / "again")
    for folder in ("run", "again"):
        rows = kit.predictions(tmp_path / folder)
        assert sorted(rows.index[rows.prediction == ""]) == ["n0", "n1", "n2"]


@pytest.mark.slow
def test_each_holder_has_its_own_task_and_tells_no_label(tmp_path):
    parties, table = views.table_views()
    parties["a"]["table"]["label"] = parties["a"]["table"].label.map({0: "harmless", 1: "secret"})
    parties["c"] = {"table": table[["id", "s", "t", "amount"]], "label": "amount", "own_task": "regression"}
    seen, training = [], {"rounds": 12, "batch_size": 32, "learning_rate": 0.01}
    job = views.job(parties, "classification", training=training, privacy=FAST)
    result = fedweave.run(job, tmp_path, compare=True, observer=lambda *arrival: seen.append(arrival))
    first, second = result.parties["a"].test, result.parties["c"].test
    assert first["federated"]["auc"] > first["alone"]["auc"] + 0.2
    assert second["federated"]["rmse"] < 0.5 * second["alone"]["rmse"]
    assert "score_secret" in (tmp_path / "parties/a/predictions.csv").read_text()
    assert not any(word in repr(message.payload) for _, _, message in seen for word in ("secret", "amount"))
    for name, word in (("b", "secret"), ("c", "secret"), ("b", "amount")):
        assert word not in (tmp_path / "parties" / name / "model/model.json").read_text()


def by_attack(result, role="b"):
    attacks = result.details["audit"]["attacks"]
    return {one["source"].split()[1]: one["value"] for one in attacks if one["role"] == role}


def test_gradients_show_the_labels_unless_those_are_randomised():
    training = {"rounds": 6, "batch_size": 128, "learning_rate": 0.01, "patience": 0}
    job = views.job(
        views.table_views(1500, share=0.2)[0], "classification", training=training, model={"hidden": 16}, privacy=FAST
    )
    plain = fedweave.run(job, audit=True)
    assert min(by_attack(plain)["directions"], by_attack(plain, "coordinator")["directions"]) > 0.95
    assert by_attack(plain)["lengths"] > 0.75
    private = fedweave.run(job, audit=True, overrides={"privacy.unit": "label", "privacy.epsilon": 0.5})
    assert by_attack(private)["directions"] < 0.68  # The randomised labels themselves give 0.62.
    assert private.test["federated"]["auc"] > 0.8
    assert [(one["unit"], one["epsilon"]) for one in private.parties["a"].dp] == [("label", 0.5)]


def test_under_label_dp_the_gradients_depend_on_the_randomised_labels_alone(monkeypatch):
    """Two labels decide which word is the rarer. The randomisation hides those two, and keeps the others."""
    sent = []
    for changed in ("no", "yes"):
        parties, table = views.table_views(40)
        labels = [changed] * 2 + ["no", "yes"] * 19
        parties["a"]["table"] = table[["id", "p"]].assign(label=labels, split="train")

        def answer(truth, classes, epsilon, labels=labels):
            assert truth.sum() == labels.count("yes")
            return np.arange(len(truth)) % 2

        monkeypatch.setattr(session, "randomised_response", answer)
        privacy, seen = FAST | {"unit": "label", "epsilon": 1.0}, []
        job = views.job(parties, "classification", training={"rounds": 2, "validation": 0.0}, privacy=privacy)
        fedweave.run(job, observer=lambda to, sender, message, seen=seen: seen.append(message))
        sent.append([one.payload["values"] for one in seen if one.tag == steps.HIDDEN_GRADIENTS])
    assert len(sent[0]) == 2
    np.testing.assert_array_equal(*sent)


def test_which_rows_train_does_not_depend_on_their_labels(tmp_path):
    (parties, table), found = views.table_views(60), []
    for labels in (table.label, table.q > 0):
        parties["a"]["table"] = table[["id", "p"]].assign(label=labels)
        out = tmp_path / str(len(found))
        fedweave.run(views.job(parties, "classification", training={"rounds": 1}, privacy=FAST), out)
        found.append(kit.predictions(out).split.tolist())
    assert found[0] == found[1]
    assert set(found[0]) == {"train", "val", "test"}


def test_a_party_reads_its_gradients_in_the_right_order_when_all_rows_train_and_agree():
    parties = views.table_views(200)[0]
    parties["a"]["table"]["split"] = "train"
    keys = {"training": {"rounds": 2, "validation": 0.0}, "model": {"agreement": 1e-6}, "privacy": FAST}
    assert by_attack(fedweave.run(views.job(parties, "classification", **keys), audit=True))["directions"] > 0.9


def test_embeddings_show_the_server_a_partys_edges_unless_they_have_noise():
    job = views.job(views.graph_views(), model={"root_weight": False}, privacy=FAST)
    plain, noisy = (fedweave.run(job, audit=True, overrides=keys) for keys in ({}, {"privacy.release_epsilon": 0.5}))
    values = [
        [one["value"] for one in run.details["audit"]["attacks"] if "link" in one["attack"]] for run in (plain, noisy)
    ]
    assert np.mean(values[0]) > 0.7
    assert np.mean(values[1]) < 0.6


def sent(job, out, run=None):
    """The embeddings of party "b", by position among the common rows."""
    orders, rows = [], {}

    def observe(to, sender, message):
        if (to, message.tag) == ("b", steps.ORDERS) and len(message.payload["rows"]):
            orders.append(message.payload["rows"])
        if (sender, message.tag) == ("b", steps.EMBEDDINGS):
            for row, values in zip(orders.pop(0), message.payload["values"][0], strict=True):
                rows.setdefault(row, []).append(values)
        assert (
            message.tag not in (steps.EMBEDDING_GRADIENTS, steps.HIDDEN_GRADIENTS)
            or "release_once" not in job["privacy"]
        )

    return (
        fedweave.predict(run, job, out, observer=observe) if run else fedweave.run(job, out, observer=observe)
    ), rows


def test_the_noise_and_both_epsilons_follow_the_analytic_gaussian(tmp_path):
    """A sensitivity of 1 at epsilon 1 and delta 1e-5 needs a deviation of 3.7306."""
    keys = {"training": {"rounds": 3, "patience": 0}, "privacy": FAST | {"total_epsilon": 1.0}}
    result, rows = sent(views.job(views.table_views(200)[0], "classification", **keys), tmp_path)
    assert {len(releases) for releases in rows.values()} == {1, 4}
    assert np.std(np.vstack([*rows.values()])) == pytest.approx(2 * 3.7306 * np.sqrt(4), rel=0.03)
    (spent,) = result.parties["b"].dp
    assert (spent["unit"], spent["releases"], spent["epsilon"]) == ("row of embeddings", 4, pytest.approx(1, abs=1e-3))
    assert 0.4 < spent["release_epsilon"] < 0.5
    assert [one["unit"] for one in result.parties["a"].dp] == ["row of gradients", "row of embeddings"]


def test_a_row_released_once_never_gets_other_noise(tmp_path):
    privacy = FAST | {"total_epsilon": 8.0, "release_once": True, "noise_on": "embeddings"}
    job = views.job(views.table_views(100)[0], "classification", training={"rounds": 3}, privacy=privacy)
    result, in_training = sent(job, tmp_path / "run")
    _, later = sent(job, tmp_path / "later", tmp_path / "run")
    assert all(np.array_equal(one, later[row][0]) for row, releases in in_training.items() for one in releases)
    assert result.parties["b"].dp[0]["releases"] == 1
    assert np.std(np.linalg.norm(np.vstack([*later.values()]), axis=1)) > 0.3


def test_noise_that_is_released_once_does_not_drown_the_holders_own_columns():
    parties, table = views.table_views(300)
    parties["a"]["table"] = table[["id", "label", "split", "amount"]]
    keys = {"training": {"rounds": 8, "learning_rate": 0.02}, "privacy": FAST | {"total_epsilon": 0.5}}
    result = fedweave.run(views.job(parties, "classification", **keys), overrides={"privacy.release_once": True})
    assert result.test["federated"]["auc"] > 0.9


def test_james_stein_lowers_the_error_and_the_budget_is_enforced():
    from fedweave.features.split_network.releasing import RowMechanism

    rows, values = np.arange(500), np.eye(16)[np.arange(500) % 16]
    mechanisms = [RowMechanism(500, 1.0, 0.5, 1, shrink=shrink) for shrink in (False, True)]
    plain, shrunk = (np.square(mechanism(rows, values) - values).sum(axis=1).mean() for mechanism in mechanisms)
    assert (plain, shrunk < 3) == (pytest.approx(16, rel=0.1), True)
    with pytest.raises(fedweave.FedweaveError, match="more often than the privacy budget"):
        mechanisms[0](rows[:1], values[:1])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"privacy.cross_edges": "scores"}, "cross_edges: this job has no use"),
        ({"training.strategy": "fedavg"}, "cannot honour this key"),
        ({"topology": "peers"}, "has no server"),
        pytest.param({"model.name": "gcn"}, "use vfgnn, mlp", marks=pytest.mark.needs("nodes")),
        ({"privacy.unit": "record", "privacy.epsilon": 1.0}, "goes with privacy.unit"),
        ({"privacy.release_once": True}, "needs an amount of noise"),
        ({"privacy.clip": 0.5}, "needs an amount of noise"),
        ({"model.initial": "joint", "model.input_dropout": 0.5}, "masked once"),
        ({"data.label": "outcome"}, "no party has the label column"),
        pytest.param(
            {"setting": "horizontal", "model.combine": "mean"},
            'only to setting = "vertical"',
            marks=pytest.mark.needs("nodes"),
        ),
    ],
)
def test_refusals(keys, message):
    with pytest.raises(fedweave.InputError, match=message):
        fedweave.check(fedweave.load_job(views.job(views.graph_views(2, 30)), keys))


@pytest.mark.needs("nodes", "rows")
def test_split_by_columns_deals_each_column_and_edge_once_and_init_knows_the_result(tmp_path):
    toy = kit.toy(60)
    whole = kit.job({"all": {"nodes": toy.nodes, "edges": toy.edges}}, model={"name": "gcn"})
    job = fedweave.split(whole, tmp_path / "parts", parties=3, by="columns").job
    folders = sorted((tmp_path / "parts").glob("party*"))
    nodes, edges = (
        [pd.read_parquet(folder / "nodes.parquet") for folder in folders],
        [
            pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
            for path in tmp_path.glob("parts/*/edges.*")
        ],
    )
    assert sorted(name for table in nodes for name in table.columns if name != "id") == sorted(toy.nodes.columns[1:])
    assert "label" in nodes[0]
    assert sorted(pd.concat(edges).values.tolist()) == sorted(toy.edges.values.tolist())
    assert set(fedweave.check(job).discloses) == {"sealed", "schema", "overlap", "embeddings"}
    fedweave.init(folders, tmp_path / "guessed.toml")
    assert fedweave.load_job(tmp_path / "guessed.toml").setting == "vertical"
    assert fedweave.check(tmp_path / "guessed.toml").counts == fedweave.check(job).counts
