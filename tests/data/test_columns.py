"""Cells become ids, labels, splits and features."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from data.reading import dense, encoded, read, read_all, refusal, texts, values, warnings

from fedweave.data.layout import merge, summarise
from fedweave.data.splits import NONE, TEST, TRAIN, VAL
from fedweave.errors import InputError

DAY = (date(2024, 1, 31) - date(1970, 1, 1)).days


def nodes(**columns):
    count = len(next(iter(columns.values())))
    usual = {"id": [f"n{row}" for row in range(count)], "label": np.arange(count) % 2, "split": ["train"] * count}
    return pa.table(usual | columns)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["1e3", " -2.5 ", "NA", "", "?"], [1000, -2.5, None, None, None]),
        (["True", "no", "1", "0", ""], [1, 0, 1, 0, None]),
        ([True, False, None], [1, 0, None]),
        (["yes", "no", "maybe"], ["yes", "no", "maybe"]),
        (["2024-01-31", "2024-01-31 12:00", "2024-01-31T07:00+01:00"], [DAY, DAY + 0.5, DAY + 0.25]),
        (["9999-12-31", "NA"], [(date.max - date(1970, 1, 1)).days, None]),
        ([date(2024, 1, 31), None], [DAY, None]),
        ([datetime(2024, 1, 31, 12), None], [DAY + 0.5, None]),
        ([Decimal("1.50"), None], [1.5, None]),
        (pa.array(["x", None, "y"]).dictionary_encode(), ["x", None, "y"]),
        (pa.array(["x", "y"], pa.string_view()), ["x", "y"]),
        (pa.nulls(2), [None, None]),
        (
            ["1.2.1970 6:00", "1970/02/01", "1-Feb-70", "Feb 1, 1970 6:00 PM", "1970年2月1日"],
            [31.25, 31, 31, 31.75, 31],
        ),
    ],
)
def test_what_a_column_holds(column, expected):
    assert values(read(nodes(x=column))) == {"x": expected}


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["1", "2", "#DIV/0!"], "row 3: '#DIV/0!' in column 'x' is not a number"),
        (["1,500", "2,250"], "row 1: '1,500' in column 'x' is not a number"),
        (["$5", "£7"], "row 1: '$5'"),
        (["1.5", "no", "7"], "row 2: 'no'"),
        (["-"] * 30 + [str(number) for number in range(15)], "row 1: '-'"),
        (["1", "inf"], "row 2: inf in column 'x' is beyond"),
        (["2024-01-31", "2024-02-31"], "row 2: '2024-02-31' in column 'x' is not a date"),
        (["01/02/2024"], "is not a date"),
        (["2024-01-31", "0", "2024-02-01"], "row 2: '0' in column 'x' is a number among dates"),
        (["31.01.2024", "01.02.2024", "99999999"], "row 3: '99999999' in column 'x' is a number among dates"),
        (["7", "2024-01-31", "9"], "row 2: '2024-01-31'"),
        ([[1.0], [2.0]], "column 'x' holds list<item: double>"),
    ],
)
def test_a_doubtful_column_is_refused_unless_ignored(column, message):
    assert message in refusal(nodes(x=column))
    assert values(read(nodes(x=column), ignore="x")) == {}


def test_codes_are_pointed_out_and_can_be_declared():
    table = nodes(zip=["10115", "01234"])
    assert "row 2: '01234' in column 'zip' is read as a number" in warnings(table)
    assert values(read(table, categorical="zip")) == {"zip": ["10115", "01234"]}


def test_declared_gaps():
    table = nodes(x=["-999.9", "0", "no"], y=np.float32([-999.9, 0, 1]), country=["NA", "no", "SE"])
    assert values(read(table, missing=["-999.9", "no"])) == {
        "x": [None, 0, None],
        "y": [None, 0, 1],
        "country": [None, None, "SE"],
    }
    assert values(read(nodes(country=["NA", "no", "SE"]), missing=[]))["country"] == ["NA", "no", "SE"]


@pytest.mark.parametrize(
    "ids",
    [
        [7, 10**10],
        [7.0, 1e10],
        [Decimal("7.00"), Decimal("10000000000.00")],
        pa.array([7.0, 1e10]).dictionary_encode(),
    ],
    ids=["integer", "float", "decimal", "dictionary"],
)
def test_typed_ids_match_their_digits(ids):
    data = read(nodes(id=ids), edges=pa.table({"src": ["7"], "dst": ["10000000000"]}))
    assert (data.ids.to_pylist(), data.edges.count) == (["7", "10000000000"], 1)


def test_bad_ids_are_all_listed_with_their_rows():
    message = refusal(nodes(id=["a", " ", "b", "a", None]))
    for part in ("row 2: 'id' is blank", "row 5: 'id' is blank", "row 4: the id 'a' repeats row 1"):
        assert part in message
    assert "row 2: 'id' is stored as a float too large" in refusal(nodes(id=[1.0, 2.0**53]))


def test_a_labels_table_is_joined_by_id():
    labels = pa.table({"id": ["c", "a", "gone"], "label": ["y", "x", "x"], "split": ["test", "train", "val"]})
    data, warned = read_all({"a": {"nodes": pa.table({"id": list("abc")}), "labels": labels}})
    assert texts(data["a"].labels[0]) == ["x", None, "y"]
    assert data["a"].split.tolist() == [TRAIN, NONE, TEST]
    assert "row 3: the node table has no id 'gone'" in warned
    assert "nor any other" in refusal(pa.table({"id": ["1"]}), labels=pa.table({"id": ["1.0"], "label": [1]}))


@pytest.mark.parametrize("labels", [{"id": ["b"]}, {"id": ["b"], "label": [1]}])
def test_positives_only_need_a_word_for_the_rest(labels):
    table = pa.table({"id": list("abc")})
    assert texts(read(table, labels=pa.table(labels), unlisted=0).labels[0]) == ["0", "1", "0"]
    with pytest.raises(InputError, match=r"data\.unlisted"):
        encoded(read(table, labels=pa.table(labels)))


def test_a_feature_that_resembles_the_label_does_not_stop_a_party_without_labels():
    assert "takes part without labels" in warnings(pa.table({"id": ["a"], "level": [1]}))


@pytest.mark.parametrize("spelling", [["0.0", "1.0"], ["0.00", "1.00"], [False, True], ["No", "YES"]])
def test_spellings_of_two_classes_are_merged(spelling):
    data, _ = read_all({"a": {"nodes": nodes(label=["0", "1"])}, "b": {"nodes": nodes(label=spelling)}})
    assert merge({name: summarise(one, 1) for name, one in data.items()}, ["label"], None).classes == [["0", "1"]]


def test_the_seeded_split_is_stratified_and_ignores_the_order_of_rows():
    table = pd.DataFrame({"id": range(211), "label": ["common"] * 180 + ["rare"] * 20 + ["single"] + [None] * 10})
    split = read(table).split
    for rows, sizes in ((slice(180), [108, 36, 36]), (slice(180, 200), [12, 4, 4]), (slice(200, 201), [1, 0, 0])):
        assert [np.sum(split[rows] == part) for part in (TRAIN, VAL, TEST)] == sizes
    assert (split[201:] == NONE).all()
    assert read(table[::-1]).split[::-1].tolist() == split.tolist()


def test_features_against_a_formula():
    table = nodes(x=[1, 3, None, 9], flat=[5, 5, 5, 6], city=["y", "x", None, "x"], split=["train"] * 3 + ["val"])
    # flat is constant in training; x has mean 2 and deviation 1 there; then x's gap flag, and the cities x and y.
    expected = [[0, -1, 0, 0, 1], [0, 1, 0, 1, 0], [0, 0, 1, 0, 0], [0, 7, 0, 1, 0]]
    np.testing.assert_allclose(dense(encoded(read(table))[1]), expected)


def test_wide_and_long_features_stay_sparse_and_agree():
    words = np.random.default_rng(0).random((300, 200)) < 0.05
    wide = nodes(**{f"w{index:03}": column.astype(np.int8) for index, column in enumerate(words.T)})
    long = pa.table(
        {"node": [f"n{row}" for row in words.nonzero()[0]], "feature": [f"w{one:03}" for one in words.nonzero()[1]]}
    )
    for data in (read(wide), read(wide.select(["id", "label", "split"]), features=long)):
        matrix = encoded(data)[1]
        assert scipy.sparse.issparse(matrix)
        assert matrix.nnz == words.sum()
        np.testing.assert_allclose(matrix.toarray(), words / words.sum(axis=1, keepdims=True))


def test_values_listed_twice_add_up():
    long = pa.table({"node": ["n1", "n0", "n1"], "feature": ["f", "g", "f"], "value": [2, 0.5, 3]})
    listed = read(nodes(label=[0, 1]), features=long).columns.listed
    assert listed.select(["f", "g", "unheld"]).toarray().tolist() == [[0, 0.5, 0], [5, 0, 0]]
