"""Rows as JSON objects: their schema, and the table that the readers take for them."""

import base64
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from fedweave.errors import InputError
from fedweave.names import folded, some

_MOST_CELLS = 5_000_000
"""Of a table. Rows that each bring other keys would make many from a small body."""
_MOST_PROBLEMS = 20
_WHOLE = 2**53
_IN_VECTOR = re.compile(r"(.+)\[(\d+)\]", re.DOTALL)
_TYPES = {
    "id": ["string", "integer"],
    "number": ["number", "string", "boolean", "null"],
    "category": ["string", "number", "boolean", "null"],
    "text": ["string", "null"],
    "picture": ["string"],
}


class Field(NamedTuple):
    kind: Literal["id", "number", "category", "text", "picture"]
    description: str
    required: bool = True
    examples: Sequence[Any] = ()


def rows_schema(fields: Mapping[str, Field], most: int | None = None) -> dict[str, Any]:
    properties = {
        name: {"type": _TYPES[field.kind], "description": field.description}
        | ({"examples": list(field.examples)} if field.examples else {})
        | ({"contentEncoding": "base64"} if field.kind == "picture" else {})
        for name, field in fields.items()
    }
    row = {"type": "object", "properties": properties, "required": [name for name in fields if fields[name].required]}
    return {"type": "array", "items": row} | ({"minItems": 1, "maxItems": most} if most else {})


def _is_number(cell: Any) -> bool:
    return type(cell) is float or (type(cell) is int and abs(cell) <= _WHOLE)


def _as_text(cell: Any, field: Field | None) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    is_quantity = field is None or field.kind == "number"
    if isinstance(cell, bool):
        return str(int(cell)) if is_quantity else str(cell).lower()
    if isinstance(cell, float) and math.isnan(cell):
        return None
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _WHOLE:
        return str(int(cell))
    if isinstance(cell, float) and math.isfinite(cell) and is_quantity:
        # Without a point, which the texts beside it could make a mark for thousands.
        sign, digits, power = Decimal(repr(cell)).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{power}"
    return str(cell)


class _Reader:
    def __init__(self, title: str, fields: Mapping[str, Field]) -> None:
        self.title = title
        self.fields = fields
        self.problems: list[str] = []
        self._spellings = {folded(name): name for name in fields}

    def refuse(self, row: int, cause: str) -> None:
        self.problems.append(f"{self.title} {row + 1}: {cause}")
        if len(self.problems) >= _MOST_PROBLEMS:
            raise InputError(self.problems)

    def spelt(self, number: int, row: Any) -> dict[str, Any]:
        """With the fields' own names, and a vector's numbers apart."""
        if not isinstance(row, dict):
            self.refuse(number, "is not an object; give each row as column names with their cells")
            return {}
        cells: dict[str, Any] = {}
        for key, cell in row.items():
            name = key if key in self.fields else self._spellings.get(folded(key), str(key))
            if name in cells:
                self.refuse(number, f"column {name!r:.60} is there under two spellings; remove one")
            cells[name] = cell
        for name in (name for name in self.fields if name not in cells):
            found = _IN_VECTOR.fullmatch(name)
            vector = cells.get(found[1], []) if found else []
            if found and (vector is None or (isinstance(vector, list) and int(found[2]) < len(vector))):
                cells[name] = vector and vector[int(found[2])]
        absent = [name for name, field in self.fields.items() if field.required and name not in cells]
        if absent:
            self.refuse(number, f"no column {some(absent)}, which the model reads; add it, with null for a gap")
        return cells

    def _picture(self, row: int, name: str, cell: Any) -> bytes:
        try:
            return base64.b64decode(cell, validate=True)
        except (TypeError, ValueError):
            self.refuse(row, f"the cell in column {name!r} is not a picture's file in base64; encode it so")
            return b""

    def column(self, name: str, cells: Sequence[Any]) -> pa.Array:
        field = self.fields.get(name)
        if field and field.kind == "picture":
            return pa.array([self._picture(row, name, cell) for row, cell in enumerate(cells)], pa.large_binary())
        held = [cell for cell in cells if cell is not None]
        if held and all(map(_is_number, held)):
            return pa.array(cells, pa.int64() if all(type(cell) is int for cell in held) else pa.float64())
        if held and not field and all(isinstance(cell, list) and all(map(_is_number, cell)) for cell in held):
            return pa.array(cells, pa.list_(pa.float64()))
        for row in (row for row, cell in enumerate(cells) if isinstance(cell, list | dict)):
            self.refuse(row, f"the cell in column {name!r:.60} holds several values; give a number, a text or null")
        return pa.array([_as_text(cell, field) for cell in cells], pa.large_string())


def table_of(rows: Any, key: str, fields: Mapping[str, Field], *, keep_others: bool = False) -> pa.Table:
    """Each cell keeps its meaning, whatever the types of those beside it.

    Args:
        key: under which the body has these rows.
        keep_others: whether keys that are no field become columns too.

    Raises:
        InputError: naming the rows, from 1, and the columns.
    """
    if not isinstance(rows, list):
        raise InputError(f'{key}: expected a list of objects, as in {{"{key}": [{{"column": 1}}]}}')
    reader = _Reader("row" if key == "rows" else f"{key} row", fields)
    spelt = [reader.spelt(number, row) for number, row in enumerate(rows)]
    if reader.problems:
        raise InputError(reader.problems)
    names = dict.fromkeys(name for row in spelt for name in row if keep_others or name in fields) if rows else fields
    if len(names) * len(rows) > _MOST_CELLS:
        raise InputError(f"{key}: has over {_MOST_CELLS:,} cells, which is the limit; send fewer rows or columns")
    columns = {name: reader.column(name, [row.get(name) for row in spelt]) for name in names}
    if reader.problems:
        raise InputError(reader.problems)
    return pa.table(columns or {"": pa.nulls(len(rows))})
