"""Every form of a file gives the same table, or a refusal that says where and why."""

import gzip
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from data.reading import read, refusal, texts, values

PLAIN = "id,label,amount,city\n007,cat,1.5,Zoë\n北京,dog,-2,New York\n7,cat,,Oslo\n"
HEADER, *ROWS = PLAIN.splitlines(keepends=True)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="nodes.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def assert_plain(data):
    assert data.ids.to_pylist() == ["007", "北京", "7"]
    assert texts(data.labels[0]) == ["cat", "dog", "cat"]
    assert values(data) == {"amount": [1.5, -2, None], "city": ["Zoë", "New York", "Oslo"]}


FORMS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "semicolons": PLAIN.replace(",", ";"),
    "bars": PLAIN.replace(",", "|"),
    "gzip": gzip.compress(PLAIN.encode()),
    "bom and crlf": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no last newline": PLAIN.rstrip(),
    "blank lines": "\n \n" + PLAIN.replace("\n", "\n\n"),
    "bom and a blank line": "\ufeff\n" + PLAIN,
    "lines of spaces": PLAIN.replace("\n", "\n  \n"),
    "rows of commas": PLAIN + ",,,\n",
    "spaces after commas": PLAIN.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in PLAIN.splitlines()),
    "trailing commas": PLAIN.replace("\n", ",,\n"),
    "row numbers": f",{HEADER}" + "".join(f"{number},{row}" for number, row in enumerate(ROWS)),
    "joined files": "".join(HEADER + row for row in ROWS),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(form):
    assert_plain(read(saved(FORMS[form])))


def test_a_glob_joins_formats_and_matches_columns_by_name():
    saved(HEADER + ROWS[0], "part1.csv")
    saved(gzip.compress("city\tid\tamount\tlabel\nNew York\t北京\t-2\tdog\n".encode()), "part2.tsv.gz")
    last = {"label": ["cat"], "id": [7.0], "city": ["Oslo"], "amount": [None], "__index_level_0__": [9]}
    pyarrow.parquet.write_table(pa.table(last), "part3.parquet")
    assert_plain(read("part*"))
    assert_plain(read(["part1.csv", "part[23]*"]))


def test_parts_that_do_not_fit_are_refused():
    saved(PLAIN, "part1.csv")
    saved("id,label,amount\nx,cat,1\n", "part2.csv")
    assert "part2.csv and part1.csv differ in the column 'city'" in refusal("part*")
    assert "part1.csv is named more than once" in refusal(["part1.csv", "./part1*"])
    saved(HEADER + "\n" + ROWS[2], "part2.csv")
    assert "part2.csv row 3: the id '7' repeats part1.csv row 4" in refusal("part*")
    assert "did you mean 'part1.csv'" in refusal("pat1.csv")


def test_an_encoding_that_is_named_is_not_guessed():
    path = saved("id,label\na,0\n北京,1\n".encode("gbk"))
    assert "nodes.csv line 3: not utf-8 text" in refusal(path, encoding="utf-8")
    assert read(path, encoding="gbk").ids.to_pylist() == ["a", "北京"]


def test_a_bad_byte_far_into_a_file_is_found():
    rows = "".join(f"{number},{'x' * 1000}\n" for number in range(4500))
    assert "line 4502: not utf-8" in refusal(saved(f"id,label\n{rows}Éléonore-Zoë".encode() + b"\xeb,x\n"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "nodes.csv: the file is empty"),
        ("id,label", "no rows under the header"),
        ("id,label\n\n", "no rows under the header"),
        ("id,label\na,1\n \nb,1,2\n", "row 4: 3 cells under a header of 2"),
        ("\nid,label\n \n\na,1\n,0\n", "row 6: 'id' is blank"),
        ("id,label\na,1,2\nb,1,2\n", "row 2: 3 cells under a header of 2"),
        ("amount\n1,5\n2,5\n", "row 2: 2 cells under a header of 1"),
        ('id,label\na,1\nb,"0\nc,1\n', "row 3: a quote opens a cell but does not close it"),
        ('id,label,size\na,1,"5 inch\nb,0,"3 inch\nc,1,small\n', "row 2: a quote opens"),
        ("id,label,label\na,1,2\n", "more than one column is named 'label'"),
        ("id,label,\na,1,5\n", "column 3 has values but no name"),
        ("id,labels\na,1\n", "did you mean 'labels'"),
        ("id,label,split\na,1,holdout\n", "row 2: 'holdout' in column 'split' is not a split"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], "damaged or cut short"),
        (b"PAR1 and no more", "cannot be read"),
        (b"PK\x03\x04", "not an Excel workbook"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_refusals(content, message):
    assert message in refusal(saved(content))


def test_quoted_cells_and_names_keep_delimiters_quotes_and_line_breaks():
    ids = ["a;b", 'say "hi"', "two\nlines", " padded ", "<b>[red]"]
    pd.DataFrame({"id": ids, "label": 1, "a,b,c,d": 2}).to_csv("nodes.csv", sep=";", index=False, quoting=1)
    data = read("nodes.csv")
    assert data.ids.to_pylist() == ids
    assert list(values(data)) == ["a,b,c,d"]


def test_spaces_after_commas_are_no_part_of_an_edge_end():
    edges = read(saved(PLAIN), edges=saved('src, dst\n007, 7\n7, "far"\n', "edges.csv")).edges
    assert (edges.count, edges.cross.far_ids.to_pylist()) == (1, ["far"])


@pytest.mark.parametrize("source", [3, pd.Series([1]), pd.DataFrame({"id": ["a", 1]})], ids=type)
def test_what_is_no_table_is_refused(source):
    assert "parties.a.nodes: expected a path" in refusal(source)
