"""A file at a stated limit is read, and one just past it is refused. The limits are scaled down."""

import gzip

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest

from fedweave.data import limits
from fedweave.data.tables import open_table
from fedweave.errors import InputError
from fedweave.settings.tables import DataKeys


def rows_in(path):
    return len(open_table(path, "table", DataKeys(encoding="utf-8")))


@pytest.mark.parametrize("before", [0, 1, 100, 199, 200, 201, 350])
@pytest.mark.parametrize("form", ["{}", "é{}", '"\n{}"'])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_row_is_held_to_its_limit_wherever_it_starts(tmp_path, monkeypatch, before, form, ending):
    monkeypatch.setattr(limits, "ROW_BYTES", 1000)

    def read(size):
        cell = form.format("x" * (size - len(f"z,{form.format('')}".encode())))
        (tmp_path / "t.csv").write_bytes(ending.join(["id,x", *["a,bc"] * before, f"z,{cell}", "y,1", ""]).encode())
        return rows_in(tmp_path / "t.csv")

    assert read(1000) == before + 2
    with pytest.raises(InputError, match=rf"(row|line) ({before + 2}|{before + 3}): is over 1,000 bytes"):
        read(1001 + form.count('"'))


@pytest.mark.parametrize("title", ["", "Sales\n"])
def test_a_header_is_held_to_its_limit_and_no_row_is_lost_at_the_edge(tmp_path, monkeypatch, title):
    monkeypatch.setattr(limits, "HEADER_BYTES", 100)

    def read(size):
        (tmp_path / "t.csv").write_bytes((f"{title}id,y,".ljust(size, "x") + "\na,1,2\nb,3,4\n").encode())
        return len(open_table(tmp_path / "t.csv", "table", DataKeys(header_row=1 + title.count("\n"))))

    assert [read(size) for size in range(90, 101)] == [2] * 11
    with pytest.raises(InputError, match="is over 100 bytes"):
        read(101)


def workbook(path):
    book = openpyxl.Workbook()
    for row in [["id", "x"], ["a", 1], ["b", 2]]:
        book.active.append(row)
    book.save(path)


TEXT = b"id,x\na,1\nb,2\n"
WRITERS = {
    "t.csv": lambda path: path.write_bytes(TEXT),
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(TEXT)),
    "t.parquet": lambda path: pyarrow.parquet.write_table(pa.table({"id": ["a", "b"], "x": [1, 2]}), path),
    "t.xlsx": workbook,
}


@pytest.mark.parametrize(
    ("name", "limit", "size"),
    [
        ("t.csv", "FILE_BYTES", len(TEXT)),
        ("t.csv.gz", "FILE_BYTES", len(TEXT)),
        ("t.csv", "COLUMNS", 2),
        ("t.parquet", "CELLS", 4),
        ("t.xlsx", "WORKBOOK_CELLS", 6),
    ],
)
def test_a_file_is_held_to_its_limits(tmp_path, monkeypatch, name, limit, size):
    WRITERS[name](tmp_path / name)
    monkeypatch.setattr(limits, limit, size)
    assert rows_in(tmp_path / name) == 2
    monkeypatch.setattr(limits, limit, size - 1)
    with pytest.raises(InputError, match="which is the limit"):
        rows_in(tmp_path / name)
