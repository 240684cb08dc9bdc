"""What a row at a moment is given, against the same worked out with pandas."""

import numpy as np
import pandas as pd
import pytest
from moments_kit import KEYS, MONTHS, PERIODS, bank, inputs, read, with_another_future

import fedweave
from fedweave.data.splits import SPLIT_NAMES
from fedweave.errors import InputError

BANK = bank(accounts=40, parties=1)


def job(party, task="node-classification", **data):
    return {"task": task, "parties": {"a": party}, "data": KEYS | data, "model": {"name": "boosted-trees"}}


def own(**changed):
    return BANK.parties()["a"] | changed


def table_job(table, **data):
    return {"task": "classification", "parties": {"a": {"table": table}}, "data": data}


def unlogged(column):
    return np.sign(column) * np.expm1(column.abs())


@pytest.mark.parametrize(("window", "days"), [("28d", 28), ("1w", 7), ("72 hours", 3), ("45d", 45), (None, 999)])
def test_the_summaries_are_of_the_edges_in_the_window_before_the_moment(window, days):
    found = inputs(read(job(own(), window=window)))
    for end, other, side in (("dst", "src", "in"), ("src", "dst", "out")):
        pairs = BANK.reviews.merge(BANK.payments, left_on="id", right_on=end)
        pairs["ago"] = (pd.to_datetime(pairs.month) - pd.to_datetime(pairs.date)).dt.days
        groups = pairs[pairs.ago.between(1, days)].groupby(["id", "month"])
        expected = {
            "edges": groups.size().reindex(found.index, fill_value=0),
            "neighbours": groups[other].nunique().reindex(found.index, fill_value=0),
            "sum of amount": groups.amount.sum().reindex(found.index, fill_value=0),
            "most of amount": groups.amount.max().reindex(found.index),
            "least of age in days": groups.ago.min().reindex(found.index),
        }
        for name, values in expected.items():
            np.testing.assert_allclose(unlogged(found[f"derived: {name} {side}"]), values, err_msg=name)


@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize("since", MONTHS[1:4])
def test_later_edges_and_labels_change_no_input(since, snapshots):
    before, after = (
        inputs(read(job(one.parties(snapshots=snapshots)["a"], weight="amount")))
        for one in (BANK, with_another_future(BANK, since))
    )
    months = before.index.get_level_values("as_of")
    pd.testing.assert_frame_equal(after.loc[before.index[months < since]], before[months < since], rtol=1e-12)
    at_once = after.index[after.index.get_level_values("as_of") == since]
    pd.testing.assert_frame_equal(*(one.filter(like="derived").loc[at_once] for one in (before, after)), rtol=1e-12)
    later = after.index[after.index.get_level_values("as_of") > since]
    assert not before.loc[later].equals(after.loc[later])


def test_a_date_is_read_as_its_age():
    table = BANK.tables()["a"]["table"].set_index(["id", "month"], drop=False).sort_index()
    found = inputs(read(table_job(table.reset_index(drop=True), **PERIODS)))
    assert list(found) == ["balance", "last_login", "income"]
    assert (
        found.last_login.tolist() == (pd.to_datetime(table.month) - pd.to_datetime(table.last_login)).dt.days.tolist()
    )


def test_a_row_takes_the_latest_record_of_its_id_that_is_not_later():
    nodes = pd.DataFrame(
        {"id": ["x", "x", "x", "y"], "month": ["2024-01-15", "2024-03-01", "2024-03-02", "2024-01-01"]}
    )
    labels = pd.DataFrame({"id": ["x", "x", "y", "y"], "month": MONTHS[:2] * 2, "label": [0, 1, 1, 0]})
    party = {"table": nodes.assign(balance=[1, 2, 3, 4]), "labels": labels}
    found = inputs(read({"task": "classification", "parties": {"a": party}, "data": {"as_of": "month"}}))
    assert found.balance[list(zip(labels.id, labels.month, strict=True))].tolist() == [1, 2, 4, 4]


def test_the_keys_split_the_rows_by_their_moments():
    for keys in (job(own()), table_job(BANK.tables()["a"]["table"], **PERIODS)):
        data = read(keys)
        split = pd.Series(np.array(SPLIT_NAMES)[data.split], data.key_columns["as_of"].to_pylist())[data.asked]
        assert split.groupby(level=0).agg(set).tolist() == [{"train"}, {"train"}, {"val"}, {"test"}, {"test"}]


def test_without_the_keys_the_latest_moments_test():
    data = read(table_job(BANK.tables()["a"]["table"], as_of="month"))
    moments = {name: data.moments[data.split == SPLIT_NAMES.index(name)] for name in ("train", "val", "test")}
    assert moments["train"].max() < moments["val"].min() <= moments["val"].max() < moments["test"].min()


def _as_seconds(dates):
    return (pd.to_datetime(dates) - pd.Timestamp(0)).dt.total_seconds().astype(int)


