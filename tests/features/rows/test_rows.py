"""Tables and texts, from the files to the predictions."""

import zlib

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

import fedweave
from fedweave.data.text import Texts, words_of

QUICK = {"training.rounds": 3}


def table(count=90, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=count), "z": rng.normal(50, 9, count)})
    rows["city"] = rng.choice(["Oslo", "Lima"], count)
    return rows.assign(label=np.where(rows.x + (rows.city == "Oslo") + rng.normal(0, 0.3, count) > 0.5, "yes", "no"))


def reviews(count=60, seed=0):
    """Only the order of two words gives the class."""
    rng = np.random.default_rng(seed)
    good, filler = rng.random(count) < 0.5, rng.choice(["film", "book", "meal"], count)
    texts = [
        f"the {word} was {'not bad , good' if one else 'not good , bad'}"
        for word, one in zip(filler, good, strict=True)
    ]
    return pd.DataFrame({"review": texts, "label": good.astype(int)})


def job(*tables, task="classification", **keys):
    return {"task": task, "parties": {name: {"table": one} for name, one in zip("abc", tables, strict=False)}, **keys}


def predictions(folder, party="a"):
    return pd.read_csv(folder / "parties" / party / "predictions.csv", dtype={"id": str})


def test_a_linear_regression_reaches_least_squares_on_the_pooled_rows(tmp_path):
    parts = [table(40, seed).assign(label=lambda rows: 3 * rows.x - rows.z / 9 + np.sin(rows.z)) for seed in (0, 1)]
    training = {"validation": 0, "test": 0, "rounds": 150}
    fedweave.run(job(*parts, task="regression", model="linear", training=training), tmp_path / "run")
    rows = pd.get_dummies(pd.concat(parts))
    expected = LinearRegression().fit(rows.drop(columns="label"), rows.label).predict(rows.drop(columns="label"))
    assert predictions(tmp_path / "run").prediction.to_numpy() == pytest.approx(expected[:40], abs=0.02)


def test_rows_without_ids_are_counted_and_new_ones_are_scored_offline(tmp_path):
    keys = job(table(), table(seed=1)[["city", "label", "z", "x"]], training={"rounds": 15})
    result = fedweave.run(keys, tmp_path / "run", compare=True)
    written = predictions(tmp_path / "run")
    assert list(written.columns) == ["id", "split", "prediction", "score_no", "score_yes"]
    assert written.id.tolist() == list(map(str, range(90)))
    tested = written.split == "test"
    auc = roc_auc_score(table().label[tested] == "yes", written.score_yes[tested])
    assert result.parties["a"].test["federated"]["auc"] == pytest.approx(auc) and auc > 0.85

    new = pd.concat([table()[:5], table()[:1].assign(city="Pune")])[["z", "city", "x"]]
    fedweave.predict(tmp_path / "run/parties/a/model", job(new), tmp_path / "new")
    assert predictions(tmp_path / "new").score_yes[:5].tolist() == pytest.approx(
        written.score_yes[:5].tolist(), abs=1e-6
    )


@pytest.mark.parametrize("name", ["ID", ""])
def test_an_id_in_capitals_or_an_unnamed_index_is_no_feature(tmp_path, name):
    table().set_index(pd.Index(range(100, 190), name=name)).to_csv(tmp_path / "a.csv")
    keys = job(str(tmp_path / "a.csv"))
    assert fedweave.check(keys).layout.numbers == ["x", "z"]
    divided = fedweave.split(keys, tmp_path / "parts", parties=2)
    fedweave.run(divided.job, tmp_path / "run", overrides=QUICK)
    ids = pd.concat([predictions(tmp_path / "run", party).id for party in divided.nodes])
    assert sorted(ids.astype(int)) == list(range(100, 190))


def test_init_finds_a_file_for_each_split_the_text_and_what_restates_the_label(tmp_path):
    (tmp_path / "a").mkdir()
    rows = reviews().assign(label_name=lambda rows: rows.label.map({0: "bad", 1: "good"}), user=list("uvw") * 20)
    rows["review"] += [f" said {number}" for number in range(60)]
    rows[:50].to_csv(tmp_path / "a/train.csv", index=False)
    rows[50:].drop(columns="label").to_csv(tmp_path / "a/test.csv", index=False)
    fedweave.init([tmp_path / "a"], tmp_path / "job.toml")
    made = fedweave.load_job(tmp_path / "job.toml")
    assert (made.task, made.data.text, made.data.ignore) == ("classification", "review", ["label_name", "user"])
    result = fedweave.run(made, tmp_path / "run", overrides=QUICK)
    assert (predictions(tmp_path / "run").split == "test").tolist() == [False] * 50 + [True] * 10
    assert result.test["federated"]["auc"] is None


