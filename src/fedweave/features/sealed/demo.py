"""`fedweave demo monthly`: the banks of the first demo, as their exports would come in month by month."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from fedweave.core.demo import Demo, bank_accounts, write_tables

_JOB = """\
# Three banks look for money mules on the first of each month. The data is synthetic.
task = "node-classification"
seed = 0

[data]
as_of = "month"  # In reviews.csv: the moment at which an account is judged.
time = "date"
window = "28d"  # Its inputs come from the payments of the four weeks before.
val_from = "2024-04-01"
test_from = "2024-05-01"
directed = true

[training]
rounds = 12
learning_rate = 0.5

[privacy]
cross_edges = "sealed"

[report]
synthetic = true
"""
_BANKS = ("north", "south", "east")
_MONTHS = np.arange("2024-02", "2024-07", dtype="datetime64[M]").astype("datetime64[D]")
"""The last has payments before it, but no reviews yet."""
_RING = 6


def _payments(mule: np.ndarray, moment: np.datetime64, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """In the four weeks before a moment. Mules pass larger sums round rings that span the banks."""
    rings = rng.permutation(np.flatnonzero(mule))[: mule.sum() // _RING * _RING].reshape(-1, _RING)
    ordinary = rng.integers(len(mule), size=(2, 2 * len(mule)))
    source, target = np.hstack([ordinary, [rings.ravel(), np.roll(rings, 1, axis=1).ravel()]])
    amount = np.exp(rng.normal(4.5 + 1.8 * (np.arange(len(source)) >= ordinary.shape[1]), 0.9)).round(2)
    columns = {"src": source, "dst": target, "amount": amount, "date": moment - rng.integers(1, 29, len(source))}
    return {name: values[source != target] for name, values in columns.items()}


def monthly_exports(accounts_per_bank: int, seed: int) -> dict[str, dict[str, pa.Table]]:
    """Each bank's accounts, payments and reviews. One account in six is a mule in half of the months."""
    rng = np.random.default_rng(seed)
    count = accounts_per_bank * len(_BANKS)
    bank = np.arange(count) // accounts_per_bank
    ids = np.array([f"{_BANKS[home][0].upper()}{number % accounts_per_bank:05}" for number, home in enumerate(bank)])
    prone = rng.random(count) < 1 / 6
    mules = prone & (rng.random((len(_MONTHS), count)) < 0.5)
    months = [_payments(mule, moment, rng) for mule, moment in zip(mules, _MONTHS, strict=True)]
    made = {name: np.concatenate([month[name] for month in months]) for name in months[0]}
    made = {name: values[np.argsort(made["date"], kind="stable")] for name, values in made.items()}
    payments = pa.table(made | {"src": ids[made["src"]], "dst": ids[made["dst"]]})

    accounts = bank_accounts(ids, prone, rng).drop_columns(["label", "split"])
    reviewed = len(_MONTHS) - 1
    label = np.where(mules[:reviewed].ravel(), "mule", "ordinary")
    reviews = pa.table({"id": np.tile(ids, reviewed), "month": np.repeat(_MONTHS[:reviewed], count), "label": label})
    return {
        name: {
            "nodes": accounts.filter(bank == index),
            "edges": payments.filter((bank[made["src"]] == index) | (bank[made["dst"]] == index)),
            "labels": reviews.filter(np.tile(bank, reviewed) == index),
        }
        for index, name in enumerate(_BANKS)
    }


def _write(folder: Path) -> None:
    names = {"nodes": "accounts.csv", "edges": "payments.csv", "labels": "reviews.csv"}
    write_tables(folder, _JOB, monthly_exports(accounts_per_bank=300, seed=0), names)


DEMO = Demo("monthly", "The same banks judge each account every month, from the payments before it", _write, rank=15)
