"""The whole command on cora with 3 parties, against a plain pooled PyG script with the same model and steps."""

import statistics
import sys
import tempfile
from pathlib import Path

from common import COMMAND, data_folder, divided, measured, settings, whole_job

ROUNDS, REPEATS = 200, int(sys.argv[1]) if len(sys.argv) > 1 else 3

with tempfile.TemporaryDirectory() as folder:
    job = divided(whole_job("cora", folder), 3, 0, folder)
    plain = [sys.executable, Path(__file__).with_name("pooled_pyg.py"), data_folder() / "cora", ROUNDS, 0]
    ours = [COMMAND, "run", job, "--out", Path(folder) / "run", "--overwrite"]
    ours += settings({"training.rounds": ROUNDS, "training.patience": 0})
    programs = {
        "PyG, pooled": plain,
        "PyG, pooled, without dropout on its dense input": [*plain, "--no-input-dropout"],
        "fedweave, `drop`": ours,
        "fedweave, `scores`": [*ours, *settings({"privacy.cross_edges": "scores"})],
    }
    times = [[measured(*program, all_cores=True).seconds for program in programs.values()] for _ in range(REPEATS)]
medians = [statistics.median(column) for column in zip(*times, strict=True)]
print("| Program | Seconds | Against PyG |\n|---|---|---|")
for name, seconds in zip(programs, medians, strict=True):
    print(f"| {name} | {seconds:.1f} | {seconds / medians[0]:.2f} |")
