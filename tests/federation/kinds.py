"""One small job of every kind, gathered from the modules here that run theirs across sites."""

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
    return "-".join([subject, *re.findall(r"\w+", job)])


@cache
def small_jobs():
    paths = sorted(Path(__file__).parent.glob("*_jobs.py"))
    modules = [importlib.import_module(f"federation.{path.stem}") for path in paths]
    return {
        _run_name(module.__name__.split("_")[1], name): SmallJob(keys, getattr(module, "RANDOM", False))
        for module in modules
        for name, keys in module.JOBS.items()
    }
