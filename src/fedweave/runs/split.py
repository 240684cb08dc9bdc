"""Cuts a one-party job's data into party folders and a new job file."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet
import tomlkit

from fedweave.core.partition import JOB_FILE, RECORD_FILE, LabelPlan, Partitioner
from fedweave.core.vertical.partition import by_columns
from fedweave.data.conventions import in_plain_form
from fedweave.data.paths import input_files
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.job.files import JobSource, load_job
from fedweave.job.job import Job
from fedweave.job.registry import SPECS, feature_of
from fedweave.job.tables import DataKeys
from fedweave.settings.rows import OnRows
from fedweave.settings.tables import LAYOUT_KEYS, NOTATION_KEYS, Party
from fedweave.settings.vertical import InParts, Vertical
from fedweave.store.folder import check_target, locking_out, new_folder
from fedweave.store.predictions import write_csv

DIVIDED_FORMAT = 1


@dataclass(frozen=True)
class Division:
    job: Path
    """The new job file."""
    nodes: dict[str, int]
    edges: int
    cut_edges: int
    unit: str = "nodes"
    """What `nodes` counts."""


def _data_keys(keys: Party, by: str) -> dict[str, Any]:
    """How to read the new files, which are all UTF-8 with commas, or Parquet."""
    changed = keys.model_dump(include=set(DataKeys.model_fields) - set(LAYOUT_KEYS), exclude_defaults=True)
    how, _, column = by.partition(":")
    if how == "column" and column not in (*keys.id, *keys.label, keys.split):
        changed["ignore"] = sorted({*keys.ignore, column})
    return changed


def _notation(tables: Mapping[str, Table]) -> dict[str, str]:
    """Cells are copied as they are, and a share of a file may no longer show what 1.500 or 01/02 means."""
    found = {}
    for key in NOTATION_KEYS:
        shown = {
            value: part.name for table in tables.values() for part in table.parts if (value := getattr(part.usual, key))
        }
        if len(shown) > 1:
            raise InputError(
                f"{' and '.join(shown.values())} differ in data.{key}, and their parts would share one; save them alike"
            )
        if shown:
            (found[key],) = shown
    return found


def _write(table: pa.Table, stem: Path) -> str:
    """Text stays CSV, and typed columns stay Parquet. Returns the path as the job file names it."""
    if all(column.type == pa.string() for column in table.columns):
        path = stem.with_suffix(".csv")
        write_csv(table, path)
    else:
        stem.parent.mkdir(exist_ok=True)
        path = stem.with_suffix(".parquet")
        pyarrow.parquet.write_table(table, path)
    return f"{path.parent.name}/{path.name}"


def _write_tables(tables: Mapping[str, pa.Table], folder: Path) -> dict[str, Any]:
    """Returns the party's entries in the job. A type may be any text, so it names its file only if it is plain."""
    entries: dict[str, Any] = {}
    for number, (path, table) in enumerate(tables.items()):
        key, typed, kind = path.partition(".")
        if typed:
            stem = kind if re.fullmatch(r"[a-z][a-z0-9_-]{0,99}", kind) else number
            entries.setdefault(key, {})[kind] = _write(table, folder / f"{key}_{stem}")
        else:
            entries[key] = _write(table, folder / key)
    return entries


def _as_typed(table: Mapping[str, Any]) -> dict[str, Any]:
    """Keys as a person would write them: none that is unset, and one name in place of a list of one."""
    return {
        key: value[0] if isinstance(value, list) and len(value) == 1 and key != "ignore" else value
        for key, value in sorted(table.items())
        if value is not None
    }


def _job_text(job: Job, data_keys: dict[str, Any], files: Mapping[str, Mapping[str, Any]], by: str) -> str:
    tables = {"data": _as_typed(data_keys), "parties": files}
    for name, settings in job.settings().items():
        if isinstance(settings, dict) and name != "data":
            tables[name] = _as_typed({key: settings[key] for key in getattr(job, name).given()})
    keys: dict[str, Any] = {"format": job.format, "task": job.task, "seed": job.seed}
    keys |= {"setting": job.setting} if not job.spec.shares_model else {}
    heading = f"# One data set, divided by {by.partition(':')[0]}."
    if job.spec.shares_model and any("edges" in party and "graphs" not in party for party in files.values()):
        heading += " An edge between two parties is in the files of both."
    return f"{heading}\n{tomlkit.dumps(keys | {name: table for name, table in tables.items() if table})}"


