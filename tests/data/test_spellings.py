"""One value is one value, however each party, and each file to score, writes it."""

import kit
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from data.reading import encoded, read, refusal, texts, values, warnings

import fedweave
from fedweave import InputError

COUNT = 30


def table(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"{seed}-{number}" for number in range(COUNT)],
            "branch": np.arange(COUNT) % 3,
            "town": np.where(np.arange(COUNT) % 2, "Oslo", "São João"),
            "opened": pd.to_datetime(rng.integers(1_600_000_000, 1_700_000_000, COUNT), unit="s", utc=True),
            "label": rng.choice(["late", "repaid"], COUNT),
        }
    )


def job(folder, *tables, **keys):
    """`keys` are those of the last party."""
    folder.mkdir(exist_ok=True)
    parties = {}
    for name, one in zip("ab", tables, strict=False):
        one.to_csv(folder / f"{name}.csv", index=False)
        parties[name] = {"table": str(folder / f"{name}.csv")}
    parties[name] |= keys
    return {
        "task": "classification",
        "data": {"categorical": ["branch"]},
        "parties": parties,
        "model": {"name": "mlp"},
        "training": {"rounds": 2},
    }


def seconds(one):
    return (one.opened - pd.Timestamp(0, tz="UTC")).dt.total_seconds().astype(int)


