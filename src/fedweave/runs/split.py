"""Cuts a one-party job's data into party folders and a new job file."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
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
from fedweave.job import DataKeys, Job, JobSource, load_job
from fedweave.job.job import JOB_FORMAT, name_problem
from fedweave.store.folder import check_target, new_folder
from fedweave.store.predictions import write_csv

DIVIDED_FORMAT = 1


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
    usable = (
        not any(map(name_problem, names))
        and len({name.casefold() for name in [*names, "job.toml", "divided.json"]}) == len(names) + 2
    )
    return groups, names if usable else _numbered(len(names))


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


def _write(table: pa.Table, stem: Path) -> str:
    """Text stays CSV, and typed columns stay Parquet."""
    if all(column.type == pa.string() for column in table.columns):
        write_csv(table, stem.with_suffix(".csv"))
        return f"{stem.parent.name}/{stem.name}.csv"
    stem.parent.mkdir(exist_ok=True)
    pyarrow.parquet.write_table(table, stem.with_suffix(".parquet"))
    return f"{stem.parent.name}/{stem.name}.parquet"


def _job_text(job: Job, data_keys: dict[str, Any], files: Mapping[str, Mapping[str, str]], by: str) -> str:
    keys = {"format": JOB_FORMAT, "task": job.task, "seed": job.seed, "data": data_keys, "parties": files}
    for section in ("model", "training", "privacy", "report"):
        keys[section] = {
            key: value for key, value in job.settings()[section].items() if key in getattr(job, section).given()
        }
    tables = {
        name: {
            key: item[0] if isinstance(item, list) and len(item) == 1 and key != "ignore" else item
            for key, item in sorted(table.items())
            if item is not None
        }
        for name, table in keys.items()
        if isinstance(table, dict)
    }
    kept = {name: value for name, value in (keys | tables).items() if value != {}}
    heading = f"# One data set, divided by {by.partition(':')[0]}. An edge between two parties is in the files of both."
    return f"{heading}\n{tomlkit.dumps(kept)}"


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

    def owners_of(key: str, columns: list[str]) -> np.ndarray:
        return np.append(owner, -1)[cells.positions(cells.as_ids(tables[key], columns, key)[0], data.ids)]

    holders = {"nodes": [owner]}
    if "edges" in tables:
        holders["edges"] = [owners_of("edges", keys.source), owners_of("edges", keys.target)]
    if "labels" in tables:
        holders["labels"] = [owners_of("labels", keys.id)]
    if "features" in tables:
        holders["features"] = [owners_of("features", listed_node_columns(tables["features"], keys))]
    source, target = holders.get("edges", np.zeros((2, 0), int))

    data_keys = {
        key: getattr(keys, key) for key in DataKeys.model_fields if getattr(keys, key) != getattr(DataKeys(), key)
    }
    data_keys = {key: value for key, value in data_keys.items() if key not in ("encoding", "delimiter")}
    if by.startswith("column:") and (column := by.removeprefix("column:")) not in (
        *keys.id,
        *keys.label,
        keys.split,
    ):
        data_keys["ignore"] = sorted({*keys.ignore, column})
    if owner_column and "edges" in tables:
        data_keys["owner"] = "owner" + "_" * any(column == "owner" for column in tables["edges"].columns)

    with new_folder(out, overwrite=overwrite) as folder:
        files: dict[str, dict[str, str]] = {name: {} for name in names}
        for index, party in enumerate(names):
            for key, ends in holders.items():
                rows = np.flatnonzero(np.any([end == index for end in ends], axis=0))
                part = tables[key].arrow.take(rows)
                if key == "edges" and "owner" in data_keys:
                    far = np.where(source[rows] == index, target[rows], source[rows])
                    part = part.append_column(
                        data_keys["owner"], pa.array([*names, ""]).take(np.where(far < 0, len(names), far))
                    )
                files[party][key] = _write(part, folder / party / key)
        (folder / "job.toml").write_text(_job_text(loaded, data_keys, files, by), encoding="utf-8")
        sizes = dict(zip(names, np.bincount(owner, minlength=len(names)).tolist(), strict=True))
        cut = int(np.sum((source != target) & (source >= 0) & (target >= 0)))
        record = {
            "format": DIVIDED_FORMAT,
            "by": by,
            "seed": loaded.seed,
            "nodes": sizes,
            "edges": len(source),
            "cut_edges": cut,
        }
        (folder / "divided.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
    return Division(out / "job.toml", sizes, len(source), cut)
