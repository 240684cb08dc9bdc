"""Scenarios that trip federated tools, from the parties' tables to the predictions."""

import shutil

import kit
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics

import fedweave
from fedweave.store.model import load_model, model_path


def people(prefix, labels=(0, 1), cities="xy", count=60):
    rng = np.random.default_rng(ord(prefix))
    return pd.DataFrame(
        {
            "id": [f"{prefix}{number}" for number in range(count)],
            "label": np.resize(labels, count),
            "split": np.repeat(["train", "val", "test"], count // 3),
            "age": rng.normal(40, 10, count),
            "income": rng.lognormal(10, 1, count),
            "city": rng.choice(list(cities), count),
        }
    )


def job_of(a, b, **keys):
    return kit.job({"a": {"nodes": a}, "b": {"nodes": b}}, **keys)


def schema(run):
    return load_model(model_path(run, "a")).schema


def test_columns_match_by_name(tmp_path):
    a, b = people("a"), people("b", cities="zy")
    fedweave.run(job_of(a, b), tmp_path / "same")
    fedweave.run(job_of(a, b[b.columns[::-1]]), tmp_path / "reversed")
    np.testing.assert_array_equal(kit.scores(tmp_path / "same"), kit.scores(tmp_path / "reversed"))
    assert schema(tmp_path / "reversed").features.categories == {"city": ["x", "y", "z"]}


def test_columns_that_do_not_fit_are_refused_before_anything_is_sent():
    sent = []
    job = job_of(people("a"), people("b").rename(columns={"income": "pay"}).assign(age="old"), data={"ignore": "cty"})
    with pytest.raises(fedweave.InputError) as caught:
        fedweave.run(job, observer=lambda *message: sent.append(message))
    for problem in ("b has no column 'income'", "'age' holds numbers at a but text at b", "did you mean 'city'"):
        assert problem in str(caught.value)
    assert not sent


def test_scaling_is_that_of_the_pooled_training_rows(tmp_path):
    a, b = people("a"), people("b", count=90)
    a["income"], b["income"] = a.income + 1e9, b.income + 1e9
    a.loc[:4, "age"] = b["age"] = np.nan
    exact = {"min_count": 1}  # Otherwise two parties are told it only coarsely.
    fedweave.run(job_of(a, b, privacy=exact), tmp_path / "run")
    training = pd.concat([a, b]).query("split == 'train'")
    for name in ("age", "income"):
        scaling = schema(tmp_path / "run").features.numbers[name]
        expected = np.nanmean(training[name]), np.nanstd(training[name])
        assert (scaling.mean, scaling.deviation) == pytest.approx(expected, rel=1e-9)
    a.loc[a.split == "test", ["age", "income", "label"]] = [1e6, 0, 1]
    fedweave.run(job_of(a, b, privacy=exact), tmp_path / "changed")
    assert schema(tmp_path / "changed") == schema(tmp_path / "run")
    weights = [(model_path(tmp_path / run, "a") / "weights.safetensors").read_bytes() for run in ("run", "changed")]
    assert weights[0] == weights[1]


def test_rare_and_unique_text_never_leaves(tmp_path):
    a, b = (people(prefix).assign(name=lambda table: "secret " + table.id) for prefix in "ab")
    a.loc[:3, "city"] = "secret hamlet"
    a.loc[4:8, "city"] = "big town"
    sent = []

    def record(receiver, sender, message):
        sent.extend(one.to_pylist() if isinstance(one, pa.Array) else one for one in message.payload.values())

    result = fedweave.run(job_of(a, b), tmp_path / "run", observer=record)
    assert "big town" in repr(sent)
    assert "secret" not in repr(sent)
    assert not [path for path in (tmp_path / "run").rglob("*.json") if "secret " in path.read_text()]
    for warning in ("'name' is nearly unique", "1 of its categories are left out", "only a has 'big town'"):
        assert warning in "\n".join(result.warnings)


@pytest.mark.parametrize(
    ("at_a", "at_b", "classes"),
    [
        (["cat", "dog"], ["dog", "fox"], ["cat", "dog", "fox"]),
        ([-1, 1], [1, -1], ["-1", "1"]),
        ([10, 3], [7, 10], ["3", "7", "10"]),
        ([0, 1], [False, True], ["0", "1"]),
        (["a,b", 'say "hi"'], ["</script>[red]", "a,b"], ["</script>[red]", "a,b", 'say "hi"']),
    ],
)
def test_one_class_list_in_the_users_words(tmp_path, at_a, at_b, classes):
    a, b = people("a", at_a), people("b", at_b)
    for table, labels in ((a, at_a), (b, at_b)):
        table["age"] = np.resize([classes.index(str(int(one) if isinstance(one, bool) else one)) for one in labels], 60)
    job = job_of(a, b, data={"categorical": "age", "ignore": ["income", "city"]}, training={"learning_rate": 0.2})
    fedweave.run(kit.write_job(tmp_path, job), tmp_path / "run")
    predicted = kit.predictions(tmp_path / "run")
    assert list(predicted.columns) == ["split", "prediction", *(f"score_{name}" for name in classes)]
    both = pd.concat([a, b])
    assert predicted.prediction[both.id].tolist() == [classes[number] for number in both.age]


def test_classes_that_parties_write_differently_are_pointed_out():
    def warned(labels):
        return "\n".join(fedweave.check(job_of(people("a"), people("b", labels))).warnings)

    assert "'no', 'yes' at b is taken for '0', '1'" in warned(["no", "yes"])
    assert "only b has 'N', 'Y'" in warned(["N", "Y"])
    renamed = (people(prefix).rename(columns={"split": "fold"}) for prefix in "ab")
    assert any("name it as data.split" in warning for warning in fedweave.check(job_of(*renamed)).warnings)


def test_parties_with_one_class_no_labels_or_one_row(tmp_path):
    tables = people("a"), people("b", [1]), people("c").drop(columns="label"), people("d")[:1]
    job = kit.job({name: {"nodes": table} for name, table in zip("abcd", tables, strict=True)})
    result = fedweave.run(job, tmp_path / "run", compare=True)
    assert [party.test["federated"]["auc"] is None for party in result.parties.values()] == [False, True, True, True]
    assert np.isfinite(kit.scores(tmp_path / "run")).sum() == 181 * 2


def test_ids_are_written_back_unchanged(tmp_path):
    ids = ["007", "7", "9007199254740992", "9007199254740993", "NA", "1e3", "Zoë", "北京", 'a,"b"', "=1\n2", " 7", "id"]
    job = kit.write_job(tmp_path, kit.job({"a": {"nodes": people("a", count=12).assign(id=ids)}}))
    fedweave.run(job, tmp_path / "run")
    fedweave.predict(tmp_path / "run", job, tmp_path / "again")
    for folder in ("run", "again"):
        assert kit.predictions(tmp_path / folder).index.tolist() == sorted(ids)


def test_ids_of_several_columns_are_written_back_apart(tmp_path):
    nodes = people("a").assign(bank=["01", "1"] * 30, id=np.arange(60) // 2)
    fedweave.run(kit.job({"a": {"nodes": nodes}}, data={"id": ["bank", "id"]}), tmp_path / "run")
    written = pd.read_csv(tmp_path / "run/parties/a/predictions.csv", dtype={"bank": str})
    assert written[["bank", "id"]].to_numpy().tolist() == nodes[["bank", "id"]].to_numpy().tolist()


def test_ids_match_between_parties_in_any_encoding_and_format(tmp_path):
    a = people("a", count=3).assign(id=["Zoë", "北京", "x"], split="train")
    a.to_csv(tmp_path / "a.csv", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    people("b", count=3).assign(id=[1, 2, 2**53 + 1]).to_parquet(tmp_path / "b.parquet")
    (tmp_path / "edges.csv").write_text("src,dst\n1,Zoë\n9007199254740993,北京\n", encoding="gb18030")
    parties = {
        "a": {"nodes": tmp_path / "a.csv"},
        "b": {"nodes": tmp_path / "b.parquet", "edges": tmp_path / "edges.csv", "encoding": "gb18030"},
    }
    findings = fedweave.check(kit.job(parties))
    assert findings.counts["b"].cross_edges == 2
    assert not any("dropped" in warning for warning in findings.warnings)


def test_an_edge_to_an_unknown_id_crosses_or_is_counted(tmp_path):
    nodes = pd.DataFrame({"id": [3, 4, 7, 9, 12], "label": [0, 1, 0, 1, 0], "x": range(5)})
    parties = {"a": {"nodes": nodes, "edges": pd.DataFrame({"src": [3, 7, 9, 9], "dst": [4, 3, 12, 99]})}}
    alone = fedweave.run(kit.write_job(tmp_path, kit.job(parties)))
    assert any("edges.csv row 5: no party owns the id '99'; 1 such edge" in warning for warning in alone.warnings)
    parties["b"] = {"nodes": nodes.assign(id=range(99, 104))}
    joint = fedweave.run(kit.job(parties, privacy={"cross_edges": "scores"}))
    assert (joint.parties["a"].counts.edges, joint.parties["a"].counts.cross_edges) == (3, 1)
    assert not any("dropped" in warning for warning in joint.warnings)
    with pytest.raises(fedweave.InputError, match=r"both b and c hold the id '99'.*data\.owner"):
        fedweave.check(kit.job(parties | {"c": parties["b"]}, privacy={"cross_edges": "scores"}))


def test_a_ring_without_features_keeps_all_its_nodes(tmp_path):
    ring = {"nodes": pd.DataFrame({"id": range(5), "label": [0, 1, 0, 1, 0]})}
    ring["edges"] = pd.DataFrame({"src": range(5), "dst": [1, 2, 3, 4, 0]})
    assert fedweave.run(kit.job({"a": ring}), tmp_path / "run").parties["a"].counts.edges == 5
    assert kit.predictions(tmp_path / "run").index.tolist() == list("01234")


def test_colliding_ids_with_an_owner_column_train_as_distinct_ids_do(tmp_path):
    toy = kit.toy()
    owner = dict(zip(toy.nodes.id, toy.owner, strict=True))
    number = dict(zip(toy.nodes.id, toy.nodes.groupby(toy.owner).cumcount(), strict=True))
    colliding = {}
    for name, tables in toy.parties().items():
        src, dst = tables["edges"].src, tables["edges"].dst
        edges = {"src": src.map(number), "dst": dst.map(number), "from": src.map(owner), "to": dst.map(owner)}
        nodes = tables["nodes"].assign(id=tables["nodes"].id.map(number))
        colliding[name] = {"nodes": nodes, "edges": pd.DataFrame(edges), "owner": ["from", "to"]}
    keys = {"privacy": {"cross_edges": "exact"}, "model": {"dropout": 0.0}, "training": {"dtype": "float64"}}
    for run, parties in (("distinct", toy.parties()), ("colliding", colliding)):
        fedweave.run(kit.job(parties, **keys), tmp_path / run)
    for name in "abc":
        files = (tmp_path / run / "parties" / name / "predictions.csv" for run in ("distinct", "colliding"))
        np.testing.assert_allclose(*(pd.read_csv(file).filter(like="score_") for file in files), atol=1e-7)


def class_metrics(truth, predicted, score=None):
    found = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
    }
    if score is None:
        return found
    false_rate, true_rate, _ = metrics.roc_curve(truth, score)
    return found | {
        "auc": metrics.roc_auc_score(truth, score),
        "average_precision": metrics.average_precision_score(truth, score),
        "ks": np.abs(true_rate - false_rate).max(),
    }


def recomputed(kind, rows):
    if kind == "regression":
        pair = rows.label, rows.prediction.astype(float)
        return {"rmse": metrics.root_mean_squared_error(*pair), "mae": metrics.mean_absolute_error(*pair)}
    if kind == "rare":
        alerts = rows.label[rows.score_1.nlargest(max(1, round(0.05 * len(rows)))).index]
        at_budget = {"precision_at_budget": alerts.mean(), "recall_at_budget": alerts.sum() / rows.label.sum()}
        return recomputed("binary", rows) | at_budget
    if kind != "multi-label":
        return class_metrics(rows.label, rows.prediction.astype(int), None if kind == "multi-class" else rows.score_1)
    each = [rows[[name, f"prediction_{name}", f"score_{name}"]].dropna() for name in ("label", "second")]
    return pd.DataFrame([class_metrics(*one.to_numpy().T) for one in each]).mean().to_dict()


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("binary", "scores"),
        ("multi-class", "exact"),
        ("multi-label", "drop"),
        ("rare", "drop"),
        ("regression", "scores"),
    ],
)
def test_metrics_equal_scikit_learns_on_the_reloaded_models_predictions(tmp_path, kind, mode):
    toy = kit.toy(nodes=450, classes={"multi-class": 4, "rare": 14}.get(kind, 2))
    nodes, keys = toy.nodes, {"privacy": {"cross_edges": mode}}
    if kind == "rare":
        nodes["label"] = (nodes.label == 0).astype(int)
    elif kind == "multi-class":
        nodes.loc[nodes.index[nodes.split == "test"][:3], "label"] = 9
    elif kind == "multi-label":
        nodes["second"] = (nodes.x0 > 0).astype(float).mask(nodes.index % 4 == 0)
        nodes["label"] = nodes.label.mask(nodes.index % 5 == 0)
        keys["data"] = {"label": ["label", "second"]}
    elif kind == "regression":
        nodes["label"] = 1e4 + 300 * nodes.x0 + 100 * nodes.label
        keys["task"] = "node-regression"
    job = kit.write_job(tmp_path, kit.job(toy.parties(), **keys))
    fedweave.run(job, tmp_path / "run", compare=kind == "rare")
    fedweave.predict(tmp_path / "run", job, tmp_path / "again")
    result = kit.result(tmp_path / "run")
    truth = nodes.assign(party=toy.owner).query("split == 'test'").drop(columns="split").set_index("id")
    for arm, reported in result["test"].items():
        rows = truth.join(kit.predictions(tmp_path / ("again" if arm == "federated" else f"run/{arm}")))
        assert reported == pytest.approx(recomputed(kind, rows), rel=1e-6)
        for name, own in rows.groupby("party"):
            assert result["parties"][name]["test"][arm] == pytest.approx(recomputed(kind, own), rel=1e-6)


