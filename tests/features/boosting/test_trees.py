"""Boosted trees among parties without shares, through the public functions."""

import dealt
import kit
import numpy as np
import pytest

import fedweave
from fedweave import InputError
from fedweave.store.folder import CHECKPOINT


def trees(rows=None, parties="abc", **tables):
    tables["model"] = {"name": "boosted-trees", "depth": 3} | tables.get("model", {})
    tables["privacy"] = {"sealed": False} | tables.get("privacy", {})
    return dealt.job(dealt.table() if rows is None else rows, parties, **tables)


def labelled(kind):
    rows = dealt.table()
    other = (rows.x > 0).astype(float).mask(rows.index % 7 == 0)
    return {
        "two classes": (rows, {}),
        "three classes": (rows.assign(label=rows.label + (rows.x > 1)), {}),
        "two labels": (rows.assign(other=other), {"data": {"label": ["label", "other"]}}),
        "two numbers": (rows.assign(other=other * 1e6), {"data": {"label": ["label", "other"]}, "task": "regression"}),
    }[kind]


@pytest.mark.parametrize("kind", ["two classes", "three classes", "two labels", "two numbers"])
def test_the_trees_are_those_of_the_pooled_rows_however_they_are_divided(kind):
    rows, tables = labelled(kind)
    rows = rows.sort_values(["split", "label"])
    uneven = {"a": rows[:10], "b": rows[10:150], "c": rows[150:300], "d": rows[300:]}
    keys = trees(rows, "p", training={"rounds": 5, "learning_rate": 0.5, "validation": 0}, **tables)
    pooled, federated = map(
        fedweave.run, (keys, keys | {"parties": {name: {"table": one} for name, one in uneven.items()}})
    )
    assert federated.model_version == pooled.model_version
    if kind == "two numbers":
        assert federated.test["federated"]["rmse"] < 0.3 * (0.5 + 0.5e6) / 2
    else:
        assert federated.test["federated"]["accuracy"] > 0.75


def test_training_stops_early_and_the_stored_model_predicts_alike_and_goes_on(tmp_path):
    keys = trees(training={"rounds": 200, "patience": 2, "learning_rate": 1.0}, model={"l2": 0.1})
    result = fedweave.run(keys, tmp_path / "run")
    curve = result.curves["federated"]
    assert result.details["trees"]["trees"] == curve.best_round < len(curve.train_loss) - 1 < 30
    assert curve.validation_metric[curve.best_round] == max(curve.validation_metric[1:])
    assert "Share of the fall in training loss" in (tmp_path / "run" / "report.html").read_text()
    assert {entry.kind for entry in result.parties["a"].disclosed} == {"sealed", "schema", "totals"}

    rows = dealt.table().iloc[::-1, ::-1].drop(columns="label")
    rows.loc[0, ["city", "x"]] = "unseen", np.nan
    fedweave.predict(
        tmp_path / "run/parties/b/model",
        {"task": "classification", "parties": {"z": {"table": rows}}},
        tmp_path / "new",
    )
    assert np.array_equal(kit.scores(tmp_path / "new")[1:], kit.scores(tmp_path / "run")[1:])
    assert np.isfinite(kit.scores(tmp_path / "new")).all()


def test_going_on_from_a_model_equals_one_longer_run(tmp_path):
    keys = trees(dealt.table().query("split != 'val'"), training={"rounds": 2, "validation": 0})
    first = fedweave.run(keys, tmp_path / "first")
    further = fedweave.run(keys, start_from=tmp_path / "first", compare=True)
    assert further.model_version == fedweave.run(keys, overrides={"training.rounds": 4}).model_version
    assert (further.test["previous"], further.test["pooled"]) == (first.test["federated"], further.test["federated"])
    with pytest.raises(InputError, match="the earlier model's 64 bins"):
        fedweave.run(keys, start_from=tmp_path / "first", overrides={"model.bins": 8})


@pytest.mark.parametrize("killed", [False, True])
def test_a_run_stopped_inside_a_tree_resumes_to_the_same_model(tmp_path, killed):
    keys, seen, saved = trees(training={"rounds": 6, "checkpoint_every": 2}), [], []

    def observer(receiver, sender, message):
        seen.extend([sender] * (message.tag == "gradient histograms"))
        if len(seen) == 3 * 11 and not saved:
            saved.append((tmp_path / "run" / CHECKPOINT).read_bytes())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fedweave.run(keys, tmp_path / "run", observer=observer)
    if killed:
        (tmp_path / "run" / CHECKPOINT).write_bytes(saved[0])
    steps = []
    resumed = fedweave.run(keys, tmp_path / "run", resume=True, progress=lambda *step: steps.append(step[:2]))
    unbroken = fedweave.run(keys)
    assert (resumed.model_version, resumed.curves) == (unbroken.model_version, unbroken.curves)
    assert min(done for title, done in steps if title == "training") == (2 if killed else 3)


def test_peers_grow_the_same_trees_and_a_table_without_features_gives_the_prior():
    assert fedweave.run(trees(topology="peers")).model_version == fedweave.run(trees()).model_version
    assert fedweave.run(trees(dealt.table()[["id", "split", "label"]])).test["federated"]["auc"] == 0.5


@pytest.mark.parametrize(
    ("tables", "told"),
    [
        ({"model": {"hidden": 8}}, "model.hidden: .* cannot honour"),
        ({"training": {"strategy": "fedavg"}}, "training.strategy: .* cannot honour"),
        ({"privacy": {"encryption": "paillier"}}, "privacy.encryption: .* cannot honour"),
        ({"privacy": {"min_parties": 2}}, "needs every party"),
        ({"data": {"text": "city"}}, "not pictures or data.text"),
        ({"report": {"contributions": True}}, "report.contributions: .* cannot honour"),
        pytest.param(
            {"model": {"name": "mlp"}},
            "model.depth: .* only to model.name = .boosted-trees",
            marks=pytest.mark.needs("rows"),
        ),
    ],
)
def test_keys_that_would_do_nothing_are_refused(tables, told):
    with pytest.raises(InputError, match=told):
        fedweave.load_job(trees(**tables))
