"""Vertical networks on public data: `python benchmarks/vertical.py [CASE...]`. Times are this process's CPU time."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import tomlkit
from common import cpu_time, data_folder, same_model, whole_job

import fedweave

SEEDS = (0, 1, 2)
BANK = "LIMIT_BAL,SEX,EDUCATION,MARRIAGE,AGE"


def halves(name, folder, parties=2, seed=0):
    out = Path(folder) / f"{name}-{parties}-{seed}"
    if not out.exists():
        fedweave.split(whole_job(name, folder), out, parties=parties, by="columns", overrides={"seed": seed})
        job = tomlkit.parse((out / "job.toml").read_text())
        (out / "job.toml").write_text(tomlkit.dumps({**job, "model": {"name": "vfgnn"}}))
    return out / "job.toml"


def show(title, results, metric="accuracy"):
    means = {arm: np.mean([same_model(one)[arm][metric] for one in results]) for arm in results[0].test}
    print(title, *(f"{arm} {value:.3f}" for arm, value in means.items()), sep=", ", flush=True)


def quality(folder):
    for name in ("cora", "citeseer"):
        show(name, [fedweave.run(halves(name, folder, seed=seed), compare=True) for seed in SEEDS])


def variants(folder):
    cases = [(2, {"model.combine": how}) for how in ("concat", "mean", "regression")] + [(3, {}), (4, {})]
    for parties, keys in cases:
        runs = [fedweave.run(halves("cora", folder, parties, seed), overrides=keys) for seed in SEEDS]
        show(f"cora, {parties} parties, {keys}", runs)


def noise(folder):
    """One seed."""
    cases = [{"release_epsilon": one, "mechanism": how} for one in (8, 32, 128) for how in ("gaussian", "james-stein")]
    for keys in [*cases, *({"total_epsilon": one, "release_once": True} for one in (4, 8, 16))]:
        result = fedweave.run(halves("cora", folder), overrides={f"privacy.{key}": keys[key] for key in keys})
        show(f"cora, {keys}, total epsilon {result.parties['party2'].dp[0]['epsilon']:.1f}", [result])


def sharing(folder):
    """The largest difference of a score and of a loss from the plaintext twin's, and then a run with every default."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from features.split_network import twin

    keys = {"model.initial": "joint", "model.hidden": 16, "training.optimizer": "sgd", "training.learning_rate": 0.5}
    keys |= {"training.rounds": 50, "training.patience": 0}
    for parties in (2, 3, 4):
        runs = []
        for changes in ([twin.same_start], [twin.same_start, twin.in_the_clear]):
            with ExitStack() as stack:
                for change in changes:
                    change(lambda *where: stack.enter_context(mock.patch.object(*where)))
                result = fedweave.run(
                    halves("cora", folder, parties), out := Path(tempfile.mkdtemp(dir=folder)), overrides=keys
                )
            scores = pd.read_csv(out / "parties/party1/predictions.csv").filter(like="score_").to_numpy()
            runs.append((scores, np.array(result.curves["federated"].validation_loss[1:])))
        scores, losses = (np.abs(shared - plain).max() for shared, plain in zip(*runs, strict=True))
        print(
            f"cora, {parties} parties, shared against plaintext: scores {scores:.1e}, losses {losses:.1e}", flush=True
        )
    start = cpu_time()
    result = fedweave.run(halves("cora", folder), overrides={"model.initial": "joint"})
    show(
        f"cora, joint, {len(result.curves['federated'].train_loss) - 1} rounds in {cpu_time() - start:.0f} s",
        [result],
    )


def holders(folder):
    nodes, edges = (
        read(data_folder() / "amlsim" / name)
        for read, name in ((pd.read_parquet, "nodes.parquet"), (pd.read_csv, "edges.csv.gz"))
    )
    found = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        owner, labeller = rng.integers(3, size=len(edges)), rng.integers(2, size=len(nodes))
        parties = {name: {"nodes": nodes[["id"]], "edges": edges[owner == index]} for index, name in enumerate("abc")}
        parties["a"]["nodes"] = nodes.assign(label=nodes.label.where(labeller == 0))
        parties["b"]["nodes"] = nodes[["id"]].assign(label=nodes.label.where(labeller == 1))
        job = {"task": "node-classification", "setting": "vertical", "seed": seed, "parties": parties}
        result = fedweave.run(job | {"data": {"directed": True}, "model": {"hidden": 16}}, compare=True)
        found.append([[test["auc"] for test in same_model(result, name).values()] for name in "ab"])
    print("amlsim, AUC alone, federated and pooled, by holder:", np.mean(found, axis=0).round(3).tolist(), flush=True)


def attacks(folder):
    party = {"table": str(data_folder() / "credit-default/credit_default.csv.gz")}
    whole = {
        "task": "classification",
        "data": {"id": "ID", "label": "default.payment.next.month"},
        "parties": {"a": party},
    }
    job = fedweave.split(whole, Path(folder) / "credit", parties=2, by=f"columns:{BANK}").job
    defences = {
        "undefended": {},
        "max-norm": {"privacy.max_norm": True},
        "label DP at 0.5": {"privacy.unit": "label", "privacy.epsilon": 0.5},
        "released once at 8": {"privacy.release_once": True, "privacy.total_epsilon": 8},
    }
    for title, keys in defences.items():
        result = fedweave.run(
            job, audit=True, compare=not keys, overrides={"model.name": "mlp", "privacy.alignment": "matcher", **keys}
        )
        show(f"credit-default, {title}", [result], "auc")
        for one in result.details["audit"]["attacks"]:
            print(
                f"  {one['role']}, from {one['source']}: {one['value']:.3f} against {one['baseline']:.3f}", flush=True
            )


CASES = {case.__name__: case for case in (quality, variants, noise, sharing, holders, attacks)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[name](scratch)
