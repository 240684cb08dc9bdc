"""Credit scoring under keys of 2048 bits: `python benchmarks/credit.py [CASE...]`.

A run's time is that of the whole job, from the files to the report. CPU time includes the worker processes.
"""

import json
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import phe
import pyarrow as pa
from common import cpu_time, data_folder, same_model
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

import fedweave
from fedweave.crypto import paillier
from fedweave.crypto.paillier import bulk, workers
from fedweave.data.splits import SPLIT_NAMES, complete_split
from fedweave.features.boosting import secureboost
from fedweave.features.vertical_linear import roles
from fedweave.protocols import alignment

DATA = {
    "credit-default": ("credit_default.csv.gz", "default.payment.next.month", "LIMIT_BAL SEX EDUCATION MARRIAGE AGE"),
    "give-me-some-credit": ("cs-training.csv.gz", "SeriousDlqin2yrs", "age DebtRatio MonthlyIncome NumberOfDependents"),
    "german-credit": (
        "german_credit.csv.gz",
        "credit_class",
        "duration_months purpose credit_amount installment_rate personal_status_sex age housing job",
    ),
}
"""The file, whose first column is the id; the label; and the bank's columns. An agency has the rest."""
LINEAR, TREES = ({"model.name": name, "privacy.sealed": False} for name in ("linear", "boosted-trees"))
SCORECARD = LINEAR | {"model.scorecard": True}


def divided(name, folder, keys):
    """The split is stratified. It has validation rows where the job would hold some out."""
    file, label, bank = DATA[name]
    table = pd.read_csv(data_folder() / name / file)
    table = table.rename(columns={table.columns[0]: "id", label: "label"})
    own = ["id", "label", *bank.split()]
    validation = 0.2 if keys["model.name"] != "linear" or "report.contributions" in keys else 0.0
    ids, labelled = pa.array(table.id.astype(str), pa.large_string()), np.ones(len(table), bool)
    split = complete_split(None, ids, labelled, table.label.to_numpy(), validation=validation, test=0.2, seed=0)
    table[own].assign(split=np.array(SPLIT_NAMES)[split]).to_csv(folder / "bank.csv", index=False)
    table.drop(columns=own[1:]).sample(frac=1, random_state=0).to_csv(folder / "agency.csv", index=False)
    parties = {party: {"table": str(folder / f"{party}.csv")} for party in ("bank", "agency")}
    return {"task": "classification", "setting": "vertical", "parties": parties}, table.set_index("id")


class Watch:
    """Notes each call of some functions: its CPU time, its arguments and its result."""

    def __init__(self, stack):
        self.stack, self.calls = stack, {}

    def on(self, owner, name):
        function, calls = getattr(owner, name), self.calls.setdefault(name, [])

        def noted(*arguments, **keys):
            start, result = cpu_time(), function(*arguments, **keys)
            calls.append((cpu_time() - start, arguments, result))
            return result

        self.stack.enter_context(mock.patch.object(owner, name, noted))
        return calls


def pooled_scikit_learn(table, split, model):
    """The AUC on the same test rows, from all the others. Gaps get the mean and a flag."""
    x, y = pd.get_dummies(table.drop(columns="label"), dtype=float), table.label == table.label.max()
    train = (split != "test")[table.index]
    if isinstance(model, LogisticRegression):
        x = x.fillna(x[train].mean()).join(x.loc[:, x.isna().any()].isna().astype(float).add_suffix(" gap"))
        x = (x - x[train].mean()) / x[train].std().replace(0, 1)
    return roc_auc_score(y[~train], model.fit(x[train], y[train]).predict_proba(x[~train])[:, 1])


def weights_against_plaintext(trainings):
    """Of standardised columns: against the same fit in the clear, and against scikit-learn's ridge."""
    # The roles' models, told apart by how many parties' columns they have and whether they have company.
    models = [arguments for _, arguments, _ in trainings]
    parts = {part.holding.party: part for model, _ in models if model._session.others for part in model._parts}
    plain, labels = next((model, labels) for model, labels in models if len(model._parts) > 1)
    x = np.hstack([roles._matrix(part.encoding, part.holding.at(labels.train)) for part in plain._parts])
    ours, twin = (
        np.vstack([one.weights for one in some])[:, 0] * x.std(axis=0)
        for some in ([parts[part.holding.party] for part in plain._parts], plain._parts)
    )
    y, deviation = labels.y[labels.train, 0], np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    ridge = Ridge(plain._session.job.model.l2).fit(x / deviation, y / y.std()).coef_
    return {"weights off by": np.abs(ours - twin).max(), "against Ridge": np.abs(ours - ridge).max()}


