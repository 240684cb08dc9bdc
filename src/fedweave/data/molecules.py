"""A column of SMILES as graphs, and their split by scaffold."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fedweave.data import chemistry
from fedweave.data.cells import Words
from fedweave.data.chemistry import Molecule
from fedweave.data.columns import Columns
from fedweave.data.graphs import Chemistry, Collection, GraphSet
from fedweave.data.splits import NONE, TEST, TRAIN, VAL

_NO_ENDS = np.zeros((0, 2), np.int32)
_NOTHING = Molecule(
    np.zeros((0, chemistry.ATOM_WIDTH), np.uint8),
    _NO_ENDS,
    np.zeros((0, chemistry.BOND_WIDTH), np.uint8),
    np.zeros(chemistry.DESCRIPTOR_WIDTH),
    np.zeros((2, 0), np.int64),
)
_ALWAYS_TRAINED = ("", "c1ccccc1")
"""No ring, and benzene. In most collections either would fill the test rows by itself."""


def with_features(smiles: Sequence[str]) -> Collection:
    """What does not parse becomes a graph without nodes."""
    molecules = [chemistry.featurised(text) or _NOTHING for text in smiles]
    features = Chemistry(
        np.concatenate([one.atoms for one in molecules]),
        np.concatenate([one.bonds for one in molecules]),
        np.stack([one.descriptors for one in molecules]),
        np.concatenate([one.environments for one in molecules], axis=1),
        np.array([one.environments.shape[1] for one in molecules]),
    )
    return Collection(GraphSet.of([len(one.atoms) for one in molecules], [one.ends for one in molecules]), features)


def _column(name: str, graphs: Sequence[Sequence[str]]) -> Columns:
    encoded = pa.array([word for words in graphs for word in words], pa.large_string()).dictionary_encode()
    return Columns(len(encoded), categories={name: Words(np.asarray(encoded.indices), encoded.dictionary)})


def with_names(smiles: Sequence[str]) -> tuple[Collection, dict[str, Columns]]:
    """As node and edge tables would hold the molecules, with a column `atom` and a column `bond`."""
    atoms, ends, bonds = zip(*(chemistry.skeleton(text) or ([], _NO_ENDS, []) for text in smiles), strict=True)
    columns = {"nodes": _column("atom", atoms), "edges": _column("bond", bonds)}
    return Collection(GraphSet.of(list(map(len, atoms)), ends)), columns


def scaffold_places(smiles: Sequence[str], seed: int) -> np.ndarray:
    """A place in [0, 1) that depends on the scaffold and the seed alone, and so is the same at every party."""

    def place(scaffold: str) -> float:
        digest = hashlib.sha256(f"{seed} {scaffold}".encode()).digest()
        return 0.0 if scaffold in _ALWAYS_TRAINED else int.from_bytes(digest[:6]) / 2**48

    return np.array([place(chemistry.scaffold(text)) for text in smiles])


def scaffold_split(usable: np.ndarray, places: np.ndarray, *, validation: float, test: float) -> np.ndarray:
    split = np.select([~usable, places >= 1 - test, places >= 1 - test - validation], [NONE, TEST, VAL], TRAIN)
    return split.astype(np.int8)
