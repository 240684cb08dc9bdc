"""A copy of a table for people. Text stays text, also where it looks like a number or a formula."""

import re
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

_ROWS = 1_048_575
_CHARACTERS = 32_767
"""The most that a sheet holds under its header, and that a cell holds."""
_NUMBERS = re.compile(r"score(_.*)?|rank.*|[xy][12]|row|horizon", re.DOTALL)
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def _cell(sheet: Any, text: str, *, is_number: bool) -> Any:
    from openpyxl.cell import WriteOnlyCell

    if is_number and re.fullmatch(r"-?\d+(\.\d+)?(e[+-]?\d\d?)?", text):
        return float(text)
    cell = WriteOnlyCell(sheet, _CONTROL.sub("\ufffd", text)[:_CHARACTERS] or None)
    if text:
        cell.data_type = "s"
        cell.quotePrefix = text.startswith(("=", "+", "-", "@"))
    return cell


def copy_to_excel(path: Path, *, numeric_predictions: bool) -> None:
    """Writes a workbook beside one of our CSV files, on as many sheets as it takes."""
    import openpyxl

    parsing = pyarrow.csv.ParseOptions(newlines_in_values=True)
    with pyarrow.csv.open_csv(path, parse_options=parsing) as reader:
        names = reader.schema.names
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    table = pyarrow.csv.read_csv(path, parse_options=parsing, convert_options=as_text)
    numbers = [
        bool(_NUMBERS.fullmatch(name)) or (numeric_predictions and name.startswith("prediction")) for name in names
    ]
    book = openpyxl.Workbook(write_only=True)
    for start in range(0, len(table) or 1, _ROWS):
        sheet = book.create_sheet(f"predictions {start // _ROWS + 1}" if start else "predictions")
        sheet.freeze_panes = "A2"
        sheet.append([_cell(sheet, name, is_number=False) for name in names])
        batches = table.slice(start, _ROWS).to_batches(10_000)
        for row in chain.from_iterable(
            zip(*(column.to_pylist() for column in batch), strict=True) for batch in batches
        ):
            sheet.append([_cell(sheet, text, is_number=kind) for text, kind in zip(row, numbers, strict=True)])
    book.save(path.with_suffix(".xlsx"))


def copy_predictions(folder: Path, *, numeric_predictions: bool) -> None:
    """Those of a run folder, without the baselines'."""
    for path in (*folder.glob("predictions.csv"), *folder.glob("parties/*/predictions.csv")):
        copy_to_excel(path, numeric_predictions=numeric_predictions)
