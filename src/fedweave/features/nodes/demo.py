"""`fedweave demo payments`, and its generated data."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fedweave.core.demo import Demo, bank_accounts, write_tables

_JOB = """\
# Three banks look for money mules. The data is synthetic.
task = "node-classification"
seed = 0

[training]
rounds = 20  # Each tree takes about 150 exchanges between the banks.
learning_rate = 0.5

[privacy]
cross_edges = "sealed"  # Use the payments between banks, on secret shares.

[report]
synthetic = true
"""
_BANKS = ("north", "south", "east")


def payments_network(accounts_per_bank: int, seed: int) -> dict[str, dict[str, pa.Table]]:
    """Each bank's accounts and payments.

    One account in eight is a money mule. Its own columns give it away only faintly. Mules pay each
    other in rings that span the banks, so that most of that signal lies in cross-bank edges.
    """
    rng = np.random.default_rng(seed)
    count = accounts_per_bank * len(_BANKS)
    bank = np.arange(count) // accounts_per_bank
    ids = np.array([f"{_BANKS[home][0].upper()}{number % accounts_per_bank:05}" for number, home in enumerate(bank)])
    ring_size = 12
    rings = rng.permutation(count)[: count // 8 // ring_size * ring_size].reshape(-1, ring_size)

    payer = rng.integers(count, size=2 * count)
    payee_bank = np.where(rng.random(len(payer)) < 0.5, bank[payer], rng.integers(len(_BANKS), size=len(payer)))
    payee = payee_bank * accounts_per_bank + rng.integers(accounts_per_bank, size=len(payer))
    # Mules make fewer ordinary payments, so that the number of payments alone does not tell.
    mule = np.isin(np.arange(count), rings)
    kept = ~(mule[payer] | mule[payee]) | (rng.random(len(payer)) < 0.25)
    source = np.concatenate([payer[kept], rings.ravel(), rings[:, ::2].ravel()])
    target = np.concatenate([payee[kept], np.roll(rings, 1, axis=1).ravel(), np.roll(rings, 5, axis=1)[:, ::2].ravel()])
    order = rng.permutation(np.flatnonzero(source != target))
    source = source[order]
    target = target[order]

    accounts = bank_accounts(ids, mule, rng)
    amount = np.exp(rng.normal(4.5, 1.1, len(source))).round(2)
    payments = pa.table({"src": ids[source], "dst": ids[target], "amount": amount})
    return {
        name: {
            "nodes": accounts.filter(bank == index),
            "edges": payments.filter((bank[source] == index) | (bank[target] == index)),
        }
        for index, name in enumerate(_BANKS)
    }


def _write(folder: Path) -> None:
    banks = payments_network(accounts_per_bank=1500, seed=0)
    write_tables(folder, _JOB, banks, {"nodes": "accounts.csv", "edges": "payments.csv"})


DEMO = Demo("payments", "Three banks find money mules in a synthetic network of payments", _write, rank=10)
