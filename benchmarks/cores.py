"""Default jobs on one core and on all, in turns. For an idle Linux machine.

python benchmarks/cores.py [CASE ...] [--repeats 3]

On all cores, memory is the proportional set size of all processes. It is sampled in a further run, which that slows.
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


def peak_gib(command):
    peak = 0
    with psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        while run.poll() is None:
            peak = max(peak, memory(run))
            time.sleep(0.5)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command)
    return peak / 2**30


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    pinned = ["taskset", "-c", cores[0]]
    print(f"| Data | One core | {len(cores)} cores | Times as fast |\n|---|---|---|---|")
    for name in options.cases:
        parties, keys = CASES[name]
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            measured(COMMAND, "init", data_folder() / name, "--out", folder / "whole.toml")
            job = divided(folder / "whole.toml", parties, 0, folder)
            command = [COMMAND, "run", job, "--out", folder / "run", "--overwrite", *settings(keys)]
            turns = [(measured(*pinned, *command), measured(*command, all_cores=True)) for _ in range(options.repeats)]
            together = peak_gib(command)
        one, many = (statistics.median(cost.seconds for cost in costs) for costs in zip(*turns, strict=True))
        cells = f"{one:.1f} s, {turns[0][0].peak_gib:.2f} GiB | {many:.1f} s, {together:.2f} GiB"
        print(f"| {name} | {cells} | {one / many:.2f} |", flush=True)


if __name__ == "__main__":
    main()
