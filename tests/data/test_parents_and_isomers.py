"""A salt is read as its parent, and stereoisomers are told apart."""

import kit
import numpy as np
import pandas as pd
import pytest
from rdkit import Chem

import fedweave
from fedweave.data import chemistry

ISOMERS = [
    ("C/C=C/CO", "C/C=C\\CO"),
    ("N[C@@H](C)C(=O)O", "N[C@H](C)C(=O)O"),
    ("C[C@H](O)[C@@H](N)CC", "C[C@@H](O)[C@H](N)CC"),
    ("C[C@H]1CC[C@@H](O)CC1", "C[C@H]1CC[C@H](O)CC1"),
]


def features(smiles, edition=2):
    """Whatever the order of the atoms."""
    one = chemistry.featurised(smiles, edition)
    lists = (one.atoms, one.bonds, one.environments.T)
    return [*(sorted(part.tolist()) for part in lists), one.descriptors.round(9).tolist()]


@pytest.mark.parametrize(("first", "second"), ISOMERS)
def test_isomers_differ_in_graph_and_fingerprint_however_they_are_written(first, second):
    assert features(first)[:2] != features(second)[:2]
    assert features(first)[2] != features(second)[2]
    assert features(first, 1) == features(second, 1)
    for smiles in (first, second):
        for respelt in Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 8, randomSeed=1):
            assert features(respelt) == features(smiles)


@pytest.mark.parametrize(
    ("salt", "parent"),
    [
        ("CC[NH3+].[O-]S(=O)(=O)c1ccc2ccccc2c1", "CCN"),
        ("CNC1CC1.CNC1CC1.OC(=O)CC(O)(CC(=O)O)C(=O)O.O", "CNC1CC1"),
        ("OC(=O)c1ccc2ccccc2c1O.C[C@H](N)CF", "C[C@H](N)CF"),
        ("CC1(C)[C@@H]2CC[C@@]1(CS(=O)(=O)O)C(=O)C2.CCN(CC)CC", "CCN(CC)CC"),
        ("[Na+].[O-]C(=O)c1ccccc1", "OC(=O)c1ccccc1"),
        ("CCCC(=O)O[Na]", "CCCC(=O)O"),
        ("CNC[C@H](O)[C@@H](O)[C@H](O)[C@H](O)CO.OC(=O)C1CC1", "OC(=O)C1CC1"),
        ("C[N+](C)(C)CCCl.[Br-]", "C[N+](C)(C)CCCl"),
    ],
)
def test_a_salt_has_its_parents_features(salt, parent):
    assert features(salt) == features(parent)
    assert chemistry.featurised(salt).doubtful_parent is None


@pytest.mark.parametrize("mixture", ["CCCCCCN.OC(=O)C1CC1", "CCN.OC(=O)c1ccccc1O", "[Hg+2].CCCC(=O)[O-]"])
def test_a_parent_in_doubt_is_named_with_its_row(mixture):
    table = pd.DataFrame({"smiles": ["CCO", mixture, *("C" * size for size in range(1, 11))], "label": range(12)})
    warnings = fedweave.check({"task": "graph-regression", "parties": {"a": {"table": table}}, "model": "gin"}).warnings
    assert [f"row 2: the parent of {mixture!r}" in one for one in warnings if "in doubt" in one] == [True]


@pytest.mark.parametrize("model", ["gin", "boosted-trees"])
def test_a_model_learns_a_label_that_only_stereochemistry_gives(model, tmp_path):
    pairs = [
        (f"{'C' * left}/C=C{mark}{'C' * right}O", int(mark == "/"))
        for left in range(1, 7)
        for right in range(1, 6)
        for mark in "/\\"
    ]
    table = pd.DataFrame(pairs, columns=["smiles", "label"]).assign(id=range(60))
    table["split"] = np.where(table.id < 50, "train", "test")
    job = {"task": "graph-classification", "parties": {"a": {"table": table}}, "model": model}
    job["training"] = {"rounds": 30, "validation": 0.0}
    assert fedweave.run(job, tmp_path / "run").test["federated"]["auc"] == 1
    job["parties"] = {"a": {"table": table.assign(smiles=table.smiles + ".OS(=O)(=O)c1ccc2ccccc2c1")}}
    fedweave.predict(tmp_path / "run", job, tmp_path / "salts")
    np.testing.assert_allclose(kit.scores(tmp_path / "salts"), kit.scores(tmp_path / "run"), atol=1e-5)
