"""The monthly cycle: going on from a model, predicting without a peer, and drift."""

import kit
import numpy as np
import pandas as pd
import pytest

import fedweave
from fedweave import InputError
from fedweave.data.drift import DRIFTED
from fedweave.store.model import load_model, model_path

TOY = kit.toy(120, parties=4)


def month(names, rows, cross_edges):
    toy = kit.Toy(TOY.nodes[:rows], TOY.edges, TOY.owner[:rows])
    parties = {name: tables for name, tables in toy.parties().items() if name in names}
    return kit.job(parties, training={"rounds": 4}, privacy={"cross_edges": cross_edges, "folds": 2})


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """By mode, a run of a, b and c on their earlier rows."""
    folder = tmp_path_factory.mktemp("first")
    for mode in ("drop", "scores", "exact"):
        fedweave.run(month("abc", 90, mode), folder / mode)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "names"), [("drop", "abcd"), ("scores", "abc"), ("exact", "abc")])
def test_previous_is_what_the_old_model_predicts_for_the_new_rows(first, tmp_path, mode, names):
    keys = month(names, 120, mode)
    result = fedweave.run(keys, tmp_path / "next", start_from=first / mode)
    predicted = fedweave.predict(first / mode, keys, tmp_path / "old")
    np.testing.assert_allclose(kit.scores(tmp_path / "next" / "previous"), kit.scores(tmp_path / "old"), atol=1e-6)
    assert predicted.model_version == kit.result(first / mode)["model_version"]
    gain = result.test["federated"]["accuracy"] - result.test["previous"]["accuracy"]
    assert result.comparison.against_previous.value == pytest.approx(gain)


@pytest.mark.parametrize("mode", ["drop", "scores"])
def test_a_new_member_starts_from_the_old_weights_and_gets_no_ones_nodes(first, tmp_path, mode):
    seen = []
    result = fedweave.run(
        month("abcd", 120, mode), tmp_path / "next", start_from=first / mode, observer=lambda *one: seen.append(one)
    )
    old, new = load_model(model_path(first / mode, "a")), load_model(model_path(tmp_path / "next", "d"))
    start = next(one.payload["parameters"] for to, _, one in seen if (to, one.tag) == ("d", "model weights"))
    assert sorted(start) == sorted(np.concatenate([one.ravel() for one in old.weights.values()]))
    assert (new.schema, new.parties, new.version()) == (old.schema, list("abcd"), result.model_version)
    handed = {to: one.payload for to, _, one in seen if one.tag == "the earlier model" and one.payload}
    assert list(handed) == ["d"]
    if mode == "scores":
        (tmp_path / "scores.parquet").write_bytes(handed["d"]["out_of_fold.parquet"].tobytes())
        assert pd.read_parquet(tmp_path / "scores.parquet").empty


def test_among_peers_an_earlier_member_hands_the_model_on_through_its_gate(first):
    keys = month("abcd", 120, "drop")
    central, peers = (fedweave.run(keys | more, start_from=first / "drop") for more in ({}, {"topology": "peers"}))
    entries = [(name, one) for name, party in peers.parties.items() for one in party.disclosed if one.kind != "sealed"]
    assert [(name, one.to) for name, one in entries if "the earlier model" in one.topics] == [("a", "d")]
    assert peers.model_version == central.model_version


def test_a_job_that_does_not_fit_the_old_model_is_refused(first):
    keys = month("abc", 120, "drop")
    with pytest.raises(InputError, match='trained with "scores"'):
        fedweave.run(keys, start_from=first / "scores")
    keys["parties"]["b"]["nodes"]["label"] += 1
    with pytest.raises(InputError, match="no output for the class '3'"):
        fedweave.run(keys, start_from=first / "drop")


@pytest.mark.parametrize("mode", ["scores", "exact"])
def test_a_missing_peer_is_named_or_the_scores_are_marked_local(first, tmp_path, mode):
    with pytest.raises(InputError, match="c is missing"):
        fedweave.predict(first / mode, month("ab", 90, mode), tmp_path / "out")
    predicted = fedweave.predict(first / mode, month("ab", 90, mode), tmp_path / "out", allow_local=True)
    assert (predicted.basis, predicted.absent) == ("local", ["c"])
    assert set(kit.predictions(tmp_path / "out").basis) == {"local"}
    assert {one.kind for party in predicted.parties.values() for one in party.disclosed} == {"sealed"}
    if mode == "scores":  # Its first model is the one that `drop` trains.
        fedweave.predict(first / "drop", month("ab", 90, "drop"), tmp_path / "drop")
        assert np.array_equal(kit.scores(tmp_path / "out"), kit.scores(tmp_path / "drop"))


def accounts(rows, seed, words=0.03):
    rng = np.random.default_rng(seed)
    columns = {
        "id": np.arange(rows),
        "label": rng.integers(2, size=rows),
        "amount": rng.lognormal(size=rows),
        "age": rng.integers(18, 80, rows).astype(float),
        "fee": np.zeros(rows),
        "city": rng.choice(["x", "y", "z"], rows, p=[0.7, 0.2, 0.1]),
    }
    return pd.DataFrame(columns | {f"w{number}": (rng.random(rows) < words).astype(int) for number in range(70)})


@pytest.fixture(scope="module")
def drifted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    fedweave.run(kit.job({"a": {"nodes": accounts(400, 0)}}, training={"rounds": 1}), folder / "run")

    def columns(table):
        predicted = fedweave.predict(folder / "run", kit.job({"a": {"nodes": table}}), folder / "out", overwrite=True)
        names = [name for name, index in predicted.parties["a"].drift.items() if index > DRIFTED]
        assert any("drift at a" in warning for warning in predicted.warnings) == bool(names)
        return names

    return columns


@pytest.mark.parametrize("rows", [1, 12, 400])
def test_a_fresh_sample_shows_no_drift(drifted, rows):
    assert drifted(accounts(rows, rows)) == []


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("amount", lambda values: values * 3),
        ("age", lambda values: values.mask(values.index % 2 == 0)),
        ("city", lambda values: values.replace("x", "elsewhere")),
    ],
)
def test_a_shifted_column_is_named(drifted, column, change):
    table = accounts(400, 1)
    assert drifted(table.assign(**{column: change(table[column])})) == [column]


def test_sparse_features_drift_together(drifted):
    assert drifted(accounts(400, 1, words=0.1)) == ["(non-zero sparse features in a row)"]