def test_ngrams_see_the_order_of_words_and_no_word_leaves_a_party(tmp_path):
    seen = []
    keys = job(reviews(), reviews(seed=1), data={"text": "review"}, training={"rounds": 5}, model={"buckets": 512})
    result = fedweave.run(keys, tmp_path / "run", compare=True, observer=lambda *message: seen.append(repr(message)))
    assert result.test["federated"]["accuracy"] == result.test["pooled"]["accuracy"] == 1
    assert "'classes'" in "".join(seen)
    assert "film" not in "".join(seen) + (tmp_path / "run/parties/a/model/model.json").read_text()
    assert fedweave.run(keys, overrides={"model.ngrams": 1}).test["federated"]["accuracy"] < 0.8


def test_other_columns_are_features_beside_a_text(tmp_path):
    keys = job(table().assign(note="no news"), data={"text": "note"}, model={"buckets": 64}, training={"rounds": 10})
    assert fedweave.run(keys, tmp_path / "run").test["federated"]["auc"] > 0.85
    weights = safetensors.torch.load_file(tmp_path / "run/parties/a/model/weights.safetensors")
    assert weights["layers.0.weight"].shape == (2, 64 + 4)


def test_words():
    assert words_of("Don\u2019t!! ZOE\u0308 北京 नमस्ते") == ["don't", "!", "!", "zoë", "北", "京", "नमस्ते"]
    assert Texts.of(["", "a b"]).padded(np.arange(2), 9).tolist() == [
        [0, 0],
        [zlib.crc32(w) % 8 + 1 for w in (b"a", b"b")],
    ]


@pytest.mark.parametrize("longest", [1, 2, 3])
def test_hashed_ngrams_overlap_as_the_ngrams_do(longest):
    rng = np.random.default_rng(longest)
    texts = [rng.choice(list("abcd"), rng.integers(7)).tolist() for _ in range(30)]
    grams = [
        {tuple(words[at : at + n]) for n in range(1, longest + 1) for at in range(len(words) - n + 1)}
        for words in texts
    ]
    expected = [[len(one & other) / max(len(one) * len(other), 1) ** 0.5 for other in grams] for one in grams]
    parts = [Texts.of(map(" ".join, part)) for part in (texts[:7], texts[7:])]
    matrix = Texts.joined(parts).ngrams(longest, 2**22, "float64")
    assert (matrix @ matrix.T).toarray() == pytest.approx(np.array(expected))
    assert Texts.of([""]).ngrams(longest, 8, "float32").nnz == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (job(table(), model="cnn"), "cnn reads pictures"),
        (job(table(), model={"name": "linear", "hidden": 9}), "hidden: does not apply to linear"),
        pytest.param(job(table(), model="gcn"), "gcn cannot do classification", marks=pytest.mark.needs("nodes")),
        (job(table(), model={"ngrams": 2}), "model.ngrams: .* only to the words"),
        (job(table(), model={"arguments": {"depth": 2}}), "model.arguments: .* only to a user"),
        (job(table(), data={"weight": "z"}), "data.weight: .* only to a table of edges"),
        (job(table(), data={"text": "txet"}), "no column 'txet'"),
        (job(table(), data={"id": "key"}), "no column 'key'"),
        (job(table(), table(), table().drop(columns="z")), "c has no column 'z'"),
        (job({"train": table(), "holdout": table()}), "holdout: is not a split"),
        (job({"train": table().assign(split="val"), "test": table()}), "has its own 'split' column"),
        (job(table()[:0]), "no rows"),
        (job() | {"parties": {"a": {"table": "a.csv"}, "b": {"images": "b"}}}, "a has a table and b has images"),
    ],
)
def test_what_cannot_work_is_refused(keys, message):
    with pytest.raises(fedweave.InputError, match=message):
        fedweave.check(keys)
