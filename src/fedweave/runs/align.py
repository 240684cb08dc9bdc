"""Private set intersection alone: which ids all parties of a job hold."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.comm.disclosure import Kind
from fedweave.core.ledgers import traffic
from fedweave.data.entities import matching_keys, with_rows
from fedweave.data.party import open_tables
from fedweave.data.paths import input_files
from fedweave.data.rows import unique_ids
from fedweave.data.tables import Table
from fedweave.engines.local import Role, run_local
from fedweave.errors import InputError, Problems
from fedweave.job.files import JobSource, load_job
from fedweave.job.job import Job
from fedweave.names import COORDINATOR
from fedweave.progress import Progress, quiet
from fedweave.protocols import alignment
from fedweave.protocols.alignment import no_overlap
from fedweave.store.folder import check_target, locking_out, new_folder
from fedweave.store.predictions import write_csv
from fedweave.store.result import Record, Traffic

ALIGNED_FORMAT = 1


class Aligned(Record):
    """What `aligned.json` holds."""

    format: int = ALIGNED_FORMAT
    alignment: str
    common: int
    rows: dict[str, int]
    learned: dict[str, str]
    """By role, what it has learned, in words."""
    ledgers: dict[str, Traffic]


def _learned(names: list[str], *, matcher: bool) -> dict[str, str]:
    everyone = "which of its ids all parties hold"
    if matcher:
        sizes = "how many ids each party has, and how many any group of them shares, but no id"
        return dict.fromkeys(names, everyone) | {COORDINATOR: sizes}
    first, *others = names
    each = (
        f"which of its ids {others[0]} holds"
        if len(others) == 1
        else f"for each of {', '.join(others)}, which of its ids that party holds"
    )
    return {first: f"{each}, and how many ids they have"} | dict.fromkeys(
        others, f"{everyone}, and how many ids {first} has"
    )


def _read(job: Job, name: str, problems: Problems) -> tuple[Table, pa.Array]:
    _, keys, tables = open_tables(job, name, problems)
    if not tables.keys() & {"nodes", "table", "edges", "labels"}:
        raise InputError(f"parties.{name}: no table of ids could be read")
    table = with_rows(tables, keys)["nodes"]
    return table, matching_keys(unique_ids(table, keys, problems), table, keys, problems)


@locking_out
def align(
    job: JobSource,
    out: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress = quiet,
) -> Aligned:
    """Write `parties/NAME/common.csv` under `out`: the ids that all hold, as each wrote them, row for row alike.

    Only the id columns are read. The job's first party leads.
    """
    loaded = load_job(job, {"setting": "vertical", **(overrides or {})})
    out = Path(out)
    problems = Problems()
    names = list(loaded.parties)
    matcher = loaded.privacy.alignment == "matcher"
    read = {}
    if len(names) < 2:
        problems.error("the job has one party; align needs two or more")
    with problems.gathering():
        check_target(out, overwrite=overwrite, inputs=input_files(job, loaded))
    for name in names:
        with problems.gathering():
            read[name] = _read(loaded, name, problems)
    problems.raise_errors()

    progress("aligning ids", 0, 1)
    only_ecdh = loaded.privacy.alignment == "ecdh-only"
    role = partial(alignment.align, members=names, matcher=matcher, only_ecdh=only_ecdh, cores=loaded.training.threads)
    roles: dict[str, Role] = {name: partial(role, ids=keys) for name, (_, keys) in read.items()}
    roles[COORDINATOR] = partial(alignment.match, members=names) if matcher else lambda link: None
    outcome = run_local(roles, [Kind.SEALED, Kind.OVERLAP])
    rows: dict[str, np.ndarray] = outcome.results
    if not len(rows[names[0]]):
        examples = (f"{name} has {keys[0].as_py()!r:.60}" for name, (_, keys) in read.items() if len(keys))
        raise no_overlap(names, f" ({'; '.join(examples)})")
    aligned = Aligned(
        alignment=loaded.privacy.alignment,
        common=len(rows[names[0]]),
        rows={name: len(table) for name, (table, _) in read.items()},
        learned=_learned(names, matcher=matcher),
        ledgers=traffic(outcome.gates),
    )
    with new_folder(out, overwrite=overwrite) as folder:
        for name, (table, _) in read.items():
            write_csv(
                table.arrow.select(loaded.party(name).id).take(rows[name]), folder / "parties" / name / "common.csv"
            )
        (folder / "aligned.json").write_text(aligned.model_dump_json(indent=1), encoding="utf-8")
    return aligned
