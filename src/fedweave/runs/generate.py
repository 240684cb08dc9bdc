"""Draws new graphs from the model of a finished run. No party's data is read, and nothing is sent."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from fedweave.data.chemistry import require_rdkit
from fedweave.data.collection import FORM, MOLECULES
from fedweave.errors import InputError
from fedweave.job.job import Job
from fedweave.job.registry import SPECS, feature_of
from fedweave.runs.earlier import find_models, trained_spec
from fedweave.runs.predict import as_trained
from fedweave.store.folder import check_target, locking_out, new_folder
from fedweave.store.predictions import write_csv

GENERATED_FORMAT = 1
_MOST = 10**6


@dataclass(frozen=True)
class Generated:
    model_version: str
    graphs: int
    nodes: int
    edges: int
    molecules: int | None
    """How many of the graphs RDKit accepts, where the model was trained on molecules."""


@locking_out
def generate(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    count: int = 100,
    seed: int = 0,
    overwrite: bool = False,
) -> Generated:
    """Write `graphs.csv`, `nodes.csv` and `edges.csv` under `out`.

    Args:
        run: a run folder of the task "graph-generation", or just one party's model folder.
        seed: the same seed and count give the same graphs.
    """
    run = Path(run)
    out = Path(out)
    if not 1 <= count <= _MOST or seed < 0:
        raise InputError(f"--count must be from 1 to {_MOST:,}, and --seed at least 0")
    model = find_models(run, [])[1]
    task = model.settings["task"]
    if not trained_spec(model).generates:
        tasks = " or ".join(f'"{one}"' for spec in SPECS if spec.generates for one in spec.tasks)
        raise InputError(f"{run}: the model was trained for {task}; train with task = {tasks}")
    check_target(out, overwrite=overwrite, inputs=[run])
    molecules = model.schema.facts[FORM] == MOLECULES
    if molecules:
        require_rdkit()
    files = dict.fromkeys(["table"] if molecules else ["graphs", "nodes", "edges"], "")
    job = as_trained(Job(task=task, parties={"sampler": files}), {"sampler": model}, local=True)
    feature = feature_of(job)
    keys = job.party("sampler")
    tables = feature.sample(feature.load(model), keys, count, seed)
    accepted = count - tables["graphs"][keys.smiles].null_count if molecules else None
    generated = Generated(model.version(), count, len(tables["nodes"]), len(tables["edges"]), accepted)
    with new_folder(out, overwrite=overwrite) as folder:
        for name, table in tables.items():
            write_csv(table, folder / f"{name}.csv")
        record = {"format": GENERATED_FORMAT, "seed": seed} | vars(generated)
        (folder / "generated.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
    return generated
