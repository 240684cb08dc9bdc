"""`fedweave demo vertical`, and its generated data."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fedweave.core.demo import Demo, bank_accounts, write_tables

_JOB = """\
# A bank, a payment firm and a telecom know the same customers. The data is synthetic.
task = "node-classification"
setting = "vertical"
seed = 0

[model]
hidden = 32

[report]
synthetic = true
"""


def three_views(customers: int, seed: int) -> dict[str, dict[str, pa.Table]]:
    """What a bank, a payment firm and a telecom know of mostly the same customers. Only the bank knows the mules.

    Mules pay each other and call each other in rings. Each firm lacks a twentieth of the customers.
    """
    rng = np.random.default_rng(seed)
    ids = np.array([f"C{number:05}" for number in range(customers)])
    rings = rng.permutation(customers)[: customers // 8 // 6 * 6].reshape(-1, 6)
    mule = np.isin(np.arange(customers), rings)
    accounts = bank_accounts(ids, mule, rng)
    views = {}
    columns = {
        "bank": ["label", "split", "months_open", "kind"],
        "payments": ["balance", "cash_share"],
        "telecom": ["declared_income", "address_verified"],
    }
    for step, (firm, names) in enumerate(columns.items()):
        known = rng.random(customers) > 0.05
        views[firm] = {"nodes": accounts.select(["id", *names]).take(rng.permutation(np.flatnonzero(known)))}
        ends = rng.integers(customers, size=(2, 2 * customers))
        ends = ends[:, ~mule[ends].any(axis=0) | (rng.random(ends.shape[1]) < 0.25)]
        ends = np.hstack([ends, *([rings.ravel(), np.roll(rings, gap, axis=1).ravel()] for gap in {1, step + 1} - {3})])
        source, target = ends[:, rng.permutation(np.flatnonzero(known[ends].all(axis=0) & (ends[0] != ends[1])))]
        if firm != "bank":
            views[firm]["edges"] = pa.table({"src": ids[source], "dst": ids[target]})
    return views


def _write(folder: Path) -> None:
    write_tables(folder, _JOB, three_views(customers=3000, seed=0), {"nodes": "nodes.csv", "edges": "edges.csv"})


DEMO = Demo("vertical", "A bank, a payment firm and a telecom join their views of the same customers", _write, rank=20)