@pytest.mark.parametrize("mode", ["drop", "scores"])
def test_random_labels_give_an_auc_near_a_half(mode):
    toy = kit.toy(nodes=3000)
    toy.nodes["label"] = np.random.default_rng(1).integers(2, size=3000)
    result = fedweave.run(kit.job(toy.parties(), privacy={"cross_edges": mode}))
    # With 1,000 test rows the standard error is 0.018.
    assert result.test["federated"]["auc"] == pytest.approx(0.5, abs=0.06)


def test_the_model_folder_alone_scores_known_and_new_rows(tmp_path):
    toy = kit.toy()
    toy.nodes["city"] = np.resize(["x", "y"], 180)
    parties = toy.parties()
    fedweave.run(kit.job(parties), tmp_path / "run")
    before = kit.predictions(tmp_path / "run").filter(like="score_")
    shutil.move(tmp_path / "run/parties/a/model", tmp_path / "model")
    shutil.rmtree(tmp_path / "run")

    known = parties["a"]["nodes"].drop(columns=["label", "split"])
    new = known.iloc[[0, 0]].assign(id=["unseen city", "no city"], city=["z", None], x1=np.nan)
    nodes = pd.concat([known, new]).sample(frac=1, random_state=0)[known.columns[::-1]].assign(remark="new column")
    job = {"task": "node-classification", "parties": {"a": {"nodes": nodes, "edges": parties["a"]["edges"]}}}
    fedweave.predict(tmp_path / "model", kit.write_job(tmp_path, job), tmp_path / "scored")
    after = kit.predictions(tmp_path / "scored").filter(like="score_")
    np.testing.assert_allclose(after.loc[known.id], before.loc[known.id], atol=1e-6)
    np.testing.assert_allclose(after.loc["unseen city"], after.loc["no city"], atol=1e-6)
    assert after.loc["no city"].sum() == pytest.approx(1)

    job["parties"]["a"]["nodes"] = nodes.drop(columns="x2")
    with pytest.raises(fedweave.InputError, match="no column 'x2'"):
        fedweave.predict(tmp_path / "model", job, tmp_path / "refused")


def test_a_joint_model_names_the_parties_it_needs(tmp_path):
    parties = kit.toy().parties()
    fedweave.run(kit.job(parties, privacy={"cross_edges": "exact"}), tmp_path / "run")
    with pytest.raises(fedweave.InputError, match="a, b, c"):
        fedweave.predict(tmp_path / "run/parties/a/model", kit.job({"a": parties["a"]}), tmp_path / "scored")


def test_an_empty_split_name_sets_the_stored_split_aside():
    parties = kit.toy().parties()
    findings = fedweave.check(kit.job(parties, data={"split": ""}, training={"validation": 0.1, "test": 0.1}))
    assert findings.layout.categories == {}
    assert all(counts.train > 0.7 * counts.nodes for counts in findings.counts.values())
