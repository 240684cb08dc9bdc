"""`fedweave demo credit`, and its generated data."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fedweave.core.demo import Demo, write_tables

_JOB = """\
# A bank has the defaults, and an invoice agency the cash flow. The data is synthetic.
task = "classification"
setting = "vertical"
seed = 0

[data]
positive = "default"

[model]
name = "linear"  # Or "boosted-trees", without the next line.
scorecard = true

[report]
synthetic = true
contributions = true
"""


def loans_and_invoices(firms: int, seed: int) -> dict[str, pa.Table]:
    """What a bank and an invoice agency know of mostly the same small firms. Only the bank knows who defaulted.

    A firm defaults when it is short of cash, which its invoices show far better than its application does.
    """
    rng = np.random.default_rng(seed)
    strain = rng.normal(size=firms)

    def leaning(strength: float) -> np.ndarray:
        return rng.normal(size=firms) + strength * strain

    ids = np.array([f"F{number:05}" for number in range(firms)])
    late = np.maximum(leaning(0.6) * 12, 0).round()
    bank = {
        "label": np.where(leaning(0.8) + np.where(late > 20, 0.3, 0.0) > 1.2, "default", "repaid"),
        "split": rng.choice(["train", "val", "test"], firms, p=[0.5, 0.15, 0.35]),
        "years_trading": np.exp(1.8 - 0.6 * leaning(0.25)).round().astype(int),
        "loan": np.exp(10.5 + 0.7 * leaning(0.15)).round(-2),
        "sector": np.array(["services", "wholesale", "retail", "building"])[
            np.digitize(leaning(0.25), [-0.6, 0.1, 0.8])
        ],
    }
    agency = {
        "monthly_sales": np.exp(10 - 0.9 * leaning(0.4)).round(),
        "sales_growth": pa.array((0.05 - 0.15 * leaning(0.6)).round(3), mask=leaning(0.3) > 1.3),
        "days_paid_late": late.astype(int),
        "voided_share": (1 / (1 + np.exp(3 - leaning(0.5)))).round(3),
        "invoice_format": rng.choice(["paper", "electronic"], firms),
    }
    return {
        name: pa.table({"id": ids, **columns}).take(rng.permutation(firms)[: firms * 19 // 20])
        for name, columns in (("bank", bank), ("agency", agency))
    }


def _write(folder: Path) -> None:
    firms = {name: {"table": table} for name, table in loans_and_invoices(firms=4000, seed=0).items()}
    write_tables(folder, _JOB, firms, {"table": "firms.csv"})


DEMO = Demo("credit", "A bank and an invoice agency build a credit scorecard on secret shares", _write, rank=60)
