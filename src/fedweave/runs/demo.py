"""Examples that run from nothing, on generated data."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from fedweave.data.roads import ring_road
from fedweave.data.synthetic import loans_and_invoices, payments_network, three_views
from fedweave.data.synthetic_ratings import film_ratings
from fedweave.errors import InputError
from fedweave.job import load_job
from fedweave.job.forms import FILE_KEYS
from fedweave.job.messages import suggestion
from fedweave.progress import Progress, quiet
from fedweave.store.folder import check_target, new_folder
from fedweave.store.predictions import write_csv
from fedweave.store.result import Result

_PAYMENTS_JOB = """\
# Three banks look for money mules. The data is synthetic.
task = "node-classification"
seed = 0

[model]
layers = 3
hidden = 32

[training]
rounds = 150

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


_VERTICAL_JOB = """\
# A bank, a payment firm and a telecom know the same customers. The data is synthetic.
task = "node-classification"
setting = "vertical"
seed = 0

[model]
hidden = 32

[report]
synthetic = true
"""


def _write_vertical(folder: Path) -> None:
    job = _VERTICAL_JOB
    for firm, tables in three_views(customers=3000, seed=0).items():
        job += f"\n[parties.{firm}]\n"
        for key, table in tables.items():
            write_csv(table, folder / firm / f"{key}.csv")
            job += f'{key} = "{firm}/{key}.csv"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


_TRAFFIC_JOB = """\
# Three road authorities forecast the speeds on one ring road. The data is synthetic.
task = "forecasting"
seed = 0

[data]
directed = true

[model]
hidden = 16

[training]
rounds = 80

[report]
synthetic = true
"""


def _write_traffic(folder: Path) -> None:
    job, (series, edges) = _TRAFFIC_JOB, ring_road(sensors=15, days=10, seed=0)
    for start, authority in zip((1, 6, 11), ("north", "east", "west"), strict=True):
        sensors = series.column_names[start : start + 5]
        touching = [bool({*edge.values()} & {*sensors}) for edge in edges.to_pylist()]
        write_csv(series.select(["step", *sensors]), folder / authority / "speeds.csv")
        write_csv(edges.filter(touching), folder / authority / "roads.csv")
        job += f'\n[parties.{authority}]\nseries = "{authority}/speeds.csv"\nedges = "{authority}/roads.csv"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


_CREDIT_JOB = """\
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


def _write_credit(folder: Path) -> None:
    job = _CREDIT_JOB
    for firm, table in loans_and_invoices(firms=4000, seed=0).items():
        write_csv(table, folder / firm / "firms.csv")
        job += f'\n[parties.{firm}]\ntable = "{firm}/firms.csv"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


_RECOMMEND_JOB = """\
# Three streaming services learn which films to recommend, and show nobody who watched what. The data is synthetic.
task = "rating"
seed = 0

[report]
synthetic = true
"""


def _write_recommend(folder: Path) -> None:
    job, ratings = _RECOMMEND_JOB, film_ratings(users=900, films=400, each=25, seed=0)
    homes = ratings["user"].combine_chunks().dictionary_encode().indices.to_numpy() % 3
    for index, service in enumerate(("north", "east", "west")):
        write_csv(ratings.filter(homes == index), folder / service / "ratings.csv")
        job += f'\n[parties.{service}]\nratings = "{service}/ratings.csv"\n'
    (folder / "job.toml").write_text(job, encoding="utf-8")


@dataclass(frozen=True)
class Demo:
    about: str
    write: Callable[[Path], None]
    """Fills a folder with the parties' files and `job.toml`."""


DEMOS = {
    "payments": Demo("Three banks find money mules in a synthetic network of payments", _write_payments),
    "vertical": Demo("A bank, a payment firm and a telecom join their views of the same customers", _write_vertical),
    "recommend": Demo("Three streaming services recommend films from synthetic ratings", _write_recommend),
    "traffic": Demo("Three road authorities forecast the speeds on a synthetic ring road", _write_traffic),
    "credit": Demo("A bank and an invoice agency build a credit scorecard under encryption", _write_credit),
}


def free_folder() -> Path:
    names = (f"fedweave-demo{f'-{number}' if number > 1 else ''}" for number in count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))


def _run_locally(job: Path, out: Path, overrides: Mapping[str, Any] | None, progress: Progress) -> Result:
    from fedweave.runs.run import run  # Listing the demos should not wait for torch.

    return run(job, out, compare=True, overrides=overrides, progress=progress)


def _run_distributed(job: Path, out: Path, overrides: Mapping[str, Any] | None, progress: Progress) -> Result:
    """Found a federation, train, predict jointly, keep the results, and remove all else."""
    from fedweave.engines.flare.extra import require_flare
    from fedweave.runs.federation.loopback import Loopback
    from fedweave.runs.federation.submit import predict, submit

    require_flare()
    loaded = load_job(job, overrides, anchor=False)
    if loaded.topology == "peers":
        raise InputError('the distributed demo reports the coordinator\'s totals, which topology = "peers" has none of')
    with tempfile.TemporaryDirectory(prefix="fedweave-") as scratch:
        progress("starting the coordinator and the sites", 0, 1)
        federation = Loopback(Path(scratch), list(loaded.parties))
        for name, party in loaded.parties.items():
            files = {path: str(job.parent / path) for key in FILE_KEYS if (path := getattr(party, key))}
            federation.allow(
                name, data=files, disclose=[kind for effect in loaded.effects for kind in effect.discloses]
            )
        with federation.running():
            result = submit(loaded, federation.submitter, "demo", out, progress=progress).result
            predict("demo", loaded, federation.submitter, "demo", progress=progress)
        for name, site in federation.sites.items():
            shutil.copytree(site / "runs" / "demo", out / "sites" / name)
            shutil.copytree(site / "predictions" / "demo", out / "sites" / name / "joint-prediction")
    assert result is not None
    return result


def demo(
    name: str = "payments",
    out: str | os.PathLike[str] | None = None,
    *,
    distributed: bool = False,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress = quiet,
) -> Result:
    """Generate an example's parties under `out/data`, and run them beside their baselines.

    Args:
        out: the run folder; by default `fedweave-demo`, with a number if that exists.
        distributed: run a coordinator and a site for each party as processes of their own, on loopback.
    """
    if name not in DEMOS:
        raise InputError(f"there is no demo {name!r}; choose from {', '.join(DEMOS)}{suggestion(name, DEMOS)}")
    out = free_folder() if out is None else Path(out)
    check_target(out, overwrite=overwrite)
    with new_folder(out, overwrite=overwrite) as folder:
        DEMOS[name].write(folder / "data")
        engine = _run_distributed if distributed else _run_locally
        result = engine(folder / "data" / "job.toml", folder / "run", overrides, progress)
        for path in list((folder / "run").iterdir()):
            path.rename(folder / path.name)
        (folder / "run").rmdir()
    return result
