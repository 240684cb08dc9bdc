"""However a table was saved, it is read as its clean file is, or refused with the key that settles it."""

import csv
import datetime
import gzip
import io
import random
import subprocess
import sys

import kit
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from data.reading import read, refusal, texts, values
from hypothesis import given, settings
from hypothesis import strategies as st

import fedweave
from fedweave import InputError
from fedweave.data import limits

HEADER = ["id", "label", "split", "amount", "share", "opened", "active", "city"]
CITIES = {"cp1252": ["Zürich", "São João"], "gb18030": ["北京", "上海"]}


def rows(count=30, seed=0, cities=CITIES["cp1252"]):
    draw = random.Random(seed)
    return [
        [
            f"{seed}{number:03}",
            draw.choice(["good", "bad"]),
            ("train", "train", "val", "test")[number % 4],
            None if number == 5 else draw.randrange(-(10**6), 10**8) / 100,
            draw.randrange(1000) / 1000,
            datetime.date(2020, 1, 1) + datetime.timedelta(draw.randrange(900)),
            draw.random() < 0.5,
            draw.choice(cities),
        ]
        for number in range(count)
    ]


def swapped(text):
    return text.translate(str.maketrans(",.", ".,"))


def save(
    path, table, *, header=HEADER, above=(), gap="", encoding="utf-8", index=False, blank=False, cell=None, **dialect
):
    lines = [
        [gap if value is None else (cell or {}).get(name, str)(value) for name, value in zip(HEADER, row, strict=True)]
        for row in table
    ]
    lines = [["", *header], *([number, *line] for number, line in enumerate(lines))] if index else [header, *lines]
    lines = [*lines[:4], [], [""] * len(lines[0]), *lines[4:], []] if blank else lines
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows([*above, *lines])
    path.write_bytes(text.getvalue().encode(encoding))
    return path


def save_workbook(path, table, sheets=("Export",), above=(["Customers"], [])):
    book = openpyxl.Workbook()
    for name in sheets:
        sheet = book.create_sheet(name)
        for row in [*above, HEADER, *table]:
            sheet.append(row)
    book.save(path)
    return path


GERMAN = {
    "amount": lambda one: swapped(f"{one:,.2f} €"),
    "share": lambda one: swapped(f"{one * 100:.1f} %"),
    "opened": lambda one: f"{one:%d.%m.%Y}",
}
AMERICAN = {
    "amount": lambda one: f"${one:,.2f}" if one >= 0 else f"(${-one:,.2f})",
    "share": lambda one: f"{one:.1%}",
    "opened": lambda one: f"{one.month}/{one.day}/{one.year} 12:00 AM",
    "active": lambda one: "Yes" if one else "No",
}
FRENCH = {
    "amount": lambda one: f"{one:,.2f}".replace(",", "\u202f").replace(".", ",").replace("-", "\u2212"),
    "share": lambda one: swapped(str(one)),
    "opened": lambda one: f"{one:%d/%m/%Y}",
}
SHOUTED = [f" {name.upper()} " if index % 2 else name.title() for index, name in enumerate(HEADER)]
WAYS = {
    "german": {"delimiter": ";", "cell": GERMAN, "encoding": "cp1252", "lineterminator": "\r\n"},
    "american": {"cell": AMERICAN, "encoding": "utf-8-sig", "gap": "NA"},
    "french": {"delimiter": ";", "cell": FRENCH, "gap": "?"},
    "unicode text": {"delimiter": "\t", "encoding": "utf-16", "lineterminator": "\r\n", "gap": "null"},
    "month names": {"cell": {"opened": lambda one: f"{one:%d-%b-%y}"}},
    "title": {"above": [["Customers, by branch"], []], "delimiter": ";", "cell": GERMAN},
    "padded title": {"above": [["Export", "2026-01-31", *[""] * 6], [""] * 8]},
    "two-line title": {"above": [["Customers\nof the north"]], "quoting": csv.QUOTE_ALL},
    "separator hint": {"above": [["sep=|"]], "delimiter": "|"},
    "index and blanks": {"index": True, "blank": True},
    "spelling": {"header": SHOUTED, "cell": {"split": lambda one: f" {one.title()}"}},
}


def understood(path, **keys):
    data = read(path, **keys)
    columns = {name.lower(): column for name, column in values(data).items()}
    return data.ids.to_pylist(), texts(data.labels[0]), data.split.tolist(), columns


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_save_gives_the_clean_table(tmp_path, way):
    clean = understood(save(tmp_path / "clean.csv", rows()))
    assert understood(save(tmp_path / "saved.csv", rows(), **WAYS[way])) == clean
    assert clean[3]["amount"] == [row[3] for row in rows()]


