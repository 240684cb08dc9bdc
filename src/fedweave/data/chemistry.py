"""All that needs RDKit: from SMILES to a graph with fixed features, and back.

No feature depends on any other molecule, so parties need agree on no vocabulary and no statistic.
"""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from fedweave.errors import InputError

_ELEMENTS = {number: place for place, number in enumerate((6, 7, 8, 9, 15, 16, 17, 35, 53, 5, 14, 34))}
_ATOM_SIZES = (len(_ELEMENTS) + 1, 6, 4, 3, 4, 2, 2, 2)
"""Element, degree, hydrogens, sign of the charge, hybridisation, aromatic, in a ring, chiral."""
_BOND_SIZES = (4, 2, 2)
"""Order, conjugated, in a ring."""
_HYBRIDS = {2: 0, 3: 1, 4: 2}
_ORDERS = {1: 0, 2: 1, 12: 3}
"""By RDKit's numbers: sp, sp2 and sp3; single, double and aromatic."""
_DESCRIPTORS = {
    "CalcExactMolWt": (300, 120),
    "CalcTPSA": (65, 45),
    "CalcNumHBD": (1.5, 1.5),
    "CalcNumHBA": (4, 2.5),
    "CalcNumLipinskiHBD": (1.5, 2),
    "CalcNumLipinskiHBA": (4.5, 3),
    "CalcNumRotatableBonds": (4, 3.5),
    "CalcNumRings": (2.5, 1.5),
    "CalcNumAromaticRings": (1.5, 1.2),
    "CalcNumSaturatedRings": (0.7, 1.1),
    "CalcNumHeterocycles": (1, 1),
    "CalcNumHeteroatoms": (5, 3.5),
    "CalcNumAmideBonds": (0.6, 1),
    "CalcFractionCSP3": (0.4, 0.3),
    "CalcHallKierAlpha": (-1.5, 1.2),
}
"""Each with a round centre and spread, usual among drugs."""
_CENTRES, _SPREADS = np.array([*_DESCRIPTORS.values(), (2.5, 2), (80, 35), (0, 1)]).T
"""The last three are for Crippen's logP and molar refractivity, and the charge."""
DESCRIPTORS = (*_DESCRIPTORS, "logP", "molar refractivity", "charge")

ATOM_WIDTH = sum(_ATOM_SIZES)
BOND_WIDTH = sum(_BOND_SIZES)
DESCRIPTOR_WIDTH = len(_CENTRES)


@dataclass(frozen=True)
class Molecule:
    atoms: np.ndarray
    """`[num_atoms, ATOM_WIDTH]`, zeros and ones."""
    ends: np.ndarray
    """`[num_bonds, 2]`."""
    bonds: np.ndarray
    """`[num_bonds, BOND_WIDTH]`."""
    descriptors: np.ndarray
    environments: np.ndarray
    """`[2, k]`: the hash of each Morgan environment up to radius 2, above how often it occurs."""


def require_rdkit() -> None:
    if importlib.util.find_spec("rdkit") is None:
        raise InputError("reading molecules needs the extra fedweave[chem]; in a clone: pip install '.[chem]'")


@cache
def _tools() -> tuple[Any, Any, Any]:
    from rdkit.Chem import SaltRemover, SmilesParserParams, rdFingerprintGenerator

    parsing = SmilesParserParams()
    parsing.parseName = False  # Or whatever follows a stray space would be dropped, as the molecule's name.
    return SaltRemover.SaltRemover(), rdFingerprintGenerator.GetMorganGenerator(radius=2), parsing


def _parent(smiles: str) -> Any:
    """Without known salts and solvents, and then the largest fragment that has carbon. None if it does not parse."""
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles, _tools()[2]) if smiles.isascii() else None
        if molecule is None or not molecule.GetNumAtoms():
            return None
        if "." not in smiles:
            return molecule
        stripped = _tools()[0].StripMol(molecule, dontRemoveEverything=True)
        fragments = Chem.GetMolFrags(stripped, asMols=True)

    def rank(one: Any) -> tuple[bool, int, str]:
        return any(atom.GetAtomicNum() == 6 for atom in one.GetAtoms()), one.GetNumAtoms(), Chem.MolToSmiles(one)

    return max(fragments, key=rank)


