"""Edges that are summarised straight from Parquet files give what the loaded ones give."""

import tomllib
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from moments_kit import KEYS, MONTHS, bank, read

import fedweave
from fedweave.data import large_files
from fedweave.errors import InputError

pytest.importorskip("duckdb")

BANK = bank(accounts=60, parties=2)
PARTY = BANK.parties()["a"]
LABELS = PARTY["labels"].query(f"month == {MONTHS[0]!r}").drop(columns="month")


def payments():
    """With far ends, loops, repeated pairs, gaps, and columns of several types."""
    rng = np.random.default_rng(0)
    table = PARTY["edges"].assign(date=lambda one: pd.to_datetime(one.date).dt.date)
    table = table[(table.src != "a0000") & (table.dst != "a0000")].reset_index(drop=True)
    return table.assign(
        amount=table.amount.mask(rng.random(len(table)) < 0.1),
        items=rng.integers(-1, 5, len(table)),
        fee=[Decimal(int(cents)) / 100 for cents in rng.integers(500, size=len(table))],
        settled=pd.to_datetime(table.date) + pd.to_timedelta(rng.integers(72, size=len(table)), "h"),
        memo="rent",
    ).rename(columns={"items": 'the "items"'})


def job(folder, edges, *, dated=False, nodes=PARTY["nodes"], labels=None, **data):
    (folder / "payments [new]").mkdir(exist_ok=True)
    for number in range(3):
        edges[number::3].to_parquet(folder / "payments [new]" / f"part-{number}.parquet", index=False)
    labels = (PARTY["labels"] if dated else LABELS) if labels is None else labels
    party = {"nodes": nodes, "labels": labels, "edges": str(folder / "payments [new]")}
    keys = {"task": "node-classification", "parties": {"a": party}, "data": (KEYS if dated else {}) | data}
    return keys | {"model": {"name": "boosted-trees"}, "training": {"rounds": 3}}


def streamed(keys):
    return keys | {"data": keys["data"] | {"stream": True}}


