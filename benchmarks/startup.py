"""Small jobs from start to exit, beside a Python that only imports what reading a table needs. For an idle machine.

python benchmarks/startup.py [--repeats 5]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from common import COMMAND, data_folder, divided, measured, settings


def commands(folder):
    """By title, for german-credit's 1,000 rows."""
    whole = folder / "whole.toml"
    measured(COMMAND, "init", data_folder() / "german-credit", "--out", whole)
    two, five = (divided(whole, parties, 0, folder) for parties in (2, 5))
    folders = sorted(path for path in two.parent.iterdir() if path.is_dir())
    run = [COMMAND, "run", "--out", folder / "run", "--overwrite"]
    return {
        "Python with NumPy, Arrow and pydantic": [sys.executable, "-c", "import numpy, pyarrow.compute, pydantic.main"],
        "init": [COMMAND, "init", *folders, "--out", folder / "found.toml", "--overwrite"],
        "check": [COMMAND, "check", two],
        "run, 1 party": [*run, whole],
        "run, 2 parties, not sealed": [*run, two, *settings({"privacy.sealed": False})],
        "run, 2 parties": [*run, two],
        "run, 5 parties, not sealed": [*run, five, *settings({"privacy.sealed": False})],
        "run, 5 parties": [*run, five],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    print("| Command | Median seconds | MiB at the peak |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for title, command in commands(Path(folder)).items():
            costs = [measured(*command, all_cores=True) for _ in range(repeats)]
            seconds = statistics.median(cost.seconds for cost in costs)
            print(f"| {title} | {seconds:.2f} | {max(cost.peak_gib for cost in costs) * 1024:.0f} |", flush=True)


if __name__ == "__main__":
    main()
