"""SDF files, opened as a table with a column of SMILES and one for each property."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedweave.data.chemistry import require_rdkit
from fedweave.data.decoding import read_text
from fedweave.data.paths import matching_files
from fedweave.data.tables import FilePart, Table
from fedweave.settings.tables import DataKeys

SDF_FILE = re.compile(r".*\.(sdf|sd|mol)(\.gz)?", re.IGNORECASE)
_PROPERTY = re.compile(r"^>[^<\n]*<(.+?)>[^\n]*\n((?:.+\n?)*)", re.MULTILINE)
_RECORD_END = re.compile(r"^\$\$\$\$.*\n?", re.MULTILINE)


def sdf_files(source: Any) -> list[Path]:
    """The files that a job's entry names, if all are SDF."""
    parts = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(part, str | os.PathLike) for part in parts):
        return []
    matches = [matching_files(part) for part in parts]
    paths = [path for found in matches for path in found]
    return paths if all(matches) and all(SDF_FILE.fullmatch(path.name) for path in paths) else []


def _records(path: Path, keys: DataKeys) -> Iterator[tuple[str, dict[str, str]]]:
    """Each title, with the cells. RDKit's own reader would lose the properties of a structure that it rejects."""
    from rdkit import Chem, rdBase

    for record in filter(str.strip, _RECORD_END.split(read_text(path, keys.encoding))):
        block, end, rest = record.partition("\nM  END")
        with rdBase.BlockLogs():
            molecule = Chem.MolFromMolBlock(block + end + "\n")
        cells = {name.strip(): value.strip() for name, value in _PROPERTY.findall(rest if end else record)}
        # The structure counts, and not a property that repeats it.
        cells = {name: value for name, value in cells.items() if name.casefold() != keys.smiles.casefold()}
        smiles = "" if molecule is None else Chem.MolToSmiles(molecule)
        yield record.partition("\n")[0].strip(), {keys.smiles: smiles} | cells


def open_sdf(paths: list[Path], keys: DataKeys) -> Table:
    """A row for each record. Without a property for the id, the titles are the ids, if each has its own."""
    require_rdkit()
    files = [list(_records(path, keys)) for path in paths]
    titles = [title for records in files for title, _ in records]
    rows = [row for records in files for _, row in records]
    names = dict.fromkeys([keys.smiles, *(name for row in rows for name in row)])
    columns = {name: [row.get(name, "") for row in rows] for name in names}
    if keys.id == ["id"] and "id" not in columns and len(set(titles) - {""}) == len(titles):
        columns = {"id": titles} | columns
    parts = [FilePart(str(path), range(1, len(records) + 1)) for path, records in zip(paths, files, strict=True)]
    return Table(str(paths[0]), pa.table({name: pa.array(one, pa.string()) for name, one in columns.items()}), parts)
