"""`predictions.csv`. It is meant for programs, so ids and classes stay exactly as the user wrote them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedweave.data import cells
from fedweave.data.party import PartyData
from fedweave.data.splits import SPLIT_NAMES, read_split
from fedweave.data.tables import open_table
from fedweave.settings.tables import DataKeys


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


def write_predictions(path: Path, data: PartyData, columns: Mapping[str, Any]) -> None:
    """`columns` may hold a "split", as codes, in place of the data's."""
    if data.key_columns is not None:
        keys = dict(data.key_columns)
    elif len(data.keys.id) > 1:
        pieces = pc.split_pattern(data.ids, cells.ID_JOINER)
        keys = {name: pc.list_element(pieces, index) for index, name in enumerate(data.keys.id)}
    else:
        keys = {"id": data.ids}
    columns = dict(columns)
    split = columns.pop("split", data.split)
    arrays = [*keys.values(), pa.array(SPLIT_NAMES).take(split), *columns.values()]
    table = pa.table(arrays, names=[*keys, "split", *columns])
    if not data.files:
        write_csv(table, path)
    for name, rows in (data.files or {}).items():
        write_csv(table.filter(rows), path.with_name(name))


def stored_split(path: Path, ids: pa.Array, id_names: Sequence[str]) -> np.ndarray:
    """The split that each of these ids had in a run; none for a new id."""
    table = open_table(path, str(path), DataKeys(delimiter=","))
    known, _ = cells.as_ids(table, _id_columns(id_names), "data.id")
    return np.append(read_split(table, "split"), 0)[cells.positions(ids, known)]