@pytest.mark.parametrize(
    ("spell", "keys"),
    [
        (pd.to_datetime, {}),
        (lambda dates: dates + " 00:00:00", {}),
        (lambda dates: dates + "T00:00:00Z", {}),
        (lambda dates: pd.to_datetime(dates).dt.strftime("%d.%m.%Y"), {}),
        (_as_seconds, {}),
        (lambda dates: dates.str.replace("-", "").astype(int), {"times": {"month": "yyyymmdd", "date": "yyyymmdd"}}),
    ],
)
def test_every_spelling_of_the_times_gives_the_same_inputs(spell, keys):
    party = own()
    spelt = own(
        edges=party["edges"].assign(date=spell(party["edges"].date)),
        labels=party["labels"].assign(month=spell(party["labels"].month)),
    )
    plain, found = read(job(party)), read(job(spelt, **keys))
    assert found.split.tolist() == plain.split.tolist()
    assert list(found.columns.numbers) == list(plain.columns.numbers)
    for name, numbers in plain.columns.numbers.items():
        np.testing.assert_allclose(found.columns.numbers[name].values, numbers.values)


def test_a_date_under_the_key_is_the_moment_of_every_row():
    labels = BANK.reviews[BANK.reviews.month == MONTHS[1]][["id", "label"]]
    once = inputs(read(job(own(labels=labels), as_of=MONTHS[1], val_from=None, test_from=None)))
    pd.testing.assert_frame_equal(once, inputs(read(job(own()))).loc[once.index])


def _changed(key, change):
    return own(**{key: change(own()[key])})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (job(own(), as_of="mnth"), "no column 'mnth'.*data.as_of"),
        (job(own(), as_of=None, val_from=None, test_from=None), "data.window counts back.*data.as_of"),
        (job(own(), window="3 months"), "window.*90d"),
        (job(own(), window="0d"), "above 0"),
        (job(own(), window="28"), 'say what it counts, as in "28d"'),
        (job(own(), test_from="soon"), "neither a number nor a date"),
        (job(own(), time="when"), "no column 'when'"),
        (job(_changed("labels", lambda one: one.assign(month=one.month.mask(one.index == 3)))), "'month' is blank"),
        (job(_changed("labels", lambda one: one.assign(month=one.month.mask(one.index == 3, "May")))), "'May'"),
        (job(_changed("labels", lambda one: pd.concat([one, one[:1]]))), "repeats"),
        (job(_changed("edges", lambda one: one.assign(date=one.index))), "'date'"),
        (job(_changed("edges", lambda one: one.assign(date="2020-01-01"))), "give the edges of the whole window"),
        (job(own()) | {"model": {"name": "nodeformer"}}, "attends to nodes at later moments"),
        (job(own()) | {"parties": bank().parties(), "model": {}, "privacy": {"cross_edges": "scores"}}, "no moments"),
        (table_job(BANK.tables()["a"]["table"], test_from=MONTHS[3]), "name that as data.as_of"),
        (table_job(BANK.tables()["a"]["table"], as_of="month", window="9d"), "data.window"),
    ],
)
def test_what_cannot_be_judged_in_time_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        fedweave.check(keys)


def test_check_says_how_dates_are_read_and_what_is_doubtful():
    found = fedweave.check(job(BANK.parties(snapshots=True)["a"], window=None))
    parts = {one.column: one.part for one in found.readings}
    assert parts["month"] == "the moment at which a row is judged"
    assert parts["last_login"] == "dates, as the days to the row's moment"
    assert found.counts["a"].nodes == len(BANK.reviews)
    assert any("data.window is not set" in text for text in found.warnings)
    assert any("whole window" in text for text in fedweave.check(job(own(), window="90d")).warnings)


def _paid_before(moment, paid, **data):
    """The summaries of an account that got one payment of each of these rows."""
    nodes = pd.DataFrame({"id": ["x", "y"], "at": moment, "label": [0, 1], "split": "train"})
    edges = pd.DataFrame(paid).assign(src="y", dst="x")
    keys = job({"nodes": nodes, "edges": edges}, as_of="at", val_from=None, test_from=None, window=None, **data)
    return unlogged(inputs(read(keys)).filter(like=" in").iloc[0]).rename(lambda name: name[9:-3])


@pytest.mark.parametrize(
    ("moment", "zone", "last"),
    [
        ("2024-04-02 09:00", None, 1),
        ("2024-04-02T02:00:00Z", "America/New_York", 0),
        ("2024-04-01T23:00:00Z", "Asia/Tokyo", 1),
        ("2024-04-02", "America/New_York", 1),
    ],
)
def test_an_edge_with_a_date_alone_counts_once_its_day_is_over(moment, zone, last):
    paid = {"date": ["2024-03-31", "2024-04-01", "2024-04-02"], "amount": [0.0, 1.0, 2.0]}
    assert _paid_before(moment, paid, zone=zone)["most of amount"] == pytest.approx(last)


@pytest.mark.parametrize("moment", ["2024-04-01", "2024-04-01 15:00"])
def test_a_date_of_an_edge_that_was_still_to_come_is_a_gap(moment):
    paid = {"date": ["2024-03-01 10:00"] * 3, "charged_back": ["2024-03-20", "2024-04-01", "2024-05-09"]}
    unknown = paid | {"charged_back": ["2024-03-20", "", ""]}
    found = _paid_before(moment, paid)
    pd.testing.assert_series_equal(found, _paid_before(moment, unknown))
    assert int(found["least of charged_back"] + 1e-9) == 12
