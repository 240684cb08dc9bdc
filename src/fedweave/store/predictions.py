"""`predictions.csv`, which keeps ids and classes exact for programs, and its copy as a workbook for people."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedweave.data import cells
from fedweave.data.clock import Clock, read_moments
from fedweave.data.history import with_moments
from fedweave.data.party import PartyData
from fedweave.data.splits import SPLIT_NAMES, read_split
from fedweave.data.tables import open_table
from fedweave.settings.tables import DataKeys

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
        bool(_NUMBERS.fullmatch(name)) or (numeric_predictions and name.startswith(("prediction", "lower", "upper")))
        for name in names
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
    patterns = "predictions.csv", "parties/*/predictions.csv", "parties/*/alerts.csv"
    for path in (path for pattern in patterns for path in folder.glob(pattern)):
        copy_to_excel(path, numeric_predictions=numeric_predictions)


def predictions_path(folder: Path, party: str, *, simulated: bool = False) -> Path:
    """`simulated` devices have one file for all."""
    return (folder if simulated else folder / "parties" / party) / "predictions.csv"


def _id_columns(names: Sequence[str]) -> Sequence[str]:
    return names if len(names) > 1 else ["id"]


def write_csv(table: pa.Table, path: Path) -> None:
    """Quotes text only if some cell needs it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    header = ",".join(
        '"' + name.replace('"', '""') + '"' if set(name) & set(',;|\t"\r\n') else name for name in table.column_names
    )
    texts = (column for column in table.columns if cells.is_text(column))
    quoted = any(
        pc.any(pc.match_substring_regex(column.cast(pa.large_string()), '[,"\r\n]')).as_py() for column in texts
    )
    with path.open("wb") as file:
        file.write(f"{header}\n".encode())
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
        pyarrow.csv.write_csv(table, file, options)


def key_columns(data: PartyData) -> dict[str, pa.Array]:
    """Those that name the rows."""
    if data.key_columns is not None:
        return dict(data.key_columns)
    if len(data.keys.id) == 1:
        return {"id": data.ids}
    pieces = pc.split_pattern(data.ids, cells.ID_JOINER)
    return {name: pc.list_element(pieces, index) for index, name in enumerate(data.keys.id)}


def prediction_table(data: PartyData, columns: Mapping[str, Any]) -> pa.Table:
    """`columns` may hold a "split", as codes, in place of the data's."""
    keys = key_columns(data)
    columns = dict(columns)
    split = columns.pop("split", data.split)
    arrays = [*keys.values(), pa.array(SPLIT_NAMES).take(split), *columns.values()]
    return pa.table(arrays, names=[*keys, "split", *columns])[: len(split) - data.context]


def write_predictions(path: Path, data: PartyData, columns: Mapping[str, Any]) -> None:
    table = prediction_table(data, columns)
    if not data.files:
        write_csv(table, path)
    for name, rows in (data.files or {}).items():
        write_csv(table.filter(rows), path.with_name(name))


def stored_split(path: Path, ids: pa.Array, id_names: Sequence[str], clock: Clock | None = None) -> np.ndarray:
    """The split that each of these ids had in a run; none for a new id. With a clock, each ends in its moment."""
    keys = DataKeys(delimiter=",", header_row=1)
    table = open_table(path, str(path), keys)
    known, _ = cells.as_ids(table, _id_columns(id_names), "data.id")
    if clock and "as_of" in table.columns:
        known = with_moments(known, clock.texts(read_moments(table, "as_of", keys)))
    return np.append(read_split(table, "split"), 0)[cells.positions(ids, known)]
