"""The parent of a salt or a solvate: the compound itself, without its counter-ions and solvents, and neutral."""

from functools import cache
from typing import Any, NamedTuple

_INORGANIC, _SOLVENT, _COUNTER_ION, _EITHER, _COMPOUND = range(5)
"""The fragment of the highest rank is the parent."""

_LISTED = {
    _SOLVENT: {
        "methanol": "CO",
        "ethanol": "CCO",
        "propanol": "CCCO",
        "isopropanol": "CC(C)O",
        "propylene glycol": "CC(O)CO",
        "acetone": "CC(C)=O",
        "acetonitrile": "CC#N",
        "ether": "CCOCC",
        "ethyl acetate": "CCOC(C)=O",
        "tetrahydrofuran": "C1CCOC1",
        "dioxane": "C1COCCO1",
        "dimethyl sulfoxide": "CS(C)=O",
        "dimethylformamide": "CN(C)C=O",
        "dichloromethane": "ClCCl",
        "chloroform": "ClC(Cl)Cl",
        "benzene": "c1ccccc1",
        "toluene": "Cc1ccccc1",
    },
    _COUNTER_ION: {
        "carbonate": "OC(=O)O",
        "thiocyanate": "N#CS",
        "formate": "O=CO",
        "acetate": "CC(=O)O",
        "dichloroacetate": "OC(=O)C(Cl)Cl",
        "trifluoroacetate": "OC(=O)C(F)(F)F",
        "propionate": "CCC(=O)O",
        "glycolate": "OCC(=O)O",
        "lactate": "CC(O)C(=O)O",
        "oxalate": "OC(=O)C(=O)O",
        "malonate": "OC(=O)CC(=O)O",
        "succinate": "OC(=O)CCC(=O)O",
        "glutarate": "OC(=O)CCCC(=O)O",
        "adipate": "OC(=O)CCCCC(=O)O",
        "fumarate and maleate": "OC(=O)C=CC(=O)O",
        "malate": "OC(=O)CC(O)C(=O)O",
        "tartrate": "OC(=O)C(O)C(O)C(=O)O",
        "dibenzoyltartrate": "OC(=O)C(OC(=O)c1ccccc1)C(OC(=O)c1ccccc1)C(=O)O",
        "citrate": "OC(=O)CC(O)(CC(=O)O)C(=O)O",
        "gluconate": "OCC(O)C(O)C(O)C(O)C(=O)O",
        "gluceptate": "OCC(O)C(O)C(O)C(O)C(O)C(=O)O",
        "glucuronate": "OC(=O)C1OC(O)C(O)C(O)C1O",
        "mucate and saccharate": "OC(=O)C(O)C(O)C(O)C(O)C(=O)O",
        "lactobionate": "OCC(O)C(OC1OC(CO)C(O)C(O)C1O)C(O)C(O)C(=O)O",
        "palmitate": "CCCCCCCCCCCCCCCC(=O)O",
        "stearate": "CCCCCCCCCCCCCCCCCC(=O)O",
        "oleate": "CCCCCCCCC=CCCCCCCCC(=O)O",
        "xinafoate": "OC(=O)c1ccc2ccccc2c1O",
        "hydroxynaphthoate": "OC(=O)c1cc2ccccc2cc1O",
        "pamoate": "OC(=O)c1cc2ccccc2c(Cc2c(O)c(cc3ccccc23)C(=O)O)c1O",
        "hibenzate": "OC(=O)c1ccccc1C(=O)c1ccc(O)cc1",
        "fendizoate": "OC(=O)c1ccccc1C(=O)c1ccc(O)c(c1)-c1ccccc1",
        "trifenatate": "OC(=O)C(c1ccccc1)(c1ccccc1)c1ccccc1",
        "picrate": "Oc1c(cc(cc1[N+](=O)[O-])[N+](=O)[O-])[N+](=O)[O-]",
        "mesylate": "CS(=O)(=O)O",
        "triflate": "OS(=O)(=O)C(F)(F)F",
        "bistriflimide": "FC(F)(F)S(=O)(=O)NS(=O)(=O)C(F)(F)F",
        "esylate": "CCS(=O)(=O)O",
        "isethionate": "OCCS(=O)(=O)O",
        "edisylate": "OS(=O)(=O)CCS(=O)(=O)O",
        "besylate": "OS(=O)(=O)c1ccccc1",
        "closylate": "OS(=O)(=O)c1ccc(Cl)cc1",
        "tosylate": "Cc1ccc(cc1)S(=O)(=O)O",
        "1-napsylate": "OS(=O)(=O)c1cccc2ccccc12",
        "2-napsylate": "OS(=O)(=O)c1ccc2ccccc2c1",
        "napadisylate": "OS(=O)(=O)c1cccc2c1cccc2S(=O)(=O)O",
        "camsylate": "CC1(C)C2CCC1(CS(=O)(=O)O)C(=O)C2",
        "methyl sulfate": "COS(=O)(=O)O",
        "ethyl sulfate": "CCOS(=O)(=O)O",
        "lauryl sulfate": "CCCCCCCCCCCCOS(=O)(=O)O",
        "tetraphenylborate": "c1ccccc1[B-](c1ccccc1)(c1ccccc1)c1ccccc1",
        "meglumine": "CNCC(O)C(O)C(O)C(O)CO",
        "tromethamine": "NC(CO)(CO)CO",
        "benzathine": "c1ccccc1CNCCNCc1ccccc1",
    },
    _EITHER: {
        "benzoate": "OC(=O)c1ccccc1",
        "salicylate": "OC(=O)c1ccccc1O",
        "gentisate": "OC(=O)c1cc(O)ccc1O",
        "mandelate": "OC(=O)C(O)c1ccccc1",
        "cinnamate": "OC(=O)C=Cc1ccccc1",
        "hippurate": "OC(=O)CNC(=O)c1ccccc1",
        "nicotinate": "OC(=O)c1cccnc1",
        "orotate": "OC(=O)c1cc(=O)[nH]c(=O)[nH]1",
        "ascorbate": "OCC(O)C1OC(=O)C(O)=C1O",
        "saccharinate": "O=C1NS(=O)(=O)c2ccccc12",
        "cyclamate": "OS(=O)(=O)NC1CCCCC1",
        "teoclate": "Cn1c2nc(Cl)[nH]c2c(=O)n(C)c1=O",
        "aspartate": "NC(CC(=O)O)C(=O)O",
        "glutamate": "NC(CCC(=O)O)C(=O)O",
        "lysine": "NCCCCC(N)C(=O)O",
        "arginine": "NC(=N)NCCCC(N)C(=O)O",
        "choline": "C[N+](C)(C)CCO",
        "tetrabutylammonium": "CCCC[N+](CCCC)(CCCC)CCCC",
        "dimethylamine": "CNC",
        "diethylamine": "CCNCC",
        "triethylamine": "CCN(CC)CC",
        "isopropylamine": "CC(C)N",
        "erbumine": "CC(C)(C)N",
        "cyclohexylamine": "NC1CCCCC1",
        "dicyclohexylamine": "C1CCCCC1NC1CCCCC1",
        "olamine": "NCCO",
        "diolamine": "OCCNCCO",
        "trolamine": "OCCN(CCO)CCO",
        "epolamine": "OCCN1CCCC1",
        "ethylenediamine": "NCCN",
        "piperazine": "C1CNCCN1",
        "pyridine": "c1ccncc1",
    },
}
_ORDINARY = "H B C N O F Si P S Cl Br I Li Na K Rb Cs Mg Ca Sr Al Zn".split()  # noqa: SIM905
"""A fragment with any other element, such as platinum, may be what the compound is made for."""