@pytest.mark.parametrize("encoding", CITIES)
def test_a_legacy_encoding_is_read_and_said(tmp_path, encoding):
    path = save(tmp_path / "a.csv", table := rows(cities=CITIES[encoding]), encoding=encoding)
    assert understood(path)[3]["city"] == [row[-1] for row in table]
    warnings = fedweave.check({"task": "classification", "parties": {"a": {"table": str(path)}}}).warnings
    assert any(f"is read as {encoding}" in one for one in warnings)


def test_an_unknown_encoding_names_its_key(tmp_path):
    path = save(tmp_path / "a.csv", rows(cities=["Тверь", "Омск"]), encoding="cp1251")
    with pytest.raises(InputError, match=r"data\.encoding"):
        understood(path)
    assert "Тверь" in understood(path, encoding="cp1251")[3]["city"]


def test_an_encoding_other_than_utf_8_is_named_with_the_key_that_settles_it(tmp_path):
    path = save(tmp_path / "a.csv", rows(), encoding="cp1252")
    warnings = fedweave.check({"task": "classification", "parties": {"a": {"table": str(path)}}}).warnings
    assert any("is read as cp1252" in one and "set data.encoding" in one for one in warnings)


def test_utf_16_with_no_mark_names_its_key(tmp_path):
    path = save(tmp_path / "a.csv", rows(), encoding="utf-16-be")
    assert "data.encoding" in refusal(path)
    assert understood(path, encoding="utf-16-be") == understood(save(tmp_path / "clean.csv", rows()))


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030"])
def test_the_encoding_is_found_wherever_the_sample_ends(tmp_path, monkeypatch, encoding):
    table = rows(cities=["北京", "上海😀"])
    path = save(tmp_path / "a.csv", table, encoding=encoding)
    for size in range(400, 540, 3):
        monkeypatch.setattr(limits, "HEADER_BYTES", size)
        assert understood(path)[3]["city"] == [row[-1] for row in table]


def test_a_workbook_gives_the_clean_table_or_asks_for_its_sheet(tmp_path):
    clean = understood(save(tmp_path / "clean.csv", rows()))
    assert understood(save_workbook(tmp_path / "one.xlsx", rows())) == clean
    assert understood(save_workbook(tmp_path / "named.xlsx", rows(), ["Notes", "Nodes"])) == clean
    assert "data.sheet" in refusal(two := save_workbook(tmp_path / "two.xlsx", rows(), ["2025", "2026"]))
    assert understood(two, sheet="2026") == clean
    (table := rows())[3][3] = "=1+1"
    assert "cell D7: a formula with no stored value" in refusal(save_workbook(tmp_path / "formula.xlsx", table))


@pytest.mark.parametrize("task", ["classification", "node-classification"])
def test_parties_that_each_save_differently_train_the_same_model(tmp_path, task):
    def job(*paths):
        key = "table" if task == "classification" else "nodes"
        return kit.job(
            {name: {key: str(path)} for name, path in zip("abc", paths, strict=True)}, task, training={"rounds": 2}
        )

    clean = job(*(save(tmp_path / f"{seed}.csv", rows(seed=seed)) for seed in range(3)))
    messy = job(
        save(tmp_path / "a.csv", rows(seed=0), **WAYS["german"], header=SHOUTED),
        save(tmp_path / "b.csv", rows(seed=1), **WAYS["american"]),
        save_workbook(tmp_path / "c.xlsx", rows(seed=2)),
    )
    assert fedweave.run(clean, tmp_path / "run").model_version == fedweave.run(messy, compare=True).model_version
    fedweave.predict(tmp_path / "run", messy, tmp_path / "scores")
    assert np.array_equal(kit.scores(tmp_path / "scores"), kit.scores(tmp_path / "run"))


def column(tmp_path, cells, delimiter=",", other="x"):
    lines = [["id", "value", "other"], *([number, cell, other] for number, cell in enumerate(cells))]
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(lines)
    return tmp_path / "a.csv"


