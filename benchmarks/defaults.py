"""Jobs that set nothing but their task and files, beside scikit-learn on the pooled rows.

    python benchmarks/defaults.py [CASE...] [--seeds 0 1 2] [--parties 5] [--set KEY=VALUE]... [--validation]

Tables have 5 parties, graphs one, and molecules 4 with a scaffold split. For molecules scikit-learn gets a fingerprint
and descriptors straight from RDKit. `--validation` prints the validation figures of one party and no test figure,
for choosing settings.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import LABELS, cpu_time, data_folder, whole_job
from rdkit import Chem, rdBase
from rdkit.Chem import rdFingerprintGenerator, rdMolDescriptors
from sklearn import ensemble
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import fedweave
from fedweave.data.chemistry import DESCRIPTORS
from fedweave.job.files import parse_override

TABLES = ["credit-default", "give-me-some-credit", "german-credit"]
GRAPHS = ["tolokers", "amlsim", "cora", "citeseer", "actor"]
MOLECULES = ["bace", "bbbp", "esol", "tox21"]


def job_for(name, seed, folder, *, parties):
    if name in GRAPHS:
        return whole_job(name, folder)
    whole = folder / "whole.toml"
    keys = {"seed": seed} | ({"training.split_by": "scaffold"} if name in MOLECULES else {})
    fedweave.init([data_folder() / name], whole, overrides=keys | LABELS.get(name, {}))
    return fedweave.split(whole, folder / "parties", parties=parties).job if parties > 1 else whole


def described(smiles):
    with rdBase.BlockLogs():
        molecule = max(Chem.GetMolFrags(Chem.MolFromSmiles(smiles), asMols=True), key=Chem.Mol.GetNumAtoms)
        counts = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=1024).GetCountFingerprintAsNumPy(molecule)
    values = [getattr(rdMolDescriptors, name)(molecule) for name in DESCRIPTORS if name.startswith("Calc")]
    values += [*rdMolDescriptors.CalcCrippenDescriptors(molecule), Chem.GetFormalCharge(molecule)]
    return [*counts, *values, molecule.GetNumAtoms(), molecule.GetNumBonds()]


def references(job, out, seed, *, of_molecules):
    """With scikit-learn's defaults, on the run's training rows and test rows."""
    keys = fedweave.load_job(job)
    tables = []
    for name in keys.parties:
        path = keys.party(name).table
        table = pd.read_parquet(path) if str(path).endswith(".parquet") else pd.read_csv(path)
        tables.append(table.assign(split=pd.read_csv(out / "parties" / name / "predictions.csv").split))
    table = pd.concat(tables).query("split in ('train', 'test')")
    figures = {"HistGradientBoosting": []}
    if of_molecules:
        x = np.array([described(smiles) for smiles in table[keys.data.smiles]], float)
        figures["RandomForest"] = []
    else:
        unread = [*keys.data.id, *keys.data.label, *keys.data.ignore, "split"]
        x = pd.get_dummies(table.drop(columns=unread, errors="ignore")).to_numpy(float)
    kind = "Regressor" if keys.is_regression else "Classifier"
    for label in keys.data.label:
        y = table[label].to_numpy()
        train, test = ((table.split == split).to_numpy() & pd.notna(y) for split in ("train", "test"))
        for name, found in figures.items():
            model = getattr(ensemble, name + kind)(random_state=seed).fit(x[train], y[train])
            if keys.is_regression:
                found.append(root_mean_squared_error(y[test], model.predict(x[test])))
            else:
                found.append(roc_auc_score(y[test], model.predict_proba(x[test])[:, 1]))
    return {name: np.mean(found) for name, found in figures.items()}


def measure(name, seed, keys, options):
    validation = options.validation
    parties = 1 if validation else options.parties or (5 if name in TABLES else 4)
    with tempfile.TemporaryDirectory() as scratch:
        job = job_for(name, seed, Path(scratch), parties=parties)
        out = Path(scratch) / "run"
        start = cpu_time()
        result = fedweave.run(job, out, overrides={"seed": seed} | keys)
        print(f"{name}, seed {seed}: {result.choice.sentence if result.choice else result.model}")
        curve = result.curves["federated"]
        cost = {"best round": curve.best_round, "CPU seconds": cpu_time() - start}
        if validation:
            return {"best": curve.validation_metric[curve.best_round], "last": curve.validation_metric[-1]} | cost
        cost["MB from a party"] = max(party.bytes_sent for party in result.parties.values()) / 1e6
        others = {} if name in GRAPHS else references(job, out, seed, of_molecules=name in MOLECULES)
        return {result.metric: result.test["federated"][result.metric]} | others | cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=TABLES + GRAPHS + MOLECULES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--parties", type=int)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    keys = dict(map(parse_override, options.set))
    for name in options.cases:
        table = pd.DataFrame({seed: measure(name, seed, keys, options) for seed in options.seeds})
        print(f"{name}, by seed\n{table.assign(mean=table.mean(axis=1)).round(4).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
