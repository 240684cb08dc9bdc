"""100 parties on mnist, 10 a round and without masks, beside a bare loop and Flower. For an idle Linux machine.

python -m venv /tmp/flower && /tmp/flower/bin/pip install torch "flwr[simulation]"
python benchmarks/speed/compare.py --flower /tmp/flower/bin/python
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import bare
import numpy as np
import pyarrow.parquet

import fedweave

HERE = Path(__file__).resolve().parent
ADOPT_ORPHANS = 36
"""`PR_SET_CHILD_SUBREAPER`, so that Ray's last processes can be waited for."""
SETTINGS = {
    "privacy.secure_aggregation": False,
    "training.parties_per_round": bare.CHOSEN,
    "training.batch_size": bare.BATCH,
    "training.learning_rate": bare.RATE,
    "training.local_epochs": 1,
    "training.validation": 0,
}


def prepare(folder):
    """The parties' folders, and the same division as arrays."""
    fedweave.init([Path(os.environ["FEDWEAVE_DATA"]) / "mnist"], folder / "whole.toml")
    names = fedweave.split(folder / "whole.toml", folder / "parts", parties=bare.PARTIES).nodes
    rows = pyarrow.concat_tables(
        pyarrow.parquet.read_table(folder / "parts" / name / "images.parquet") for name in names
    )
    arrays = {
        "pixels": np.stack(
            [np.frombuffer(one[-784:], np.uint8).reshape(28, 28, 1) for one in rows["image"].to_pylist()]
        ),
        "labels": rows["label"].to_numpy().astype(np.int64),
        "party": np.repeat(np.arange(bare.PARTIES), list(names.values())),
        "tested": rows["split"].to_numpy() == "test",
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def offline(folder):
    """Even without usage statistics, Ray asks cloud metadata services where it runs, unless it finds this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(folder),
        "PYTHONPATH": str(HERE),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def timed(command, environment):
    """The output and the wall seconds. CPU time would miss those of Ray's workers that nobody waits for."""
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), env=os.environ | environment, capture_output=True, text=True)
    wall = time.perf_counter() - start
    if done.returncode:
        sys.exit(done.stderr[-4000:])
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return done.stdout, wall


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flower", metavar="PYTHON", help="the interpreter of Flower's environment")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--cores", type=int, default=1)
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(ADOPT_ORPHANS, 1, 0, 0, 0)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    with tempfile.TemporaryDirectory() as name:
        prepare(folder := Path(name))
        threads, keys = {"OMP_NUM_THREADS": str(options.cores)}, SETTINGS | {"training.rounds": options.rounds}
        ours = [sys.executable, "-m", "fedweave", "run", folder / "parts/job.toml", "--out", folder / "run"]
        programs = {
            "bare loop": ([sys.executable, HERE / "bare.py", folder, options.rounds], threads),
            "fedweave": (ours + [f"--set={key}={json.dumps(value)}" for key, value in keys.items()], threads),
        }
        if options.flower:
            command = [options.flower, HERE / "flower.py", folder, options.rounds]
            programs["Flower"] = command, offline(folder) | {"OMP_NUM_THREADS": "1"}
        for title, program in programs.items():
            output, wall = timed(*program)
            if title == "fedweave":
                accuracy = json.loads((folder / "run/result.json").read_text())["test"]["federated"]["accuracy"]
            else:
                accuracy = float(next(line for line in output.splitlines() if line.startswith("accuracy")).split()[1])
            print(f"{title}: {wall:.1f} s, accuracy {accuracy:.4f}", flush=True)


if __name__ == "__main__":
    main()
