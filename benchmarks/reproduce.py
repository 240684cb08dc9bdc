"""Runs every command that docs/results.md names, or those of the sections whose titles hold one of the given words.

python benchmarks/reproduce.py [WORD ...] [--short] [--list]
"""

import argparse
import re
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

from common import cpu_time, data_folder

ROOT = Path(__file__).parents[1]

SHORT = [
    ("The default model", "defaults.py credit-default bace cora --seeds 0"),
    ("Sealed graphs", "sealed.py tolokers cora --seeds 0"),
    ("Sealed vertical jobs", "sealed_vertical.py credit-default cora --seeds 0"),
    ("Alone, and the verdict", "alone.py german-credit --seeds 0"),
    ("Credit scoring", "credit.py german"),
    ("Vertical networks", "alignment.py"),
    ("Reading files", "reading.py"),
    ("Nodes", "quality.py cora:3 --seeds 1"),
    ("NodeFormer", "nodeformer_quality.py defaults --data cora --seeds 1"),
    ("NodeFormer", "nodeformer_step.py --threads 1 --steps 3"),
    ("Ratings", "recommend.py quality --data douban --case masks"),
    ("Forecasting", "traffic.py sums-3"),
    ("Differential privacy", "privacy.py canary"),
    ("The audit", "audit.py links"),
    ("Time and memory", "startup.py --repeats 1"),
    ("Time and memory", "large_tables.py --transactions 2000000 --accounts 20000"),
    ("Time and memory", "many_parties.py"),
    ("Scoring one row", "serving.py boosted-trees"),
]
"""Few seeds and small cases of the main claims, each with the section that has its figures."""

EXTRAS = {
    "dev": "opacus",
    "chem": "rdkit",
    "dp": "dp_accounting",
    "flare": "nvflare",
    "large": "duckdb",
    "serve": "fastapi",
    "onnx": "onnxruntime",
}
"""Each with a module that it brings."""


def commands():
    """Each with the title of its section."""
    for section in (ROOT / "docs" / "results.md").read_text(encoding="utf-8").split("\n## ")[1:]:
        for command in dict.fromkeys(re.findall(r"`((?:\w+=\S+ )?python benchmarks/[^`]+)`", section)):
            yield section.partition("\n")[0], " ".join(command.split())


def require_extras():
    if missing := [extra for extra, module in EXTRAS.items() if not find_spec(module)]:
        sys.exit(f"the benchmarks need further extras: pip install '.[{','.join(missing)}]', or use `make bench`")


def succeeds(command):
    began, spent = time.perf_counter(), cpu_time()
    status = subprocess.call(["sh", "-c", command.replace("python", '"$0"', 1), sys.executable], cwd=ROOT)
    outcome = "Failed after" if status else "Took"
    print(f"{outcome} {time.perf_counter() - began:.0f} s, with {cpu_time() - spent:.0f} s of CPU time\n", flush=True)
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--short", action="store_true", help="a few seeds and small cases of the main claims")
    parser.add_argument("--list", action="store_true", help="only print the commands")
    options = parser.parse_args()
    listed = [(title, f"python benchmarks/{rest}") for title, rest in SHORT] if options.short else list(commands())
    chosen = [one for one in listed if any(word.lower() in one[0].lower() for word in options.words or [""])]
    if not chosen:
        parser.error(f"the sections are: {'; '.join(dict(listed))}")
    if options.list:
        print(*(f"{title}: {command}" for title, command in chosen), sep="\n")
        return
    require_extras()
    if not options.words:  # Some sections need no data.
        data_folder()
    began, failed = time.perf_counter(), []
    for title, command in chosen:
        print(f"{title}: {command}", flush=True)
        if not succeeds(command):
            failed.append(command)
    print(f"In all: {(time.perf_counter() - began) / 60:.1f} minutes, with {cpu_time() / 60:.1f} of CPU time")
    sys.exit("\n".join(["These failed:", *failed]) if failed else 0)


if __name__ == "__main__":
    main()