class Parent(NamedTuple):
    molecule: Any
    in_doubt: bool = False


def _neutral(fragment: Any) -> Any:
    """Read anew, so that nothing in it depends on how its salt was written."""
    from rdkit import Chem
    from rdkit.Chem.MolStandardize import rdMolStandardize

    return Chem.MolFromSmiles(Chem.MolToSmiles(rdMolStandardize.Uncharger().uncharge(fragment))) or fragment


def _flat(fragment: Any) -> str:
    from rdkit import Chem

    return Chem.MolToSmiles(fragment, isomericSmiles=False)


@cache
def _tools() -> tuple[dict[str, int], Any]:
    """The rank of each listed fragment, and the pattern of an ionic bond that is drawn as a covalent one."""
    from rdkit import Chem

    ranks = {_flat(Chem.MolFromSmiles(one)): rank for rank, listed in _LISTED.items() for one in listed.values()}
    return ranks, Chem.MolFromSmarts("[Li,Na,K,Mg,Ca]-[#7,#8,#16]")


def _rank(fragment: Any) -> int:
    is_organic = any(atom.GetAtomicNum() == 6 for atom in fragment.GetAtoms())
    return _tools()[0].get(_flat(fragment), _COMPOUND) if is_organic else _INORGANIC


def parent_of(molecule: Any) -> Parent:
    """A molecule of one fragment stays as it is written, with its charges."""
    from rdkit import Chem
    from rdkit.Chem.MolStandardize import rdMolStandardize

    if molecule.HasSubstructMatch(_tools()[1]):
        molecule = rdMolStandardize.MetalDisconnector().Disconnect(molecule)
        Chem.SanitizeMol(molecule)
    if len(Chem.GetMolFrags(molecule)) == 1:
        return Parent(molecule)
    distinct = {Chem.MolToSmiles(one): one for one in map(_neutral, Chem.GetMolFrags(molecule, asMols=True))}
    ranked = sorted((_rank(one), one.GetNumAtoms(), smiles) for smiles, one in distinct.items())
    rank, size, smiles = ranked.pop()
    is_rivalled = any(
        other == rank != _INORGANIC or (other == _EITHER and other_size > size) for other, other_size, _ in ranked
    )
    elements = {atom.GetSymbol() for _, _, other in ranked for atom in distinct[other].GetAtoms()}
    return Parent(distinct[smiles], is_rivalled or not elements.issubset(_ORDINARY))