SECOND = table(1)
UNITS = {
    "seconds": seconds(SECOND),
    "milliseconds": seconds(SECOND) * 1000,
    "nanoseconds": seconds(SECOND) * 10**9,
}
RESPELT = {
    "codes": (SECOND.assign(branch=SECOND.branch.astype(float)), {}),
    "words": (SECOND.assign(town=SECOND.town.str.upper().str.normalize("NFD").str.replace(" ", "\u00a0")), {}),
    "classes": (SECOND.assign(label=SECOND.label.str.title() + "."), {}),
    "an extra column": (SECOND.assign(remarks="seen"), {}),
    "another zone": (SECOND.assign(opened=SECOND.opened.dt.tz_convert("Asia/Tokyo")), {}),
    "no zone": (
        SECOND.assign(opened=SECOND.opened.dt.tz_convert("America/New_York").dt.tz_localize(None)),
        {"zone": "America/New_York"},
    ),
    "serials": (
        SECOND.assign(opened=seconds(SECOND) / 86_400 + 25_569),
        {"times": {"opened": "spreadsheet"}, "zone": "UTC"},
    ),
    **{unit: (SECOND.assign(opened=counts), {"times": {"opened": unit}}) for unit, counts in UNITS.items()},
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    fedweave.run(job(folder, table(0), SECOND), folder / "run")
    return folder / "run"


@pytest.mark.parametrize("way", RESPELT)
def test_another_spelling_trains_and_scores_as_the_clean_one_or_names_its_key(tmp_path, clean, way):
    respelt, keys = RESPELT[way]
    messy = job(tmp_path, table(0), respelt, **keys)
    fedweave.run(messy, tmp_path / "run")
    fedweave.predict(clean, messy, tmp_path / "scores")
    for folder in ("run", "scores"):
        np.testing.assert_allclose(kit.scores(tmp_path / folder), kit.scores(clean), atol=1e-6)
    if keys:
        unsettled = job(tmp_path, table(0), respelt)
        with pytest.raises(InputError, match=rf"'opened' holds .* at a.*data\.{next(iter(keys))}|at b but.*data\.zone"):
            fedweave.check(unsettled)
        with pytest.raises(InputError, match=rf"in training.*data\.{next(iter(keys))}"):
            fedweave.predict(clean, unsettled, tmp_path / "refused")


def test_seconds_beside_milliseconds_are_refused_also_among_one_partys_files(tmp_path):
    first = table(0).assign(opened=seconds)
    keys = job(tmp_path, first, RESPELT["milliseconds"][0])
    with pytest.raises(InputError, match="seconds since 1970 at a but milliseconds since 1970 at b"):
        fedweave.check(keys)
    with pytest.raises(InputError, match=r"a\.csv but milliseconds"):
        fedweave.check(keys | {"parties": {"a": {"table": str(tmp_path / "*.csv")}}})
    with pytest.raises(InputError, match='set "seconds" there'):
        fedweave.check(job(tmp_path, first, times={"opened": "milliseconds"}))


def test_a_column_is_left_out_only_where_it_cannot_be_another_partys_under_another_name(tmp_path):
    found = fedweave.check(job(tmp_path, table(0), RESPELT["an extra column"][0]))
    assert "only b has the column 'remarks', so it is left out" in "".join(found.warnings)
    with pytest.raises(InputError, match="b has no column 'town'"):
        fedweave.check(job(tmp_path, table(0), SECOND.rename(columns={"town": "place"})))


def nodes(**columns):
    return pa.table({"id": range(len(next(iter(columns.values())))), **columns})


def test_spellings_in_one_file_are_merged_and_said_but_single_letters_keep_their_case():
    mixed = nodes(label=["late", "late", "LATE", "ok."], grade=["a", "A", "a", "b"], code=["3", "3.0", "03", "3.5"])
    data = read(mixed, categorical="code")
    assert texts(data.labels[0]) == ["late", "late", "late", "ok."]
    assert values(data) == {"grade": ["a", "A", "a", "b"], "code": ["3", "3", "03", "3.5"]}
    assert "row 3: 'LATE' in column 'label' is taken for 'late'" in warnings(mixed)


def test_a_model_of_0_2_0_matches_categories_as_they_are_written():
    features = encoded(read(nodes(label=[0, 1] * 3, town=["Oslo"] * 6)))[0].features
    shouted = read(nodes(town=["OSLO"])).columns
    assert features.places(shouted, "town").tolist() == [0]
    stored = type(features).model_validate(features.model_dump(exclude={"any_spelling"}))
    assert stored.places(shouted, "town").tolist() == [-1]


@pytest.mark.parametrize(
    "cells",
    [
        ["Feb-1970", "Mar-1970"],
        ["February 1970", "MARCH 1970"],
        ["Feb-70", "Mar-70"],
        ["1970-02", "1970-03"],
        ["02/1970", "3/1970"],
        ["\uff13\uff11", "59"],
    ],
)
def test_months_are_dates_and_full_width_digits_are_digits(cells):
    assert values(read(nodes(x=cells)))["x"] == [31, 59]


@pytest.mark.parametrize("cells", [["2011-12", "2013-14"], ["Mars-2020", "Marvel 2012"]])
def test_what_only_looks_like_a_month_is_a_category(cells):
    assert values(read(nodes(x=cells)))["x"] == cells


@pytest.mark.parametrize("delimiter", ["\t", ",", "|"])
def test_points_that_likely_part_thousands_are_asked_about(tmp_path, delimiter):
    rows = [["id", "sum", "label"], ["a", "1.500", "0"], ["b", "910", "1"], ["c", "12.250", "0"], ["d", "7", "1"]]
    path = tmp_path / "a.csv"
    path.write_text("".join(delimiter.join(row) + "\n" for row in rows))
    with pytest.raises(InputError, match=r"'1.500' in column 'sum' can be read in two ways; set data\.decimal"):
        fedweave.check({"task": "classification", "parties": {"a": {"table": path}}})
    assert values(read(path, decimal=","))["sum"] == [1500, 910, 12250, 7]


def test_ids_that_a_spreadsheet_has_rounded_are_refused(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "label"], [4_111_111_111_111_110, 0], [17, 1]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert "row 2: the id '4.11111111111111e+15' in 'id' has lost digits" in refusal(tmp_path / "a.xlsx")
    assert "has lost digits" in refusal(pa.table({"id": ["7", "1,23457E+11"]}))
    long = np.random.default_rng(0).integers(10**18, 9 * 10**18, 12)
    assert "has lost digits" in refusal(pa.table({"id": (long // 10**4 * 10**4).astype(str)}))
    for whole in (long.astype(str).tolist(), ["5e12", "a+b"]):
        assert read(pa.table({"id": whole})).ids.to_pylist() == whole


@pytest.mark.parametrize("word", ["unknown", "Unlabeled", "-1"])
def test_a_word_for_no_label_is_warned_of_and_can_be_said_for_the_label_alone(word):
    marked = nodes(label=["0", "1", word, "NA"], amount=["NA", "2", "-1", "3"])
    assert f'set data.unlabelled = ["{word}"]' in warnings(marked)
    data = read(marked, unlabelled=word.lower())
    assert (texts(data.labels[0]), values(data)) == (["0", "1", None, None], {"amount": [None, 2, -1, 3]})
    data = read(marked, missing=word)
    assert (texts(data.labels[0]), values(data)["amount"][:2]) == (["0", "1", None, None], [None, 2])
    assert not warnings(nodes(label=["-1", "1"]))


def test_a_list_of_the_positives_may_have_further_columns_and_repeats():
    accounts = nodes(x=[1, 2, 3])
    filed = pa.table({"id": [2, 0, 2], "filed": ["2024-05-28", "2024-01-24", "2024-06-01"]})
    assert texts(read(accounts, labels=filed, unlisted="0").labels[0]) == ["1", "0", "1"]
    assert "data.unlisted" in refusal(accounts, labels=filed[:2])
    assert "did you mean 'labels'" in refusal(accounts, labels=pa.table({"id": [0], "labels": [0]}), unlisted="0")
    assert "whatever its 'sar'" in warnings(accounts, labels=pa.table({"id": [0, 1], "sar": [0, 1]}), unlisted="0")


def test_a_job_may_quote_its_numbers_and_names_a_character_that_breaks_it(tmp_path):
    path = tmp_path / "job.toml"
    rest = '\n[parties.a]\nnodes = "a.csv"\n'
    path.write_text('task = "Node-Classification"\nseed = "3"\ndata.directed = "True"\nmodel.dropout = "0.5"' + rest)
    loaded = fedweave.load_job(path)
    assert (loaded.task, loaded.seed, loaded.data.directed, loaded.model.dropout) == (
        "node-classification",
        3,
        True,
        0.5,
    )
    for line, cause in (("seed\u00a0= 3", "no-break space"), ("task = \u201cx\u201d", "curly"), ('seed = "x"', "'x'")):
        path.write_text(line + rest, encoding="utf-8")
        with pytest.raises(InputError, match=cause):
            fedweave.load_job(path)
