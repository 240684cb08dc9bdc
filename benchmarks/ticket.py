"""The traffic that a site's ticket expects, against what that site then sends.

python benchmarks/ticket.py [CASE ...]

The jobs have every default but those named here. The estimate is for the rounds that the run took.
"""

import argparse
import tempfile
from pathlib import Path

from common import COMMAND, data_folder, measured

import fedweave
from fedweave.errors import Problems
from fedweave.job.registry import feature_of
from fedweave.runs.federation.cost import estimate

SEALED = {"privacy.cross_edges": "sealed"}
CASES = {
    "credit-default": ("credit-default", 3, "random", {}),
    "credit-default, mlp": ("credit-default", 3, "random", {"model.name": "mlp"}),
    "credit-default, vertical": ("credit-default", 2, "columns", {}),
    "german-credit, Paillier": ("german-credit", 2, "columns", {"privacy.sealed": False}),
    "cora": ("cora", 3, "random", {"model.name": "gcn"}),
    "cora, sealed": ("cora", 3, "random", SEALED),
    "citeseer, sealed": ("citeseer", 3, "random", SEALED),
    "tolokers, sealed": ("tolokers", 3, "random", SEALED),
}


def row(folder, data, parties, by, keys):
    measured(COMMAND, "init", data_folder() / data, "--out", folder / "whole.toml")
    measured(COMMAND, "split", folder / "whole.toml", "--parties", parties, "--by", by, "--out", folder / "split")
    job = fedweave.load_job(folder / "split/job.toml", keys)
    result = fedweave.run(job)
    job = job.naming(result.model)
    name = next(iter(job.parties))
    curve = result.curves.get("federated")
    rounds = len(curve.validation_loss) - 1 if curve else job.training.rounds
    expected = estimate(job, feature_of(job).open(name, Problems())).sent(rounds)
    sent = result.parties[name].bytes_sent
    return f"{result.model} | {rounds} | {expected / 1e6:,.1f} | {sent / 1e6:,.1f} | {expected / sent:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    print("| Case | Model | Rounds | Expected, MB | Sent, MB | Ratio |\n|---|---|---|---|---|---|")
    for case in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {case} | {row(Path(folder), *CASES[case])} |", flush=True)


if __name__ == "__main__":
    main()
