"""Default jobs on one core and on all, in turns. For an idle Linux machine.

python benchmarks/cores.py [CASE ...] [--repeats 3]

Memory is the proportional set size of all processes together, sampled twice a second.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import COMMAND, data_folder, divided, measured, settings

CASES = {
    "credit-default": (5, {"model.name": "mlp"}),
    "cora": (3, {}),
    "tolokers": (3, {"privacy.cross_edges": "sealed"}),
}
"""The number of parties, and the job's keys."""


def memory(process):
    with suppress(psutil.NoSuchProcess):
        return sum(one.memory_full_info().pss for one in [process, *process.children(recursive=True)])
    return 0


def timed(command, cores):
    """The seconds, and the GiB at the peak."""
    start, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["taskset", "-c", ",".join(map(str, cores)), *map(str, command)], **quiet) as run:
        process = psutil.Process(run.pid)
        while run.returncode is None:
            peak = max(peak, memory(process))
            with suppress(subprocess.TimeoutExpired):
                run.wait(0.5)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command)
    return time.perf_counter() - start, peak / 2**30


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    print(f"| Data | One core | {len(cores)} cores | Times as fast |\n|---|---|---|---|")
    for name in options.cases:
        parties, keys = CASES[name]
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            measured(COMMAND, "init", data_folder() / name, "--out", folder / "whole.toml")
            job = divided(folder / "whole.toml", parties, 0, folder)
            command = [COMMAND, "run", job, "--out", folder / "run", "--overwrite", *settings(keys)]
            turns = [(timed(command, cores[:1]), timed(command, cores)) for _ in range(options.repeats)]
        one, many = ([*map(statistics.median, zip(*runs, strict=True))] for runs in zip(*turns, strict=True))
        cells = " | ".join(f"{seconds:.1f} s, {peak:.2f} GiB" for seconds, peak in (one, many))
        print(f"| {name} | {cells} | {one[0] / many[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
