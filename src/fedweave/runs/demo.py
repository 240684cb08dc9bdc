"""Examples that run from nothing, on generated data."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from fedweave.data.synthetic import payments_network
from fedweave.errors import InputError
from fedweave.job.messages import suggestion
from fedweave.progress import Progress, quiet
from fedweave.store.folder import check_target, new_folder
from fedweave.store.predictions import write_csv
from fedweave.store.result import Result

_PAYMENTS_JOB = """\
# Three banks look for money mules. The data is synthetic.
task = "node-classification"
seed = 0

[privacy]
cross_edges = "scores"  # Use the payments between banks, by exchanging predicted scores.

[report]
synthetic = true
"""


def _write_payments(folder: Path) -> None:
    job = _PAYMENTS_JOB
    for bank, (accounts, payments) in payments_network(accounts_per_bank=1500, seed=0).items():
        write_csv(accounts, folder / bank / "accounts.csv")
        write_csv(payments, folder / bank / "payments.csv")
        job += f'\n[parties.{bank}]\nnodes = "{bank}/accounts.csv"\nedges = "{bank}/payments.csv"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


@dataclass(frozen=True)
class Demo:
    about: str
    write: Callable[[Path], None]
    """Fills a folder with the parties' files and `job.toml`."""


DEMOS = {"payments": Demo("Three banks find money mules in a synthetic network of payments", _write_payments)}


def free_folder() -> Path:
    names = (f"fedweave-demo{f'-{number}' if number > 1 else ''}" for number in count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))


def demo(
    name: str = "payments",
    out: str | os.PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress = quiet,
) -> Result:
    """Generate an example's parties under `out/data`, and run them with both baselines.

    Args:
        out: the run folder; by default `fedweave-demo`, with a number if that exists.
    """
    from fedweave.runs.run import run  # Listing the demos should not wait for torch.

    if name not in DEMOS:
        raise InputError(f"there is no demo {name!r}; choose from {', '.join(DEMOS)}{suggestion(name, DEMOS)}")
    out = free_folder() if out is None else Path(out)
    check_target(out, overwrite=overwrite)
    with new_folder(out, overwrite=overwrite) as folder:
        DEMOS[name].write(folder / "data")
        result = run(folder / "data" / "job.toml", folder / "run", compare=True, overrides=overrides, progress=progress)
        for path in list((folder / "run").iterdir()):
            path.rename(folder / path.name)
        (folder / "run").rmdir()
    return result