def _one_hot(codes: Sequence[tuple[int, ...]], sizes: Sequence[int]) -> np.ndarray:
    """The last place of each group also stands for any larger code."""
    table = np.zeros((len(codes), sum(sizes)), np.uint8)
    places = np.minimum(np.array(codes, int).reshape(-1, len(sizes)), np.subtract(sizes, 1))
    np.put_along_axis(table, places + np.cumsum([0, *sizes[:-1]]), 1, axis=1)
    return table


def _atom_codes(atom: Any) -> tuple[int, ...]:
    charge = atom.GetFormalCharge()
    return (
        _ELEMENTS.get(atom.GetAtomicNum(), len(_ELEMENTS)),
        atom.GetDegree(),
        atom.GetTotalNumHs(),
        (charge >= 0) + (charge > 0),
        _HYBRIDS.get(int(atom.GetHybridization()), 3),
        atom.GetIsAromatic(),
        atom.IsInRing(),
        int(atom.GetChiralTag()),
    )


def _bonds(molecule: Any) -> tuple[list[Any], np.ndarray]:
    bonds = list(map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())))
    return bonds, np.array([(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in bonds], np.int32).reshape(-1, 2)


@lru_cache(maxsize=2**14)  # A sweep reads the same files for each of its runs.
def featurised(smiles: str) -> Molecule | None:
    from rdkit import Chem
    from rdkit.Chem import rdMolDescriptors

    molecule = _parent(smiles)
    if molecule is None:
        return None
    bonds, ends = _bonds(molecule)
    codes = [(_ORDERS.get(int(bond.GetBondType()), 2), bond.GetIsConjugated(), bond.IsInRing()) for bond in bonds]
    values = [getattr(rdMolDescriptors, name)(molecule) for name in _DESCRIPTORS]
    values += [*rdMolDescriptors.CalcCrippenDescriptors(molecule), Chem.GetFormalCharge(molecule)]
    counts = _tools()[1].GetSparseCountFingerprint(molecule).GetNonzeroElements()
    return Molecule(
        _one_hot([_atom_codes(molecule.GetAtomWithIdx(index)) for index in range(molecule.GetNumAtoms())], _ATOM_SIZES),
        ends,
        _one_hot(codes, _BOND_SIZES),
        # Nearly linear for usual molecules, and logarithmic for huge ones.
        2 * np.arcsinh((np.nan_to_num(values) - _CENTRES) / _SPREADS / 2),
        np.array([list(counts), list(counts.values())], np.int64),
    )


def scaffold(smiles: str) -> str:
    """The ring systems and what links them (Bemis and Murcko, 1996), as canonical SMILES. Empty without rings."""
    from rdkit.Chem.Scaffolds import MurckoScaffold

    molecule = _parent(smiles)
    return "" if molecule is None else MurckoScaffold.MurckoScaffoldSmiles(mol=molecule, includeChirality=False)


def skeleton(smiles: str) -> tuple[list[str], np.ndarray, list[str]] | None:
    """The atoms' names, such as "N+", and the bonds' ends and names, with aromatic rings in Kekulé form."""
    from rdkit import Chem

    molecule = _parent(smiles)
    if molecule is None:
        return None
    Chem.Kekulize(molecule, clearAromaticFlags=True)
    bonds, ends = _bonds(molecule)
    charged = ((atom.GetSymbol(), atom.GetFormalCharge()) for atom in molecule.GetAtoms())
    atoms = [symbol + "+" * charge + "-" * -charge for symbol, charge in charged]
    return atoms, ends, [bond.GetBondType().name.lower() for bond in bonds]


def as_smiles(atoms: Sequence[str], ends: np.ndarray, bonds: Sequence[str]) -> str | None:
    """The reverse of `skeleton`, without stereochemistry. None unless it is one molecule that RDKit accepts."""
    from rdkit import Chem, rdBase

    molecule = Chem.RWMol()
    with rdBase.BlockLogs():
        try:
            for name in atoms:
                atom = Chem.Atom(name.rstrip("+-"))
                atom.SetFormalCharge(name.count("+") - name.count("-"))
                molecule.AddAtom(atom)
            for (source, target), name in zip(ends.tolist(), bonds, strict=True):
                molecule.AddBond(source, target, Chem.BondType.names[name.upper()])
            Chem.SanitizeMol(molecule)
        except (ValueError, RuntimeError, KeyError):
            return None
    return Chem.MolToSmiles(molecule) if len(Chem.GetMolFrags(molecule)) == 1 else None
