"""The test kit for packages that extend fedweave: made-up parties, roles over a real link, and both engines."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import tomlkit

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.engines.local import run_local
from fedweave.errors import InputError
from fedweave.names import COORDINATOR
from fedweave.runs.federation.loopback import rehearse
from fedweave.runs.run import run
from fedweave.store.predictions import write_csv
from fedweave.store.result import Result

__all__ = ["Played", "made_up_job", "on_both_engines", "play"]

_PARTIES = ("a", "b", "c")
_ALWAYS = (Kind.SEALED, Kind.SCHEMA, Kind.TOTALS)


@dataclass(frozen=True)
class Played:
    results: dict[str, Any]
    """By role, what it returned."""
    disclosed: dict[str, set[tuple[Kind, str]]]
    """By role, each kind in its ledger with the role that learned it."""


def play(
    party: Callable[[Link], Any],
    coordinator: Callable[[Link], Any] = lambda link: None,
    *,
    parties: Sequence[str] = _PARTIES,
    allowed: Collection[Kind] = (),
) -> Played:
    """Run a function for each party and one for the coordinator, with real keys, masks and gates.

    Raises:
        DisclosureError: if a role sends a kind beyond sealed, schema and totals that is not `allowed`.
        FedweaveError: if the roles wait for each other, or for one that has ended.
    """
    outcome = run_local({**dict.fromkeys(parties, party), COORDINATOR: coordinator}, {*_ALWAYS, *allowed})
    return Played(outcome.results, {role: set(gate.ledger) for role, gate in outcome.gates.items()})


def made_up_job(
    folder: str | os.PathLike[str],
    task: str,
    *,
    numeric: bool = False,
    graph: bool = False,
    rows: int = 80,
    **keys: Any,
) -> Path:
    """Write three parties' files and a job with these further keys, and return the job's path.

    Args:
        numeric: the label is a number, and not one of two classes. It follows from the columns x0 to x3, with noise.
        graph: each party has nodes and edges, in place of a table.
        rows: of each party.
    """
    rng = np.random.default_rng(0)
    parties = {}
    for name in _PARTIES:
        x = rng.normal(size=(4, rows))
        ids = np.array([f"{name}{row}" for row in range(rows)])
        y = np.array([2.0, -1.0, 0.5, 0.0]) @ x + rng.normal(size=rows)
        columns = {"id": ids, "label": y if numeric else np.where(y > 0, "high", "low")}
        tables = {"nodes" if graph else "table": columns | {f"x{index}": one for index, one in enumerate(x)}}
        tables |= {"edges": {"src": ids[y.argsort()][1:], "dst": ids[y.argsort()][:-1]}} if graph else {}
        Path(folder, name).mkdir(parents=True)
        for key, table in tables.items():
            write_csv(pa.table(table), Path(folder, name, f"{key}.csv"))
        parties[name] = {key: f"{name}/{key}.csv" for key in tables}
    path = Path(folder, "job.toml")
    path.write_text(tomlkit.dumps({"task": task, **keys, "parties": parties}), encoding="utf-8")
    return path


def _same(here: Path, there: Path, tolerance: float) -> None:
    first = pyarrow.csv.read_csv(here)
    second = pyarrow.csv.read_csv(there)
    for name in first.column_names:
        ours, theirs = (table[name].to_numpy() for table in (first, second))
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(theirs, ours, atol=tolerance, err_msg=f"{there}: {name}")
        else:
            np.testing.assert_array_equal(theirs, ours, err_msg=f"{there}: {name}")


def on_both_engines(job: str | os.PathLike[str], out: str | os.PathLike[str], *, tolerance: float = 1e-6) -> Result:
    """Run a job file in this process, and on FLARE with a process for each site on loopback. Needs the flare extra.

    The runs are kept in `out/local` and `out/flare`. Returns the local result.

    Raises:
        AssertionError: if a party's predictions differ between the two.
    """
    local = Path(out, "local")
    flare = Path(out, "flare")
    result = run(job, local)
    if any(party.dp for party in result.parties.values()):
        raise InputError("a job with privacy noise gives other predictions in each run, so there is nothing to compare")
    rehearse(Path(job), flare)
    for path in local.glob("parties/*/predictions.csv"):
        _same(path, flare / "sites" / path.parent.name / path.relative_to(local), tolerance)
    return result
