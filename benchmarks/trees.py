"""Boosted trees on credit-default among 5 parties, against pooled trees and scikit-learn on the same split.

python benchmarks/trees.py [SEED ...]
"""

import sys
import time

import numpy as np
import pandas as pd
from common import data_folder
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import fedweave

LABEL = "default.payment.next.month"


def job(parties, seed):
    tables = {name: {"table": table} for name, table in parties.items()}
    keys = {"data": {"id": "ID", "label": LABEL}, "model": {"name": "boosted-trees"}}
    return {"task": "classification", "seed": seed, "parties": tables, **keys}


def reference(table, splits, seed):
    """With scikit-learn's defaults, which hold rows out for early stopping themselves."""
    features, train, test = table.drop(columns=["ID", LABEL, "split"]), table.split.isin(splits), table.split == "test"
    model = HistGradientBoostingClassifier(random_state=seed).fit(features[train], table[LABEL][train])
    return roc_auc_score(table[LABEL][test], model.predict_proba(features[test])[:, 1])


def dealt_out(count, seed):
    """The whole table with a split, and each party's rows."""
    table, rng = pd.read_csv(data_folder() / "credit-default" / "credit_default.csv.gz"), np.random.default_rng(seed)
    table["split"] = rng.choice(["train", "val", "test"], len(table), p=[0.64, 0.16, 0.2])
    return table, {f"party-{number}": rows for number, rows in table.groupby(rng.integers(count, size=len(table)))}


def measure(seed):
    table, parties = dealt_out(5, seed)
    start = time.process_time()
    federated = fedweave.run(job(parties, seed))
    seconds = time.process_time() - start
    pooled = fedweave.run(job({"all": table}, seed))
    print(
        f"seed {seed}: the same trees as pooled: {federated.model_version == pooled.model_version}; "
        f"AUC {federated.test['federated']['auc']:.4f}; scikit-learn {reference(table, ['train'], seed):.4f}, "
        f"or {reference(table, ['train', 'val'], seed):.4f} with the validation rows too; "
        f"{federated.details['trees']['trees']} trees, {seconds:.0f} s of CPU, "
        f"{federated.parties['party-0'].bytes_sent / 1e6:.0f} MB from a party",
        flush=True,
    )


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:] or range(3)):
        measure(seed)