def run(name, keys):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        (job, table), out, watch = divided(name, Path(scratch), keys), Path(scratch) / "run", Watch(stack)
        spread, blinded = watch.on(bulk, "spread"), watch.on(alignment, "multiply_all")
        trainings, grown = watch.on(roles.Linear, "train"), watch.on(secureboost, "grow_trees")
        start, clock = cpu_time(), time.perf_counter()
        result = fedweave.run(job, out, compare=True, audit=True, overrides=keys)
        seconds, wall = cpu_time() - start, time.perf_counter() - clock
        shared = sum(cost for cost, arguments, _ in spread if len(arguments[2]) > 1) + sum(one[0] for one in blinded)
        found, pooled = (
            pd.read_csv(folder / "parties/bank/predictions.csv", index_col="id") for folder in (out, out / "pooled")
        )
    is_trees, curve = keys["model.name"] == "boosted-trees", result.curves["federated"]
    theirs = HistGradientBoostingClassifier(random_state=0) if is_trees else LogisticRegression(max_iter=1000)
    figures = {arm: round(test["auc"], 4) for arm, test in same_model(result).items()}
    figures |= {"scikit-learn": round(pooled_scikit_learn(table, found.split, theirs), 4)}
    figures |= {"cpu": round(seconds), "wall": round(wall), "parallel": round(shared / seconds, 2)}
    figures |= {
        "aligning": round(sum(one[0] for one in blinded)),
        "rounds": (curve.best_round, len(curve.train_loss) - 1),
    }
    figures |= {"MB": round(sum(party.bytes_sent for party in result.parties.values()) / 1e6, 1)}
    figures |= {"scores off by": (found.filter(like="score_") - pooled.filter(like="score_")).abs().max().max()}
    if is_trees:
        costs = [cost for cost, arguments, _ in grown if arguments[0]._session.others]
        figures |= {"cpu a tree": (round(np.mean(costs), 1), round(max(costs), 1))}
    else:
        figures |= weights_against_plaintext(trainings)
    figures |= {key: round(result.details["risk"][key], 4) for key in ("calibration_error", "stability")}
    figures |= {"attack": [[one["value"], one["baseline"], one["more"]] for one in result.details["audit"]["attacks"]]}
    if found := result.details.get("contributions"):
        figures |= {"payout": {party: round(one["payout"], 3) for party, one in found["parties"].items()}}
    print(name, json.dumps(keys), json.dumps(figures), flush=True)


def one_round(rows=2000):
    """The textbook round on one core: encrypt each row's residual, form Xᵀ⟦d⟧, mask it, decrypt it and unmask it."""
    with tempfile.TemporaryDirectory() as scratch:
        table = divided("credit-default", Path(scratch), LINEAR)[1][:rows]
    x = table.drop(columns=["label", *DATA["credit-default"][2].split()]).to_numpy(float)
    x, d = (
        (x - x.mean(axis=0)) / x.std(axis=0),
        np.random.default_rng(0).normal(size=rows) / 4 - table.label.to_numpy() + 0.5,
    )
    key = paillier.PrivateKey.generate()
    public, theirs = key.public, phe.PaillierPublicKey(int(key.public.n))
    secret = phe.PaillierPrivateKey(theirs, int(key.p), int(key.q))
    assert phe.util.HAVE_GMP

    def ours(encrypting):
        residuals = paillier.encrypt_all(encrypting, paillier.fixed_point(d, 32).tolist(), 1)
        hidden, masks = paillier.masked(public, paillier.products(public, residuals, paillier.fixed_point(x, 20), 1), 1)
        opened = zip(paillier.decrypt_all(key, hidden, 1), masks, strict=True)
        return [int(public.signed(value - mask)) / 2**52 for value, mask in opened]

    def on_phe():
        residuals, masks = [theirs.encrypt(one) for one in d.tolist()], np.random.default_rng(0).normal(size=x.shape[1])
        sums = [sum(one * value for one, value in zip(residuals, column, strict=True)) for column in x.T.tolist()]
        hidden = [total + theirs.encrypt(mask) for total, mask in zip(sums, masks.tolist(), strict=True)]
        return [secret.decrypt(one) for one in hidden] - masks

    # Each of ours builds its tables within its time, as in the first round of a run.
    cases = {"phe": on_phe, "public key": lambda: ours(public)}
    cases |= {"private key": lambda: ours(paillier.PrivateKey(*key.numbers))}
    for title, case in cases.items():
        start, gradient = cpu_time(), case()
        seconds = cpu_time() - start
        print(f"one round, {title}: {seconds:.2f} s, off by {np.abs(gradient - d @ x).max() / rows:.0e}", flush=True)


CASES = {
    "round": one_round,
    "linear": lambda: run("credit-default", LINEAR | {"topology": "peers"}),
    "coordinator": lambda: run("credit-default", LINEAR | {"privacy.key_holder": "coordinator"}),
    "scorecard": lambda: run("credit-default", SCORECARD | {"report.contributions": True}),
    "trees": lambda: run("credit-default", TREES | {"report.contributions": True}),
    "large": lambda: run("give-me-some-credit", LINEAR),
    "large-trees": lambda: run("give-me-some-credit", TREES),
    "german": lambda: [run("german-credit", keys) for keys in (LINEAR, SCORECARD, TREES)],
}

if __name__ == "__main__":
    print(f"{workers.share_count(2**40, None)} cores", flush=True)
    for name in sys.argv[1:] or CASES:
        CASES[name]()
