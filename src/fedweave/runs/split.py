"""Cuts a one-party job's data into party folders and a new job file."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import tomlkit

from fedweave.data import cells, divide
from fedweave.data.cells import Words
from fedweave.data.columns import listed_node_columns
from fedweave.data.party import PartyData, open_tables, read_party
from fedweave.data.tables import Table, input_files
from fedweave.errors import InputError, Problems
from fedweave.job import DataKeys, Job, JobSource, Party, load_job
from fedweave.job.job import JOB_FORMAT
from fedweave.job.rules import name_problem
from fedweave.store.folder import check_target, new_folder
from fedweave.store.predictions import write_csv

DIVIDED_FORMAT = 1
_JOB_FILE, _RECORD_FILE = "job.toml", "divided.json"


@dataclass(frozen=True)
class Division:
    job: Path
    """The new job file."""
    nodes: dict[str, int]
    edges: int
    cut_edges: int


def _numbered(parties: int) -> list[str]:
    return [f"party{number:0{len(str(parties))}}" for number in range(1, parties + 1)]


def _by_column(nodes: Table, column: str, parties: int | None) -> tuple[np.ndarray, list[str]]:
    nodes.require([column], "--by column:C")
    words = cells.as_words(nodes, column)
    if len(blank := np.flatnonzero(words.codes < 0)):
        raise InputError(nodes.locate.each(blank, lambda _: f"{column!r} is blank; name a party for every row"))
    values, order = np.unique(np.array(words.names.to_pylist(), object), return_inverse=True)
    groups, names = order[words.codes], values.tolist()
    if (parties or 0) > len(names) or (parties is None and len(names) > 1000):
        raise InputError(f"{nodes.name}: {column!r} has {len(names):,} different values; set --parties to that or less")
    if parties and parties < len(names):
        return divide.by_groups(groups, parties), _numbered(parties)
    entries = [name.casefold() for name in (*names, _JOB_FILE, _RECORD_FILE)]
    can_name_folders = len(set(entries)) == len(entries) and not any(map(name_problem, names))
    return groups, names if can_name_folders else _numbered(len(names))


def _strata(data: PartyData) -> np.ndarray:
    """The first label's classes or, for a number, its tenths."""
    label = data.labels[0]
    if isinstance(label, Words):
        return label.codes
    if np.isnan(label).all():
        return np.full(len(label), -1)
    return np.where(np.isnan(label), -1, np.searchsorted(np.nanquantile(label, np.arange(1, 10) / 10), label))


def _owners(by: str, parties: int | None, data: PartyData, nodes: Table, seed: int) -> tuple[np.ndarray, list[str]]:
    """The party of each node, and the parties' names."""
    how, _, argument = by.partition(":")
    if parties is not None and not 1 <= parties <= len(nodes):
        raise InputError(f"--parties {parties}: must be from 1 to the number of nodes, {len(nodes):,}")
    if how == "column" and argument:
        return _by_column(nodes, argument, parties)
    if by not in ("random", "louvain") and how != "dirichlet":
        raise InputError(f"--by {by}: must be random, louvain, dirichlet:A (as in dirichlet:0.5) or column:C")
    if parties is None:
        raise InputError(f"--by {by} needs the number of parties; add --parties N")
    rng = np.random.default_rng([seed, parties])
    if how == "random":
        return divide.at_random(len(nodes), parties, rng), _numbered(parties)
    if how == "louvain":
        return divide.by_louvain(data.edges.adjacency, parties, seed), _numbered(parties)
    try:
        alpha = float(argument)
    except ValueError:
        alpha = math.nan
    if not 0 < alpha < math.inf:
        raise InputError(f"--by {by}: the number must be above 0, as in dirichlet:0.5; smaller is more uneven")
    return divide.by_dirichlet(_strata(data), parties, alpha, rng), _numbered(parties)


def _holders(tables: Mapping[str, Table], data: PartyData, owner: np.ndarray) -> dict[str, list[np.ndarray]]:
    """By table, for each column that names a node, the party of that node in each row, or -1."""
    keys = data.keys
    id_columns = {"nodes": [keys.id], "edges": [keys.source, keys.target], "labels": [keys.id]}
    if "features" in tables:
        id_columns["features"] = [listed_node_columns(tables["features"], keys)]

    def party_of(key: str, columns: list[str]) -> np.ndarray:
        ids, _ = cells.as_ids(tables[key], columns, key)
        return np.append(owner, -1)[cells.positions(ids, data.ids)]

    return {key: [party_of(key, columns) for columns in id_columns[key]] for key in tables}


