"""What it gains to train labels such as `>10000` as bounds, against taking them as exact or leaving them out.

Three parties hold a generated table whose top 30% of labels are reported as "more than" their limit. A cell is the
RMSE against the true values, in standard deviations of the label, as a mean over the seeds.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fedweave

ROWS = 1800


def table(seed, noise):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, 5))
    signal = x[:, 0] + np.sin(2 * x[:, 1]) + 0.5 * x[:, 2] * x[:, 3]
    truth = signal / signal.std() + noise * rng.normal(size=ROWS)
    split = rng.choice(["train", "val", "test"], ROWS, p=[0.6, 0.2, 0.2])
    return pd.DataFrame(x).add_prefix("x").assign(id=range(ROWS), split=split), truth / truth.std()


def labels(truth):
    limit = np.quantile(truth, 0.7)
    beyond = {"As bounds": f">{limit}", "As exact": str(limit), "Left out": ""}
    return {name: np.where(truth > limit, text, truth.astype(str)) for name, text in beyond.items()}


def error(rows, label, truth, model, seed, split):
    rows = rows.assign(label=label)
    parties = {name: {"table": rows[start::3]} for start, name in enumerate("abc")}
    with tempfile.TemporaryDirectory() as folder:
        fedweave.run({"task": "regression", "seed": seed, "parties": parties, "model": model}, Path(folder) / "run")
        found = pd.concat(map(pd.read_csv, Path(folder).glob("run/parties/*/predictions.csv"))).sort_values("id")
    return np.sqrt(np.mean(np.square(found.prediction.to_numpy() - truth)[rows.split == split]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    print("| Model | As bounds | As exact | Left out |\n|---|---|---|---|")
    for model in ("mlp", "boosted-trees"):
        errors = []
        for seed in seeds:
            rows, truth = table(seed, 0.4)
            errors.append([error(rows, label, truth, model, seed, "test") for label in labels(truth).values()])
        print(f"| `{model}` |", " | ".join(f"{one:.3f}" for one in np.mean(errors, axis=0)), "|", flush=True)


if __name__ == "__main__":
    main()
