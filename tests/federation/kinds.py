"""One small job of every kind, gathered from the test modules that run theirs across sites."""

import importlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple


class SmallJob(NamedTuple):
    keys: Callable[[], dict]
    has_noise: bool


def _run_name(subject, job):
    return "-".join(re.findall(r"[^\W_]+", f"{subject} {job}"))


@cache
def small_jobs():
    tests = Path(__file__).parents[1]
    paths = [*tests.glob("federation/test_*_jobs.py"), *tests.glob("features/*/test_*across_machines.py")]
    jobs = {}
    for path in sorted(paths):
        module = importlib.import_module(".".join(path.relative_to(tests).with_suffix("").parts))
        subject = path.parent.name if path.stem == "test_across_machines" else path.stem.split("_")[1]
        for name, keys in module.JOBS.items():
            jobs[_run_name(subject, name)] = SmallJob(keys, getattr(module, "RANDOM", False))
    return jobs