def _as_vertical(job: Job) -> Job:
    """Without the name of a model that only a horizontal job has. Raises `InputError` for any other such key."""
    keys = job.as_dict()
    vertical = [spec for spec in SPECS if issubclass(spec, Vertical) and job.task in spec.tasks]
    if not vertical:
        raise InputError("--by columns divides the columns of one plain table or graph, which this job does not have")
    # A network is built in the vertical job's own way, whatever the horizontal job calls it.
    kept = {name for spec in vertical if issubclass(spec, InParts) for name in spec.models}
    dropped = job.model.built_in and job.model.name not in kept
    model = {key: value for key, value in keys.get("model", {}).items() if key != "name" or not dropped}
    return Job(**keys | {"setting": Vertical.setting, "model": model})


@locking_out
def split(
    job: JobSource,
    out: str | os.PathLike[str],
    *,
    parties: int | None = None,
    by: str = "random",
    owner_column: bool = False,
    labels: int | None = None,
    label_parties: int | Sequence[str] | None = None,
    label_classes: Sequence[Sequence[str]] | None = None,
    labels_apart: bool = False,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Division:
    """Divide the rows, by the job's seed, and write `out/NAME/` for each party and `out/job.toml`.

    Args:
        by: "random", "louvain", "dirichlet:A" (by label; a smaller A is more uneven) , "column:C", or
            "columns" for a vertical job, in which "columns:A,B" gives those to the label holder.
        owner_column: name the far end's party in each edge table, so that no set intersection is needed.
        labels: keep only this many training labels, spread evenly over classes and parties. Test rows keep theirs.
        label_parties: those that keep any: their names, or how many of the first. By default all.
        label_classes: for each of those parties, the classes of which it keeps labels.
        labels_apart: hand their other training rows to the parties without labels.
    """
    loaded = load_job(job, overrides)
    out = Path(out)
    problems = Problems()
    if len(loaded.parties) > 1:
        raise InputError(f"the job has {len(loaded.parties)} parties already; split takes a job with one")
    if labels is None and (label_parties is not None or label_classes or labels_apart):
        problems.error("--label-parties, --label-classes and --labels-apart go with --labels N; add it")
    has_classes = isinstance(loaded.spec, OnRows) and not loaded.is_regression
    if labels is not None and (not has_classes or by.startswith("columns")):
        problems.error('--labels: is for dividing the rows of task = "classification"; remove the option')
    with problems.gathering():
        check_target(out, overwrite=overwrite, inputs=input_files(job, loaded))
    (name,) = loaded.parties
    feature = feature_of(loaded)
    opened = in_plain_form(feature.open(name, problems), problems, None)
    if opened.keys.edges is not None and len(opened.keys.id) != len(opened.keys.source):
        # The parties get node tables, whose ids need as many columns as an edge's end has.
        opened = opened._replace(keys=opened.keys.model_copy(update={"id": opened.keys.source}))
    keys = opened.keys
    tables = opened.tables
    data = feature.read(opened, problems, None, labelled=True)
    problems.raise_errors()
    assert data is not None
    if keys.owner:
        raise InputError("data.owner: names parties of another division; remove the key")
    plan = None if labels is None else LabelPlan(labels, label_parties, label_classes, labels_apart)
    partitioner = Partitioner(by, parties, loaded.seed, owner_column, plan)
    if by.partition(":")[0] == "columns":
        shares = by_columns(data, tables, partitioner)
        loaded = _as_vertical(loaded)
    else:
        shares = feature.divide(data, tables, partitioner)
    division = Division(out / JOB_FILE, shares.rows, shares.edges, shares.cut_edges, feature.unit)
    data_keys = _notation(tables) | _data_keys(keys, by) | shares.data_keys
    with new_folder(out, overwrite=overwrite) as folder:
        files = {party: _write_tables(shares.tables(index), folder / party) for index, party in enumerate(shares.rows)}
        for index, party in enumerate(shares.rows):
            files[party] |= shares.files(index, folder / party) if shares.files else {}
        (folder / JOB_FILE).write_text(_job_text(loaded, data_keys, files, by), encoding="utf-8")
        record = {"format": DIVIDED_FORMAT, "by": by, "seed": loaded.seed} | asdict(division)
        del record["job"]
        (folder / RECORD_FILE).write_text(json.dumps(record, indent=1), encoding="utf-8")
    return division
