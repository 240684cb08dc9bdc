"""`fedweave demo transfer`, and its generated data."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fedweave.core.demo import Demo, write_tables

_JOB = """\
# A bank teaches a shop which group each of the shop's customers belongs to. The data is synthetic.
task = "classification"
setting = "transfer"
seed = 0

[model]
embedding = 32

[report]
synthetic = true
"""


def bank_and_shop(customers: int, shared: int, seed: int) -> dict[str, pa.Table]:
    """Each has this many customers, and few are both's. Only the bank knows which of three groups one belongs to."""
    rng = np.random.default_rng(seed)
    count = 2 * customers - shared
    group = rng.choice(3, count, p=[0.4, 0.35, 0.25])

    def amounts(*typical: float, spread: float) -> np.ndarray:
        return (np.array(typical)[group] * np.exp(spread * rng.normal(size=count))).round(1)

    ids = [f"C{number:05}" for number in rng.permutation(count)]
    bank = {"id": ids, "label": np.array(["household", "trader", "student"])[group]}
    bank |= {"inflow": amounts(3000, 9000, 900, spread=0.5), "payers": amounts(2, 20, 2, spread=0.5)}
    shop = {"id": ids, "basket": amounts(60, 150, 25, spread=0.5), "visits": amounts(4, 8, 7, spread=0.4)}
    shop |= {"evening_items": amounts(5, 2, 9, spread=0.6), "returns": amounts(1, 1, 1, spread=0.8)}
    return {"bank": pa.table(bank)[:customers], "shop": pa.table(shop)[-customers:]}


def _write(folder: Path) -> None:
    firms = {name: {"table": table} for name, table in bank_and_shop(customers=1000, shared=250, seed=0).items()}
    write_tables(folder, _JOB, firms, {"table": "customers.csv"})


DEMO = Demo(
    "transfer", "A bank teaches a shop that has no labels, through the few customers they share", _write, rank=40
)
