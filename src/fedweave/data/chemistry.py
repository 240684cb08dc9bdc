"""All that needs RDKit: from SMILES to a graph with fixed features, and back.

No feature depends on any other molecule, so parties need agree on no vocabulary and no statistic.
"""

import importlib.util
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from fedweave.data.salts import Parent, parent_of
from fedweave.errors import InputError
from fedweave.settings.base import EDITION

READING = "edition of the molecules' features"
"""A fact. The first edition has no stereochemistry, knows fewer salts, and leaves their parents charged."""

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
_STEREO = ("R centres", "S centres", "E double bonds", "Z double bonds")
DESCRIPTORS = (*_DESCRIPTORS, "logP", "molar refractivity", "charge", *_STEREO)
_TITLES = {
    "CalcExactMolWt": "molecular weight",
    "CalcTPSA": "polar surface area",
    "CalcNumHBD": "hydrogen-bond donors",
    "CalcNumHBA": "hydrogen-bond acceptors",
    "CalcNumLipinskiHBD": "NH and OH bonds",
    "CalcNumLipinskiHBA": "N and O atoms",
    "CalcNumRotatableBonds": "rotatable bonds",
    "CalcNumRings": "rings",
    "CalcNumAromaticRings": "aromatic rings",
    "CalcNumSaturatedRings": "saturated rings",
    "CalcNumHeterocycles": "heterocycles",
    "CalcNumHeteroatoms": "heteroatoms",
    "CalcNumAmideBonds": "amide bonds",
    "CalcFractionCSP3": "fraction of sp3 carbons",
    "CalcHallKierAlpha": "Hall-Kier alpha",
}
_MOST_CIP_STEPS = 1_250_000
"""About a second. Only large symmetric cages need more."""


def edition_of(facts: Mapping[str, Any]) -> int:
    return facts.get(READING, 1)


def descriptor_names(edition: int) -> Sequence[str]:
    return DESCRIPTORS if edition > 1 else DESCRIPTORS[: -len(_STEREO)]


def descriptor_title(name: str) -> str:
    return _TITLES.get(name, name)


def descriptor_value(name: str, feature: float) -> float:
    """In the descriptor's own unit. Any other column stays as it is."""
    if name not in DESCRIPTORS:
        return feature
    place = DESCRIPTORS.index(name)
    value = np.sinh(feature) if name in _STEREO else _CENTRES[place] + 2 * _SPREADS[place] * np.sinh(feature / 2)
    return round(float(value), 4) + 0.0


def widths(edition: int) -> tuple[int, int, int]:
    """Of an atom, a bond and the descriptors. An atom's last columns are R and S, and a bond's E and Z."""
    stereo = 2 if edition > 1 else 0
    return sum(_ATOM_SIZES) + stereo, sum(_BOND_SIZES) + stereo, len(descriptor_names(edition))


@dataclass(frozen=True)
class Molecule:
    atoms: np.ndarray
    """`[num_atoms, width]`, zeros and ones."""
    ends: np.ndarray
    """`[num_bonds, 2]`."""
    bonds: np.ndarray
    """`[num_bonds, width]`."""
    descriptors: np.ndarray
    environments: np.ndarray
    """`[2, k]`: the hash of each Morgan environment up to radius 2, above how often it occurs."""
    doubtful_parent: str | None = None
    """The SMILES of the fragment that was taken, where another could be meant."""


def require_rdkit() -> None:
    if importlib.util.find_spec("rdkit") is None:
        raise InputError("reading molecules needs the extra fedweave[chem]; in a clone: pip install '.[chem]'")


@cache
def _tools() -> tuple[Any, Any, Any]:
    from rdkit.Chem import SaltRemover, SmilesParserParams, rdFingerprintGenerator

    parsing = SmilesParserParams()
    parsing.parseName = False  # Or whatever follows a stray space would be dropped, as the molecule's name.
    return SaltRemover.SaltRemover(), rdFingerprintGenerator.GetMorganGenerator(radius=2), parsing


def _parent(smiles: str, edition: int) -> Parent:
    """Its molecule is None if the SMILES does not parse."""
    from rdkit import Chem, rdBase

    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(smiles, _tools()[2]) if smiles.isascii() else None
        if molecule is None or not molecule.GetNumAtoms():
            return Parent(None)
        if edition > 1:
            return parent_of(molecule)
        return Parent(_largest_fragment(molecule) if "." in smiles else molecule)


def _largest_fragment(molecule: Any) -> Any:
    """Of those that have carbon and are not among RDKit's salts and solvents."""
    from rdkit import Chem

    fragments = Chem.GetMolFrags(_tools()[0].StripMol(molecule, dontRemoveEverything=True), asMols=True)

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


def _cip_columns(parts: Sequence[Any], codes: str) -> np.ndarray:
    """Cis and trans on a ring are r and s, and count as R and S."""
    found = np.array([one.GetProp("_CIPCode").upper() if one.HasProp("_CIPCode") else "" for one in parts], str)
    return (found[:, None] == list(codes)).astype(np.uint8)


def _marked_environments(molecule: Any, atoms: np.ndarray, mark: int) -> np.ndarray:
    """Those around these atoms, under other hashes. RDKit's own chiral ones miss a centre whose arms begin alike."""
    found = _tools()[1].GetSparseCountFingerprint(molecule, fromAtoms=atoms.tolist()).GetNonzeroElements()
    return np.array([[zlib.crc32(f"{mark} {key}".encode()) for key in found], list(found.values())], np.int64)


