"""Transfer learning on mfeat and credit-default: `python benchmarks/transfer.py`. Times are CPU seconds on one core."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import cpu_time, data_folder
from sklearn.metrics import roc_auc_score

import fedweave


def measure(holder, learner, shared, more, seed, privacy=None):
    """On the learner's rows that the holder lacks, whose labels no role has."""
    rows = np.random.default_rng(seed).permutation(len(holder))
    own, others = rows[: shared + more], rows[shared + more : shared + 2 * more]
    parties = {"a": {"table": holder.iloc[own]}, "b": {"table": learner.iloc[[*rows[:shared], *others]]}}
    job = {"task": "classification", "setting": "transfer", "seed": seed, "parties": parties, "privacy": privacy or {}}
    truth, figures = holder.iloc[others].set_index("id").label, {}
    with tempfile.TemporaryDirectory() as scratch:
        start, out = cpu_time(), Path(scratch) / "run"
        result = fedweave.run(job | {"training": {"test": 0.0, "threads": 1}}, out, compare=True, audit=True)
        figures["seconds"] = cpu_time() - start
        for arm, folder in (("federated", out), ("given the labels", out / "pooled")):
            found = pd.read_csv(folder / "parties/b/predictions.csv", index_col="id").loc[truth.index]
            figures[arm] = (
                (found.prediction == truth).mean() if truth.nunique() > 2 else roc_auc_score(truth, found.score_1)
            )
    return figures | {one["source"]: one["value"] for one in result.details["audit"]["attacks"]}


def show(title, *case, seeds=(0, 1, 2), **keys):
    means = pd.DataFrame([measure(*case, seed, **keys) for seed in seeds]).mean()
    print(title, *(f"{name} {value:.3f}" for name, value in means.items()), sep=", ", flush=True)


if __name__ == "__main__":
    fac, pix, labels = (pd.read_csv(data_folder() / f"mfeat/{name}.csv.gz") for name in ("fac", "pix", "labels"))
    digits = pd.concat([fac, labels.digit.rename("label")], axis=1), pix, 200, 900
    show("mfeat", *digits)
    show("mfeat, under Paillier", *digits, privacy={"sealed": False})
    show("mfeat, classes only", *digits, seeds=[0], privacy={"score_digits": 0})
    show("mfeat, label DP at 2", *digits, seeds=[0], privacy={"unit": "label", "epsilon": 2})
    credit = pd.read_csv(data_folder() / "credit-default/credit_default.csv.gz")
    credit = credit.rename(columns={"ID": "id", "default.payment.next.month": "label"})
    status = credit.filter(regex=r"^PAY_\d").columns
    halves = credit[["id", "label", *status]], credit.drop(columns=["label", *status])
    show("credit-default", *halves, 200, 2000)
    show("credit-default, under Paillier", *halves, 200, 2000, privacy={"sealed": False})
    show("credit-default, 1,000 shared", *halves, 1000, 2000)
