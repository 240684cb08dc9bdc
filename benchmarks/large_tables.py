"""One bank's transactions in a folder of Parquet files: the time and memory of a run that streams them."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from common import COMMAND, measured

FILE_ROWS = 2_000_000
JOB = """\
task = "node-classification"

[data]
directed = true
stream = {stream}

[parties.bank]
nodes = "accounts.parquet"
edges = "payments"
"""


def write(folder, transactions, accounts):
    """One account in fifty is a mule, whose payments are a little larger. Nearly every payment has a new pair."""
    rng = np.random.default_rng(0)
    ids = pa.array([f"AC{number:09}" for number in range(accounts)])
    mule = rng.random(accounts) < 0.02
    nodes = {"id": ids, "label": mule.astype(int), "balance": np.exp(rng.normal(7.5 - 0.3 * mule)).round(2)}
    pyarrow.parquet.write_table(pa.table(nodes), folder / "accounts.parquet")
    (folder / "payments").mkdir()
    for start in range(0, transactions, FILE_ROWS):
        source, target = rng.integers(accounts, size=(2, min(FILE_ROWS, transactions - start)))
        amount = np.exp(rng.normal(4.5 + 0.3 * mule[source])).round(2)
        payments = pa.table({"src": ids.take(source), "dst": ids.take(target), "amount": amount})
        pyarrow.parquet.write_table(payments, folder / "payments" / f"part-{start // FILE_ROWS:03}.parquet")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transactions", type=int, default=100_000_000)
    parser.add_argument("--accounts", type=int, default=1_000_000)
    parser.add_argument("--loaded", action="store_true", help="also run with the edges in memory")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder, options.transactions, options.accounts)
        print("edges     seconds  CPU seconds  peak GiB  test AUC")
        for title, stream in [("streamed", "true"), ("loaded", "false")][: 1 + options.loaded]:
            (folder / "job.toml").write_text(JOB.format(stream=stream), encoding="utf-8")
            cost = measured(COMMAND, "run", folder / "job.toml", "--out", folder / title)
            auc = json.loads((folder / title / "result.json").read_text(encoding="utf-8"))["test"]["federated"]["auc"]
            print(f"{title:8} {cost.seconds:8.0f} {cost.cpu_seconds:12.0f} {cost.peak_gib:9.1f} {auc:9.3f}", flush=True)


if __name__ == "__main__":
    main()