@pytest.mark.parametrize(
    ("cells", "key", "settled"),
    [
        (["1,500", "2,250", "7"], "decimal", {".": [1500, 2250, 7], ",": [1.5, 2.25, 7]}),
        (["01/02/1970", "03/01/1970"], "dates", {"day-first": [31, 2], "month-first": [1, 59]}),
        (["13/02/70", "03/01/70"], "dates", {"day-first": [43, 2]}),
        (["5%", "7%", "6"], "decimal", {}),
        (["$5", "€7"], "decimal", {}),
        (["1.5", "2.25", "1,50"], "decimal", {}),
        (["13/01/2024", "01/13/2024"], "dates", {}),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_key(tmp_path, cells, key, settled):
    message = refusal(path := column(tmp_path, cells))
    assert f"data.{key}" in message and "a.csv row" in message
    for choice, numbers in settled.items():
        assert values(read(path, **{key: choice}))["value"] == numbers


def test_a_point_parts_thousands_where_the_file_has_decimal_commas_also_after_split(tmp_path):
    assert values(read(column(tmp_path, ["1.500", "12"], ";", other="0.5")))["value"] == [1.5, 12]
    path = column(tmp_path, ["1.500", "12.000"], ";", other="0,5")
    assert values(read(path))["value"] == [1500, 12000]
    keys = {"task": "regression", "data": {"label": "value"}, "parties": {"a": {"table": str(path)}}}
    assert fedweave.load_job(fedweave.split(keys, tmp_path / "parts", parties=2).job).data.decimal == ","
    column(tmp_path, ["1.500", "12.000", "3.125"], ";")
    assert any("'1.500' is read with a decimal point" in one for one in fedweave.check(keys).warnings)


def test_ids_and_classes_keep_their_dress_and_a_stray_word_is_an_error(tmp_path):
    (path := tmp_path / "a.csv").write_text("id;label;x\n1,0;5%;1,5\n1.000;10%;2,5\n")
    assert understood(path)[:2] == (["1,0", "1.000"], ["5%", "10%"])
    assert "row 4: 'unknown'" in refusal(column(tmp_path, ["$1,200.50", "$80", "unknown", "$7"]))


def test_a_header_that_cannot_be_told_is_asked_for(tmp_path):
    (path := tmp_path / "a.csv").write_text("Export,of,2024\nid,label,x,y\n1,a,2,3\n2,b,3,4\n")
    assert values(read(path)) == {"x": [2, 3], "y": [3, 4]}
    assert "data.header_row" in refusal(path, id="key")
    assert values(read(path, header_row=2)) == {"x": [2, 3], "y": [3, 4]}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_amount_is_read_back_from_any_notation(cents, marks):
    cells = [f"{one / 100:,.2f}".translate(str.maketrans(",.", marks)) for one in cents]
    assert values(read(pa.table({"id": range(len(cells)), "x": cells})))["x"] == [one / 100 for one in cents]


@pytest.mark.parametrize("way", ["german", "title", "unicode text", "workbook", "parquet"])
def test_a_damaged_file_is_read_or_refused(tmp_path, way):
    path, draw, refused = tmp_path / "a", random.Random(0), 0
    if way == "parquet":
        pyarrow.parquet.write_table(pa.table(dict(zip(HEADER, zip(*rows(6), strict=True), strict=True))), path)
    sound = (
        path
        if way == "parquet"
        else save_workbook(path, rows(6))
        if way == "workbook"
        else save(path, rows(6), **WAYS[way])
    ).read_bytes()
    for _ in range(60):
        at, piece = (
            draw.randrange(len(sound)),
            draw.choice([b"", b"\0", b"\xff", b'"', b"\n", b"\r", b";", b"9e999", b"/"]),
        )
        path.write_bytes(sound[:at] + piece + sound[at + draw.choice([0, 1, 3, 10**6]) :])
        try:
            read(path)
        except InputError:
            refused += 1
    assert refused > 10


# In a process of its own, which never stops the tracing: that is not safe while one of Arrow's threads still reads.
_TRACED_READ = """
import os, sys, tracemalloc
from fedweave.data import limits, tables
from fedweave.errors import InputError
from fedweave.settings.tables import DataKeys

def read():
    try:
        tables.open_table(sys.argv[1], "table", DataKeys())
    except InputError as error:
        return error

limits.HEADER_BYTES, limits.ROW_BYTES, limits.FILE_BYTES = 2**14, 2**16, 2**22
read()  # What is imported on first use does not count.
tracemalloc.start()
error = read()
print(tracemalloc.get_traced_memory()[1], error, flush=True)
os._exit(0)
"""


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"x" * 2**21, "first row is over"),
        (b"id,x\n1,2\n3," + b"x" * 2**21, "line 3: is over"),
        (b"id\n" + b"1\n" * 2**22, "holds over"),
    ],
    ids=["header", "row", "file"],
)
def test_what_is_past_a_limit_is_refused_without_being_held(tmp_path, content, complaint):
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress(content))
    done = subprocess.run([sys.executable, "-c", _TRACED_READ, path], capture_output=True, text=True, check=True)
    peak, message = done.stdout.split(maxsplit=1)
    assert complaint in message and int(peak) < len(content) / 2


def test_a_parquet_file_is_judged_by_its_footer(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CELLS", 99)
    pyarrow.parquet.write_table(pa.table({"id": range(100)}), tmp_path / "a.parquet")
    assert "over 99 cells" in refusal(tmp_path / "a.parquet")


def test_a_last_row_of_totals_is_warned_of(tmp_path):
    def warnings(last):
        (path := tmp_path / "a.csv").write_text(f"id,firm,x,label\na,Total,1,0\nb,Other,2,1\nc,Other,2,0\n\n{last}\n")
        return "".join(fedweave.check({"task": "regression", "parties": {"a": {"table": path}}}).warnings)

    assert "a.csv row 6: 'Total' is read as data" in warnings("Total,,7,1")
    assert "is read as data" not in warnings("d,Total,5,1")
