"""RDKit's features change between releases. Each is known by its values on fixed molecules, and must be the same
at every party and for a model's whole life. A release that changes none of those in use passes."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from fedweave.data import chemistry
from fedweave.errors import RefusalError
from fedweave.settings.base import EDITION, Settings

RELEASE = "RDKit release"
FEATURES = "RDKit features"
"""Names of a party's facts."""

_PROBES = """
CC(=O)Oc1ccccc1C(=O)O CN1C=NC2=C1C(=O)N(C)C(=O)N2C CC(=O)Nc1ccc(O)cc1 C[C@H](N)C(=O)O C/C=C/C(=O)N(C)C
c1cc[nH]c1 Cn1ccnc1 c1ccoc1 c1ccsc1 c1cc[se]c1 c1nnn[nH]1 O=c1cccc[nH]1 C[n+]1ccccc1 [O-][n+]1ccccc1 c1ccn2cccc2c1
Nc1ncnc2c1ncn2[C@@H]1O[C@H](CO)[C@@H](O)[C@H]1O O=C1OC2=CC=CC=C2C=C1 c1ccc2cccc2cc1 O=C1C=CC(=O)C=C1
O=[N+]([O-])c1ccc(Cl)cc1Br N#Cc1ccc(I)cc1C(F)(F)F CC#CCC(C)(C)C NC(=N)NCCS NC(=S)NN=CC CN=[N+]=[N-] CN=C=O CC(=O)NO
CS(=O)(=O)Nc1ccccc1 C[S@](=O)CC CSSC CCOP(=S)(OCC)OC OP(=O)(O)OC CP(C)C OB(O)c1ccccc1 C[Si](C)(C)OC C[As](=O)(O)O
C[N+](C)(C)CC(=O)[O-] C1CC2CCC1C2 C1C2CC3CC1CC(C2)C3 C12C3C4C1C5C2C3C45 C1CCC2(CC1)OCCO2 C1CO1 C1COCCOCCOCCO1
C[C@]12CC[C@H]3[C@@H](CCC4=CC(=O)CC[C@]34C)[C@@H]1CC[C@@H]2O CC1(C)S[C@@H]2[C@H](NC=O)C(=O)N2[C@H]1C(=O)O
[2H]C([2H])([2H])O [CH3] O N C[Hg]Cl CC[Sn](CC)(CC)Cl N[Pt](N)(Cl)Cl [Na+].[Cl-] CC(=O)[O-].[Na+]
CN.OC(=O)/C=C\\C(=O)O CN.Cc1ccc(cc1)S(=O)(=O)O CCN.OC(=O)C(F)(F)F CCN(CC)CC.Cl.O
Cl[Zr](Cl)(C1=CC=CC1)C1C=CC=C1 O[Sn](c1ccccc1)(c1ccccc1)c1ccccc1 N[Pt]1(N)OC(=O)C2(CCC2)C(=O)O1
COC1C=COC2(C)Oc3c(C)c(O)c4c(O)c(c5c(nc6cc(C)ccn65)c4c3C2=O)NC(=O)C(C)=CC=CC(C)C(O)C(C)C(O)C(C)C(OC(C)=O)C1C
""".split()  # noqa: SIM905
"""Models store digests over these, so the list never changes."""


def release() -> str:
    import rdkit

    return rdkit.__version__


def _values(smiles: str, edition: int) -> Iterator[tuple[str, Any]]:
    molecule = chemistry.featurised(smiles, edition)
    skeleton = chemistry.skeleton(smiles, edition)
    if molecule is None or skeleton is None:
        return
    yield "atoms", molecule.atoms.tolist()
    yield "bonds", [molecule.ends.tolist(), molecule.bonds.tolist()]
    yield "fingerprint", sorted(molecule.environments.T.tolist())
    yield "scaffold", chemistry.scaffold(smiles, edition)
    yield "skeleton", [sorted(skeleton[0]), sorted(skeleton[2])]
    for name, value in zip(chemistry.descriptor_names(edition), molecule.descriptors.tolist(), strict=True):
        yield name, round(value * 1000)  # Coarse, so that one machine's last digits do not count.


@cache
def digests(edition: int = EDITION) -> dict[str, str]:
    """By feature, as the installed release computes it."""
    values: dict[str, list[Any]] = {}
    for smiles in _PROBES:
        for name, value in _values(smiles, edition):
            values.setdefault(name, []).append(value)
    return {name: hashlib.sha256(json.dumps(one).encode()).hexdigest()[:12] for name, one in values.items()}


def _in_use(job: Settings, *, skeletons: bool) -> Iterator[str]:
    if job.training.split_by != "random":  # Or one scaffold could train at one party and test at another.
        yield "scaffold"
    if skeletons:
        yield "skeleton"
        return
    yield from ("atoms", "bonds")
    if job.model.built_in and job.model.fingerprint != 0:
        yield "fingerprint"
    if job.model.built_in and job.model.descriptors is not False:
        yield from chemistry.DESCRIPTORS


def _differing(first: Mapping[str, Any], second: Mapping[str, Any]) -> str:
    ours = first.get(FEATURES, {})
    theirs = second.get(FEATURES, {})
    return ", ".join(name for name in ours if name in theirs and ours[name] != theirs[name])


def rdkit_facts(job: Settings, trained: Mapping[str, Any], *, skeletons: bool) -> dict[str, Any]:
    """Raises unless the features are those of the model whose facts are `trained`."""
    known = digests(chemistry.edition_of(trained) if trained else job.edition)
    used = {name: known[name] for name in _in_use(job, skeletons=skeletons) if name in known}
    facts = {RELEASE: [release()], FEATURES: used}
    differing = _differing(facts, trained)
    if differing:
        earlier = trained[RELEASE][0]
        raise RefusalError(
            f"the model was trained with RDKit {earlier}, and {release()} computes {differing} differently; "
            f"install rdkit=={earlier}, or train afresh"
        )
    return facts


def rdkit_conflicts(facts: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """`facts` are by party."""
    first, *others = facts
    for other in others:
        differing = _differing(facts[first], facts[other])
        if differing:
            yield (
                f"RDKit {facts[first][RELEASE][0]} at {first} and {facts[other][RELEASE][0]} at {other} compute "
                f"{differing} differently; install one release at all parties"
            )