def assert_same_summaries(keys, least):
    loaded, found = read(keys), read(streamed(keys))
    assert loaded.edges.count > found.edges.count == 0
    assert set(found.columns.numbers) == set(loaded.columns.numbers)
    assert len(found.columns.numbers) >= least
    for name, numbers in found.columns.numbers.items():
        expected = loaded.columns.numbers[name].values[loaded.asked]
        np.testing.assert_allclose(numbers.values, expected, rtol=1e-9, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("data", [{}, {"directed": False}, {"directed": True, "missing": ["-1"], "ignore": ["fee"]}])
def test_the_summaries_equal_those_in_memory(data, tmp_path):
    edges = payments().assign(amount=lambda one: np.log(one.amount))
    assert_same_summaries(job(tmp_path, edges, **data), 27)


@pytest.mark.parametrize(
    ("spell", "data"),
    [
        (lambda dates: dates, {}),
        (lambda dates: pd.to_datetime(dates, utc=True) + pd.Timedelta(hours=23), {"window": "36h"}),
        pytest.param(lambda dates: dates, {"window": None}, marks=pytest.mark.slow),
    ],
)
def test_so_do_those_of_the_window_before_each_moment(spell, data, tmp_path):
    edges = payments().assign(date=lambda one: spell(one.date))
    assert_same_summaries(job(tmp_path, edges, dated=True, **data), 54)


def test_whole_numbers_match_ids_that_are_text_elsewhere(tmp_path):
    edges = payments()[["src", "dst"]].map(lambda name: int(name[1:]))
    nodes, labels = (one.assign(id=one.id.str[1:].astype(int).astype(str)) for one in (PARTY["nodes"], LABELS))
    assert_same_summaries(job(tmp_path, edges, nodes=nodes, labels=labels), 3)


def test_one_party_with_many_edges_streams_them_and_so_does_its_model(tmp_path, monkeypatch):
    keys = job(tmp_path, payments())
    stages = set()
    with monkeypatch.context() as patch:
        patch.setattr(large_files, "MOST_LOADED", 100)
        result = fedweave.run(keys, tmp_path / "run", progress=lambda stage, *_: stages.add(stage))
        assert not read(keys | {"data": {"stream": False}}).keys.stream
    assert any("they are streamed" in text for text in result.warnings)
    assert "summarising edges" in stages
    found = fedweave.predict(tmp_path / "run", keys, tmp_path / "again")
    assert not [text for text in found.warnings if "edge" in text]
    scores = (pd.read_csv(tmp_path / run / "parties/a/predictions.csv").score_1 for run in ("run", "again"))
    np.testing.assert_allclose(*scores)


@pytest.mark.slow
def test_a_model_that_reads_neighbours_is_not_given_streamed_edges(tmp_path):
    keys = job(tmp_path, payments())
    fedweave.run(keys, tmp_path / "run")
    with pytest.raises(InputError, match="reads its nodes' neighbours"):
        fedweave.predict(tmp_path / "run", streamed(keys), tmp_path / "again")


@pytest.mark.slow
@pytest.mark.parametrize("dated", [False, True])
def test_two_parties_stream_with_baselines_alerts_and_no_model_named(dated, tmp_path):
    keys = streamed(job(tmp_path, payments(), dated=dated))
    other = BANK.parties()["b"]
    labels = other["labels"] if dated else other["labels"].query(f"month == {MONTHS[0]!r}").drop(columns="month")
    keys["parties"]["b"] = keys["parties"]["a"] | {"nodes": other["nodes"], "labels": labels}
    result = fedweave.run(keys | {"model": {}, "report": {"alert_budget": 0.1}}, tmp_path / "run", compare=True)
    assert set(result.test) == {"alone", "federated", "pooled"}
    assert len(pd.read_csv(tmp_path / "run/parties/b/alerts.csv")) == (15 if dated else 3)


def test_init_reads_only_the_top_of_many_edges(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    job(tmp_path / "a", payments())
    PARTY["nodes"].merge(LABELS).to_csv(tmp_path / "a/accounts.csv", index=False)
    monkeypatch.setattr(large_files, "MOST_LOADED", 100)
    fedweave.init([tmp_path / "a"], tmp_path / "job.toml")
    assert tomllib.loads((tmp_path / "job.toml").read_text(encoding="utf-8"))["data"]["stream"] is True
    assert fedweave.check(tmp_path / "job.toml").counts["a"].edges == len(payments())


def _with_late_cell(name, value):
    """Beyond the rows that are opened."""
    edges = pd.concat([payments()] * 12, ignore_index=True)
    edges.loc[3301, name] = value
    return edges


@pytest.mark.parametrize(
    ("edges", "data", "message"),
    [
        (_with_late_cell("dst", None), {}, "part-1.parquet row 1101: 'dst' is blank"),
        (_with_late_cell("src", " "), {}, "part-1.parquet row 1101: 'src' is blank"),
        (_with_late_cell("amount", np.inf), {}, "row 1101: 'amount' is beyond"),
        (_with_late_cell("date", None), {"dated": True}, "row 1101: 'date' is blank"),
        (payments().astype({"date": str}), {"dated": True}, "must be stored as dates or numbers"),
        (payments().assign(date=pd.Timestamp("2020-01-01")), {"dated": True}, "edges of the whole window"),
        (payments(), {"weight": "fee"}, "cannot read data.weight"),
        (payments(), {"time": "date"}, "only against the moments"),
    ],
)
def test_what_cannot_be_streamed_is_refused(edges, data, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fedweave.check(streamed(job(tmp_path, edges, **data)))


def test_edges_that_are_not_in_parquet_are_refused(tmp_path):
    keys = streamed(job(tmp_path, payments()))
    keys["parties"]["a"]["edges"] = payments()
    with pytest.raises(InputError, match="reads only Parquet files"):
        fedweave.check(keys)


def test_loaded_edges_with_a_blank_end_are_refused_in_the_same_words(tmp_path):
    with pytest.raises(InputError, match="parquet row 1101: 'dst' is blank"):
        fedweave.check(job(tmp_path, _with_late_cell("dst", None)))
