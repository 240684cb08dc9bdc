"""What the benchmarks share: the public data, and the installed command."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import tomlkit

COMMAND = str(Path(sys.executable).with_name("fedweave"))


LABELS = {"give-me-some-credit": {"data.label": "SeriousDlqin2yrs"}}
"""For the data sets whose label `init` cannot guess."""


@dataclass
class Cost:
    seconds: float
    peak_gib: float
    cpu_seconds: float


def data_folder():
    if not os.environ.get("FEDWEAVE_DATA"):
        sys.exit("set FEDWEAVE_DATA to the folder of the public data sets (see docs/results.md)")
    folder = Path(os.environ["FEDWEAVE_DATA"]).resolve()
    if not folder.is_dir():
        sys.exit(f"FEDWEAVE_DATA names {folder}, which is not a folder (see docs/results.md)")
    return folder


def cpu_time():
    """Of this process and of its children that have ended, since a run can hand work to other processes."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def measured(*arguments, all_cores=False):
    """Run a program to its end. The peak is that of its largest process, and on one core a run has no other."""
    environment = os.environ | ({} if all_cores else {"OMP_NUM_THREADS": "1"})
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, arguments)), stdout=output, stderr=output, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            output.seek(0)
            sys.exit(output.read().decode())
    return Cost(
        seconds, usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20), usage.ru_utime + usage.ru_stime
    )


def settings(keys):
    return [part for key, value in keys.items() for part in ("--set", f"{key}={json.dumps(value)}")]


def whole_job(name, folder):
    """A one-party job for a public node data set, with every default."""
    source = data_folder() / name
    files = {
        "nodes": source / "nodes.parquet",
        "edges": source / "edges.csv.gz",
        "features": source / "features.parquet",
    }
    party = {key: str(path) for key, path in files.items() if path.exists()}
    path = Path(folder) / f"{name}.toml"
    path.write_text(tomlkit.dumps({"task": "node-classification", "parties": {"all": party}}))
    return path


def divided(job, parties, seed, folder, by="random"):
    out = Path(tempfile.mkdtemp(dir=folder))
    measured(COMMAND, "split", job, "--parties", parties, "--by", by, "--seed", seed, "--out", out)
    return out / "job.toml"


def run(job, keys, *flags):
    """Returns `result.json`, and the run folder."""
    out = Path(tempfile.mkdtemp(dir=Path(job).parent))
    measured(COMMAND, "run", job, "--out", out, *flags, *settings(keys))
    return json.loads((out / "result.json").read_text()), out


def same_model(result, party=None):
    """The test metrics by arm, where "alone" is the job's own model, whichever model the parties chose."""
    if party:
        own = result["parties"][party]
        return own["test"] | ({"alone": own["alone"]["test"]["job"]} if own["alone"] else {})
    return result["test"] | ({"alone": result["alone_models"]["job"]} if result["alone_models"] else {})
