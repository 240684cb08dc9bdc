"""What the features' demos share. Listing them loads no torch. None of their data describes anyone real."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fedweave.store.predictions import write_csv


class Demo(NamedTuple):
    """A feature's `demo.py` has one as `DEMO`."""

    name: str
    about: str
    write: Callable[[Path], None]
    """Fills a folder with the parties' files and `job.toml`."""
    rank: int = 100
    """The lowest is listed first."""


def write_job(folder: Path, heading: str, files: Mapping[str, Mapping[str, str]]) -> None:
    """`files` has, by party and key, a name in the party's own folder."""
    text = heading
    for party, names in files.items():
        text += f"\n[parties.{party}]\n"
        text += "".join(f'{key} = "{party}/{name}"\n' for key, name in names.items())
    (folder / "job.toml").write_text(text, encoding="utf-8")


def write_tables(
    folder: Path, heading: str, tables: Mapping[str, Mapping[str, pa.Table]], names: Mapping[str, str]
) -> None:
    """Each party's tables by key, under that key's file name, and the job."""
    for party, own in tables.items():
        for key, table in own.items():
            write_csv(table, folder / party / names[key])
    write_job(folder, heading, {party: {key: names[key] for key in own} for party, own in tables.items()})


def bank_accounts(ids: np.ndarray, mule: np.ndarray, rng: np.random.Generator) -> pa.Table:
    count = len(ids)

    def leaning(strength: float) -> np.ndarray:
        """A normal draw that lies a little higher for a mule."""
        return rng.normal(size=count) + strength * mule

    kind = np.array(["savings", "current", "business", "prepaid"])[np.digitize(leaning(0.4), [-0.5, 0.6, 1.3])]
    income = np.exp(10.3 - 0.5 * leaning(0.3)).round(-2)
    return pa.table(
        {
            "id": ids,
            "label": np.where(mule, "mule", "ordinary"),
            "split": rng.choice(["train", "val", "test"], count, p=[0.3, 0.2, 0.5]),
            "months_open": np.exp(3.6 - 0.7 * leaning(0.5)).round().astype(int),
            "balance": np.exp(7.5 - 0.8 * leaning(0.3)).round(2),
            "cash_share": (1 / (1 + np.exp(1.5 - leaning(0.5)))).round(3),
            "declared_income": pa.array(income, mask=leaning(0.3) > 1.1),
            "kind": kind,
            "address_verified": leaning(0.3) < 0.9,
        }
    )