def _with_stereo(flat: Molecule, molecule: Any, *, is_marked: bool) -> Molecule:
    """By the Cahn-Ingold-Prelog rules, whose labels do not depend on how a SMILES is written.

    The environments of a centre come on top of the flat ones, so that isomers still share those.
    """
    from rdkit.Chem import rdCIPLabeler

    centres = np.zeros((len(flat.atoms), 2), np.uint8)
    doubles = np.zeros((len(flat.bonds), 2), np.uint8)
    environments = flat.environments
    if is_marked:
        with suppress(RuntimeError):
            rdCIPLabeler.AssignCIPLabels(molecule, maxRecursiveIterations=_MOST_CIP_STEPS)
        centres = _cip_columns(list(molecule.GetAtoms()), "RS")
        doubles = _cip_columns(_bonds(molecule)[0], "EZ")
        groups = [*map(np.flatnonzero, centres.T), *(np.unique(flat.ends[one > 0]) for one in doubles.T)]
        marked = [_marked_environments(molecule, atoms, mark) for mark, atoms in enumerate(groups) if len(atoms)]
        environments = np.hstack([environments, *marked])
    totals = np.append(centres.sum(axis=0), doubles.sum(axis=0))
    return replace(
        flat,
        atoms=np.hstack([flat.atoms, centres]),
        bonds=np.hstack([flat.bonds, doubles]),
        descriptors=np.append(flat.descriptors, np.arcsinh(totals.astype(float))),
        environments=environments,
    )


@lru_cache(maxsize=2**14)  # A sweep reads the same files for each of its runs.
def featurised(smiles: str, edition: int = EDITION) -> Molecule | None:
    from rdkit import Chem
    from rdkit.Chem import rdMolDescriptors

    molecule, in_doubt = _parent(smiles, edition)
    if molecule is None:
        return None
    bonds, ends = _bonds(molecule)
    codes = [(_ORDERS.get(int(bond.GetBondType()), 2), bond.GetIsConjugated(), bond.IsInRing()) for bond in bonds]
    values = [getattr(rdMolDescriptors, name)(molecule) for name in _DESCRIPTORS]
    values += [*rdMolDescriptors.CalcCrippenDescriptors(molecule), Chem.GetFormalCharge(molecule)]
    counts = _tools()[1].GetSparseCountFingerprint(molecule).GetNonzeroElements()
    flat = Molecule(
        _one_hot([_atom_codes(molecule.GetAtomWithIdx(index)) for index in range(molecule.GetNumAtoms())], _ATOM_SIZES),
        ends,
        _one_hot(codes, _BOND_SIZES),
        # Nearly linear for usual molecules, and logarithmic for huge ones.
        2 * np.arcsinh((np.nan_to_num(values) - _CENTRES) / _SPREADS / 2),
        np.array([list(counts), list(counts.values())], np.int64),
        Chem.MolToSmiles(molecule) if in_doubt else None,
    )
    return _with_stereo(flat, molecule, is_marked=any(mark in smiles for mark in "@/\\")) if edition > 1 else flat


@lru_cache(maxsize=64)
def fragments(smiles: str, edition: int = EDITION) -> dict[int, str]:
    """By hash, each Morgan environment as SMILES that start at its centre. A lone atom is SMARTS, with its degree."""
    from rdkit import Chem
    from rdkit.Chem import rdFingerprintGenerator

    molecule = _parent(smiles, edition).molecule
    if molecule is None:
        return {}
    places = rdFingerprintGenerator.AdditionalOutput()
    places.AllocateBitInfoMap()
    _tools()[1].GetSparseCountFingerprint(molecule, additionalOutput=places)
    found = {}
    for key, ((centre, radius), *_) in places.GetBitInfoMap().items():
        bonds = list(Chem.FindAtomEnvironmentOfRadiusN(molecule, radius, centre))
        ends = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in map(molecule.GetBondWithIdx, bonds)]
        atoms = sorted({atom for pair in ends for atom in pair})
        found[key] = (
            Chem.MolFragmentToSmiles(molecule, atoms, bonds, rootedAtAtom=centre, allHsExplicit=True)
            if bonds
            else _atom_pattern(molecule.GetAtomWithIdx(centre))
        )
    return found


def _atom_pattern(atom: Any) -> str:
    symbol = atom.GetSymbol().lower() if atom.GetIsAromatic() else atom.GetSymbol()
    charge = f"{atom.GetFormalCharge():+d}" if atom.GetFormalCharge() else ""
    return f"[{symbol}H{atom.GetTotalNumHs()}D{atom.GetDegree()}{'R' if atom.IsInRing() else ''}{charge}]"


def scaffold(smiles: str, edition: int = EDITION) -> str:
    """The ring systems and what links them (Bemis and Murcko, 1996), as canonical SMILES. Empty without rings."""
    from rdkit.Chem.Scaffolds import MurckoScaffold

    molecule = _parent(smiles, edition).molecule
    return "" if molecule is None else MurckoScaffold.MurckoScaffoldSmiles(mol=molecule, includeChirality=False)


def skeleton(smiles: str, edition: int = EDITION) -> tuple[list[str], np.ndarray, list[str]] | None:
    """The atoms' names, such as "N+", and the bonds' ends and names, with aromatic rings in Kekulé form."""
    from rdkit import Chem

    molecule = _parent(smiles, edition).molecule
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
