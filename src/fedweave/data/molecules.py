"""Molecules as graphs, from a column of SMILES or from SDF files, and their split by scaffold."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.data import chemistry
from fedweave.data.cells import Words
from fedweave.data.chemistry import Molecule, require_rdkit
from fedweave.data.columns import Columns
from fedweave.data.decoding import read_text
from fedweave.data.graphs import Chemistry, Collection, GraphSet
from fedweave.data.paths import matching_files
from fedweave.data.splits import NONE, TEST, TRAIN, VAL
from fedweave.data.tables import FilePart, Table
from fedweave.settings.base import EDITION
from fedweave.settings.tables import DataKeys

SDF_FILE = re.compile(r".*\.(sdf|sd|mol)(\.gz)?", re.IGNORECASE)
_PROPERTY = re.compile(r"^>[^<\n]*<(.+?)>[^\n]*\n((?:.+\n?)*)", re.MULTILINE)
_RECORD_END = re.compile(r"^\$\$\$\$.*\n?", re.MULTILINE)

_NO_ENDS = np.zeros((0, 2), np.int32)
_ALWAYS_TRAINED = ("", "c1ccccc1")
"""No ring, and benzene. In most collections either would fill the test rows by itself."""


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


def _nothing(edition: int) -> Molecule:
    atom, bond, descriptors = chemistry.widths(edition)
    atoms = np.zeros((0, atom), np.uint8)
    return Molecule(atoms, _NO_ENDS, np.zeros((0, bond), np.uint8), np.zeros(descriptors), np.zeros((2, 0), np.int64))


def with_features(smiles: Sequence[str], edition: int = EDITION) -> Collection:
    """What does not parse becomes a graph without nodes."""
    molecules = [chemistry.featurised(text, edition) or _nothing(edition) for text in smiles]
    features = Chemistry(
        np.concatenate([one.atoms for one in molecules]),
        np.concatenate([one.bonds for one in molecules]),
        np.stack([one.descriptors for one in molecules]),
        np.concatenate([one.environments for one in molecules], axis=1),
        np.array([one.environments.shape[1] for one in molecules]),
    )
    return Collection(GraphSet.of([len(one.atoms) for one in molecules], [one.ends for one in molecules]), features)


def doubtful_parents(smiles: Sequence[str], edition: int) -> dict[int, str]:
    """By row, the fragment that stands for a mixture in which another could be meant."""
    mixtures = {row: chemistry.featurised(text, edition) for row, text in enumerate(smiles) if "." in text}
    return {row: one.doubtful_parent for row, one in mixtures.items() if one and one.doubtful_parent}


def _column(name: str, graphs: Sequence[Sequence[str]]) -> Columns:
    encoded = pa.array([word for words in graphs for word in words], pa.large_string()).dictionary_encode()
    return Columns(len(encoded), categories={name: Words(np.asarray(encoded.indices), encoded.dictionary)})


def with_names(smiles: Sequence[str], edition: int = EDITION) -> tuple[Collection, dict[str, Columns]]:
    """As node and edge tables would hold the molecules, with a column `atom` and a column `bond`."""
    atoms, ends, bonds = zip(*(chemistry.skeleton(text, edition) or ([], _NO_ENDS, []) for text in smiles), strict=True)
    columns = {"nodes": _column("atom", atoms), "edges": _column("bond", bonds)}
    return Collection(GraphSet.of(list(map(len, atoms)), ends)), columns


def scaffold_places(smiles: Sequence[str], seed: int, edition: int = EDITION) -> np.ndarray:
    """A place in [0, 1) that depends on the scaffold and the seed alone, and so is the same at every party."""

    def place(scaffold: str) -> float:
        digest = hashlib.sha256(f"{seed} {scaffold}".encode()).digest()
        return 0.0 if scaffold in _ALWAYS_TRAINED else int.from_bytes(digest[:6]) / 2**48

    return np.array([place(chemistry.scaffold(text, edition)) for text in smiles])


def scaffold_split(usable: np.ndarray, places: np.ndarray, *, validation: float, test: float) -> np.ndarray:
    split = np.select([~usable, places >= 1 - test, places >= 1 - test - validation], [NONE, TEST, VAL], TRAIN)
    return split.astype(np.int8)
