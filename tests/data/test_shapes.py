"""A table is found among whatever else its file holds, and no row of it is lost in silence."""

import json
from pathlib import Path

import openpyxl
import pytest
from data.reading import read, refusal, texts, values, warnings

from fedweave import InputError
from fedweave.data.tables import open_table
from fedweave.settings.tables import DataKeys

NAMES = ["id", "label", "rent", "rooms"]
ROWS = [[f"f{number}", ("let", "free")[number % 3 == 0], 400.5 + 7 * number, 1 + number % 4] for number in range(12)]
TOTALS = f"{sum(row[2] for row in ROWS)},{sum(row[3] for row in ROWS)}"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def saved(text, name="flats.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def assert_whole(data):
    assert data.ids.to_pylist() == [row[0] for row in ROWS]
    assert texts(data.labels[0]) == [row[1] for row in ROWS]
    assert values(data) == {"rent": [row[2] for row in ROWS], "rooms": [row[3] for row in ROWS]}


def said(path, **keys):
    return "\n".join(open_table(path, "table", DataKeys(**keys)).parts[0].warnings)


HEADER = lines([NAMES])
BODY = lines(ROWS)
BARE = {
    "commas": BODY,
    "commas and spaces": lines(ROWS, ", "),
    "tabs": lines(ROWS, "\t"),
    "spaces": lines(ROWS, " "),
    "aligned": "".join(f"  {line}\n" for line in lines(ROWS, "   ").splitlines()),
    "colons": lines(ROWS, "::"),
    "comments": "# Flats, by rent\n# Rows: 12\n" + lines(ROWS, "\t"),
    "a word as a comment": f"#flats\n{BODY}#end\n",
    "a matrix's size": "%%MatrixMarket matrix coordinate\n12 12 12\n" + lines(ROWS, " "),
    "a title": "|1x3 Held out\n" + lines(ROWS, ", ") + "\n",
    "a last comma": BODY.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", BARE)
def test_a_file_without_a_header_is_refused_until_its_columns_are_named(form):
    path = saved(BARE[form])
    assert "has no header" in refusal(path) and "data.columns" in refusal(path, label="free")
    assert_whole(read(path, columns={"nodes": NAMES}))


def test_names_must_fit_the_file_and_may_leave_some_columns_to_their_place():
    assert "have 4 cells, but data.columns gives 3" in refusal(saved(BODY), columns={"nodes": NAMES[:3]})
    assert list(values(read("flats.csv", columns={"nodes": ["id", "label", "..."]}))) == ["column_3", "column_4"]
    assert "data.columns.node: is not the key of a table" in refusal("flats.csv", columns={"node": NAMES})


def test_names_give_way_to_the_same_header_and_replace_another_only_when_told():
    assert_whole(read(saved(lines(row[::-1] for row in [NAMES, *ROWS])), columns={"nodes": NAMES}))
    other = saved("key,state,eur,n\n" + BODY)
    assert "has a header" in refusal(other, columns={"nodes": NAMES})
    assert_whole(read(other, columns={"nodes": NAMES}, header_row=1))
    assert_whole(read(saved(BODY), columns={"nodes": NAMES}, header_row=1))


def test_a_sheet_without_a_header():
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.save("flats.xlsx")
    assert "has no header" in refusal("flats.xlsx")
    assert_whole(read("flats.xlsx", columns={"nodes": NAMES}))


@pytest.mark.parametrize("header", ["id,label,2019,2020", "flat,state,2019,2020", "0,1,2,3", ",1,2,3"])
def test_a_header_with_figures_is_a_header(header):
    assert len(open_table(saved(f"{header}\n{BODY}"), "table", DataKeys())) == len(ROWS)


AROUND = {
    "comments": f"# Flats\n% 2024, March\n{HEADER}{lines(ROWS[:5])}# a second batch\n{lines(ROWS[5:])}",
    "a header in a comment": f"# Flats\n# {HEADER}{BODY}",
    "a header after a hash": f"#{HEADER}{BODY}",
    "spaces": lines([NAMES, *ROWS], " "),
    "groups of columns": f"Flat,,Size,\n{HEADER}{BODY}",
    "a fence": f"```csv\n{HEADER}{BODY}```\n",
}
SKIPPED = {
    "footer": f"{HEADER}{BODY}\n\nRent of all flats: 5,268\nConfidential\n",
    "padded footer": f"{HEADER}{BODY}Rent of all flats: 5268,,,\n",
    "row count": f"{HEADER}{BODY}(12 rows affected)\n",
    "rule": f"{HEADER}{BODY}-----\n12 rows\n\nChecked,yes\n",
    "heading": f"{HEADER}{lines(ROWS[:5])}\nFlats that are not in town\n{lines(ROWS[5:])}",
    "units": f"{HEADER},,EUR,(count)\n{BODY}",
    "total": f"{HEADER}{BODY}Total (12 flats),,{TOTALS}\n",
    "total by another name": f"{HEADER}{BODY}Portfolio,,{TOTALS}\n",
    "total on top": f"{HEADER}Sum,,{TOTALS}\n{BODY}",
    "total, mean and footer": f"{HEADER}{BODY}Total,,{TOTALS}\nAverage,,439,2.5\n\nSource: the land registry\n",
}


@pytest.mark.parametrize("form", [*AROUND, *SKIPPED])
def test_what_stands_around_the_rows_is_left_out(form):
    path = saved((AROUND | SKIPPED)[form])
    assert_whole(read(path))
    assert bool(said(path)) == (form in SKIPPED)


@pytest.mark.parametrize("last", ["f12,le", "f12", "\nf12,let,3"])
def test_a_row_that_is_cut_short_is_no_footer(last):
    assert "cells under a header of 4" in refusal(saved(HEADER + BODY + last))


@pytest.mark.parametrize("last", ["Total,let,512.5,2", "#7,let,512.5,2", "f12,,,", "New York,,,", "f12,let,99999,3"])
def test_a_last_row_that_may_be_data_is_kept(last):
    assert len(read(saved(f"{HEADER}{BODY}{last}\n")).ids) == len(ROWS) + 1


def test_a_row_keeps_its_number_below_comments():
    assert "row 6: 'id' is blank" in refusal(saved("# a\n# b\nid,label\nx,1\n# c\n,0\n"))


def test_a_repeated_name_gets_a_number():
    path = saved("id,label,x,x\na,1,2,3\nb,0,4,5\n")
    assert values(read(path)) == {"x": [2, 4], "x.1": [3, 5]}
    assert "read as 'x.1'" in said(path)


def test_edges_whose_first_row_names_nodes_are_warned_of():
    nodes = saved("id,label\nann,0\nbob,1\ncy,0\ndi,1\n")
    assert "named like nodes" in warnings(nodes, edges=saved("ann,bob\ncy,di\n", "e.csv"), source="ann", target="bob")


@pytest.mark.parametrize(
    ("entries", "matrix"),
    [
        ({"a": [2, 0], "b": [1]}, [[1, 0, 1], [0, 1, 0]]),
        ({"a": {"0": 2.5}, "b": {"1": 1, "2": 3}}, [[2.5, 0, 0], [0, 1, 3]]),
        ({"a": [0.5, 0, -1], "b": [0, 2, 0]}, [[0.5, 0, -1], [0, 2, 0]]),
        ({"a": [1, 0, 1], "b": [0, 1, 0]}, [[1, 0, 1], [0, 1, 0]]),
    ],
)
def test_features_as_json(entries, matrix):
    data = read(saved("id,label\na,0\nb,1\n"), features=saved(json.dumps(entries), "features.json"))
    assert data.columns.listed.select(["0", "1", "2"]).toarray().tolist() == matrix


@pytest.mark.parametrize("text", ['{"a": [1, 2', '[{"a": 1}]', '{"a": [[1]]}', '{"a": 1}', '{"a": [0.5], "b": [1, 2]}'])
def test_other_json_is_refused_in_one_message(text):
    with pytest.raises(InputError) as caught:
        read(saved("id,label\na,0\nb,1\n"), features=saved(text, "features.json"))
    assert len(caught.value.problems) == 1 and "features.json" in str(caught.value)
    assert "JSON is read only as a features table" in refusal("features.json")


def test_totals_are_found_below_a_long_table_and_subtotals_are_warned_of():
    rows = [[f"f{number}", "let", number % 97 + 0.25, number % 4] for number in range(2000)]
    last = ["All flats", "", sum(row[2] for row in rows), 3000]
    assert len(open_table(saved(lines([NAMES, *rows, last])), "table", DataKeys())) == len(rows)
    assert "row 7: 'Oslo Total' is read as data" in said(
        saved(lines([NAMES, *rows[:5], ["Oslo Total", "", 11.25, 6], *rows[5:]]))
    )