def _data_keys(keys: Party, by: str) -> dict[str, Any]:
    """How to read the new files, which are all UTF-8 with commas, or Parquet."""
    changed = keys.model_dump(include=set(DataKeys.model_fields) - {"encoding", "delimiter"}, exclude_defaults=True)
    how, _, column = by.partition(":")
    if how == "column" and column not in (*keys.id, *keys.label, keys.split):
        changed["ignore"] = sorted({*keys.ignore, column})
    return changed


def _part(table: Table, ends: list[np.ndarray], party: int, names: list[str], owner_column: str | None) -> pa.Table:
    """The rows that name one of a party's nodes. Edges get the `owner_column`, if there is one."""
    rows = np.flatnonzero(np.any([end == party for end in ends], axis=0))
    part = table.arrow.take(rows)
    if owner_column is None or len(ends) == 1:
        return part
    source, target = (end[rows] for end in ends)
    far = np.where(source == party, target, source)
    return part.append_column(owner_column, pa.array(["", *names]).take(far + 1))


def _write(table: pa.Table, stem: Path) -> str:
    """Text stays CSV, and typed columns stay Parquet. Returns the path as the job file names it."""
    if all(column.type == pa.string() for column in table.columns):
        write_csv(table, path := stem.with_suffix(".csv"))
    else:
        stem.parent.mkdir(exist_ok=True)
        pyarrow.parquet.write_table(table, path := stem.with_suffix(".parquet"))
    return f"{path.parent.name}/{path.name}"


def _as_typed(table: Mapping[str, Any]) -> dict[str, Any]:
    """Keys as a person would write them: none that is unset, and one name in place of a list of one."""
    return {
        key: value[0] if isinstance(value, list) and len(value) == 1 and key != "ignore" else value
        for key, value in sorted(table.items())
        if value is not None
    }


def _job_text(job: Job, data_keys: dict[str, Any], files: Mapping[str, Mapping[str, str]], by: str) -> str:
    tables = {"data": _as_typed(data_keys), "parties": files}
    for name, settings in job.settings().items():
        if isinstance(settings, dict) and name != "data":
            tables[name] = _as_typed({key: settings[key] for key in getattr(job, name).given()})
    keys = {"format": JOB_FORMAT, "task": job.task, "seed": job.seed}
    heading = f"# One data set, divided by {by.partition(':')[0]}. An edge between two parties is in the files of both."
    return f"{heading}\n{tomlkit.dumps(keys | {name: table for name, table in tables.items() if table})}"


def split(
    job: JobSource,
    out: str | os.PathLike[str],
    *,
    parties: int | None = None,
    by: str = "random",
    owner_column: bool = False,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Division:
    """Divide the nodes, by the job's seed, and write `out/NAME/` for each party and `out/job.toml`.

    Args:
        by: "random", "louvain", "dirichlet:A" (by label; a smaller A is more uneven) or "column:C".
        owner_column: name the far end's party in each edge table, so that no set intersection is needed.
    """
    loaded, out, problems = load_job(job, overrides), Path(out), Problems()
    if len(loaded.parties) > 1:
        raise InputError(f"the job has {len(loaded.parties)} parties already; split takes a job with one")
    with problems.gathering():
        check_target(out, overwrite=overwrite, inputs=input_files(job, loaded))
    (name,) = loaded.parties
    keys, tables = open_tables(loaded, name, problems)
    data = read_party(loaded, name, keys, tables, problems)
    problems.raise_errors()
    assert data is not None
    if keys.owner:
        raise InputError("data.owner: names parties of another division; remove the key")

    owner, names = _owners(by, parties, data, tables["nodes"], loaded.seed)
    holders, data_keys = _holders(tables, data, owner), _data_keys(keys, by)
    if owner_column and "edges" in tables:
        data_keys["owner"] = "owner"
        while data_keys["owner"] in tables["edges"].columns:
            data_keys["owner"] += "_"
    source, target = holders.get("edges", np.zeros((2, 0), int))
    division = Division(
        job=out / _JOB_FILE,
        nodes=dict(zip(names, np.bincount(owner, minlength=len(names)).tolist(), strict=True)),
        edges=int(np.sum((source >= 0) | (target >= 0))),
        cut_edges=int(np.sum((source != target) & (source >= 0) & (target >= 0))),
    )
    with new_folder(out, overwrite=overwrite) as folder:
        files: dict[str, dict[str, str]] = {party: {} for party in names}
        for index, party in enumerate(names):
            for key, table in tables.items():
                part = _part(table, holders[key], index, names, data_keys.get("owner"))
                files[party][key] = _write(part, folder / party / key)
        (folder / _JOB_FILE).write_text(_job_text(loaded, data_keys, files, by), encoding="utf-8")
        record = {"format": DIVIDED_FORMAT, "by": by, "seed": loaded.seed} | asdict(division)
        del record["job"]
        (folder / _RECORD_FILE).write_text(json.dumps(record, indent=1), encoding="utf-8")
    return division
