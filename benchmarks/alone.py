"""`alone` against a party's own few lines of scikit-learn, which share nothing with fedweave but the split.

python benchmarks/alone.py [CASE ...] [--seeds 0 1 2]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from common import LABELS, data_folder
from sklearn import ensemble, metrics

import fedweave

PARTIES = {
    "german-credit": 5,
    "credit-default": 5,
    "give-me-some-credit": 5,
    "tolokers": 3,
    "bace": 4,
    "bbbp": 4,
    "esol": 4,
}
MOLECULES = ("bace", "bbbp", "esol")
DESCRIPTORS = (
    "MolWt MolLogP MolMR TPSA NumHDonors NumHAcceptors NumRotatableBonds RingCount NumAromaticRings NumSaturatedRings "
    "NumHeteroatoms FractionCSP3 HallKierAlpha"
)


def read(path):
    return pd.read_parquet(path) if str(path).endswith(".parquet") else pd.read_csv(path)


def table_columns(rows, keys):
    return pd.get_dummies(rows.drop(columns=[*keys.id, *keys.label, *keys.ignore, "split"], errors="ignore"))


def node_columns(rows, keys):
    """Own columns and degrees, with the edges to other parties, and the means of those over the own neighbours."""
    edges = read(keys.edges)
    ends = np.array([pd.Index(rows.id).get_indexer(edges[end]) for end in ("src", "dst")])
    source, target = np.hstack([ends, ends[::-1]])
    inside = (source >= 0) & (target >= 0)
    adjacency = scipy.sparse.csr_array((np.ones(inside.sum()), (source[inside], target[inside])), (len(rows),) * 2)
    degree = np.bincount(source[source >= 0], minlength=len(rows))
    own = np.column_stack([table_columns(rows, keys), degree, adjacency.sum(axis=1)])
    return np.hstack([own, adjacency @ own / np.maximum(adjacency.sum(axis=1), 1)[:, None]])


def molecule_columns(rows, keys):
    from rdkit import Chem
    from rdkit.Chem import Descriptors, rdFingerprintGenerator

    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    molecules = [Chem.MolFromSmiles(text) or Chem.Mol() for text in rows[keys.smiles].fillna("")]
    descriptors = [[getattr(Descriptors, name)(one) for name in DESCRIPTORS.split()] for one in molecules]
    x = np.hstack([descriptors, [morgan.GetCountFingerprintAsNumPy(one) for one in molecules]])
    return x[:, x.any(axis=0)]


def by_itself(case, keys, predictions, seed):
    """The test figure of the model that validates better, and the number of test rows."""
    rows = read(keys.table or keys.nodes)
    columns = molecule_columns if case in MOLECULES else node_columns if keys.edges else table_columns
    x = np.asarray(columns(rows, keys), float)
    y = rows[keys.label[0]].to_numpy()
    train, val, test = ((predictions.split == part).to_numpy() & pd.notna(y) for part in ("train", "val", "test"))
    numeric = case == "esol"
    models = (
        (ensemble.RandomForestRegressor, ensemble.HistGradientBoostingRegressor)
        if numeric
        else (ensemble.RandomForestClassifier, ensemble.HistGradientBoostingClassifier)
    )

    def figure(model, part):
        if numeric:
            return metrics.root_mean_squared_error(y[part], model.predict(x[part]))
        return metrics.roc_auc_score(y[part], model.predict_proba(x[part])[:, 1])

    fitted = [model(random_state=seed).fit(x[train], y[train]) for model in models]
    return figure((min if numeric else max)(fitted, key=lambda model: figure(model, val)), test), test.sum()


def measure(case, seed, folder):
    """Each figure is the mean of the parties' own, weighed by their test rows."""
    keys = {"seed": seed} | ({"training.split_by": "scaffold"} if case in MOLECULES else {})
    fedweave.init([data_folder() / case], folder / "whole.toml", overrides=keys | LABELS.get(case, {}))
    path = fedweave.split(folder / "whole.toml", folder / "parts", parties=PARTIES[case]).job
    job = fedweave.load_job(path)
    result = fedweave.run(path, folder / "run", compare=True)
    figures = []
    for name, party in result.parties.items():
        predictions = pd.read_csv(folder / "run" / "parties" / name / "predictions.csv")
        theirs, rows = by_itself(case, job.party(name), predictions, seed)
        tests = (party.alone.test["job"], party.alone.test["standard"], party.test["alone"], party.test["federated"])
        figures.append([rows, theirs, *(test[result.metric] for test in tests)])
    figures = np.array(figures, float)
    figures = figures[~np.isnan(figures).any(axis=1)]
    return np.average(figures[:, 1:], axis=0, weights=figures[:, 0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(PARTIES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    print("| Data | The script | The job's model alone | The standard model | Alone | Federated |")
    print("|---|---|---|---|---|---|")
    for case in options.cases:
        figures = []
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                figures.append(measure(case, seed, Path(folder)))
        print(f"| {case} | {' | '.join(f'{one:.3f}' for one in np.mean(figures, axis=0))} |", flush=True)


if __name__ == "__main__":
    main()
