import ast
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def reproduce(*arguments, **variables):
    command = [sys.executable, BENCHMARKS / "reproduce.py", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)


def listed(*flags):
    return set(re.findall(r"(?m)^(.+?): .*?(benchmarks/\S+)", reproduce("--list", *flags).stdout))


def imports(script):
    nodes = ast.walk(ast.parse(script.read_text(encoding="utf-8")))
    return [(node.module, one.name) for node in nodes if isinstance(node, ast.ImportFrom) for one in node.names]


def exists(module, name):
    if (script := BENCHMARKS / f"{module}.py").exists():
        return bool(re.search(rf"^((def|class) {name}\b|{name} =)", script.read_text(encoding="utf-8"), re.MULTILINE))
    package = module.partition(".")[0]
    if package != "fedweave":
        return (BENCHMARKS.parent / "tests" / package).is_dir() or bool(importlib.util.find_spec(package))
    return hasattr(importlib.import_module(module), name) or bool(importlib.util.find_spec(f"{module}.{name}"))


def test_what_the_benchmarks_import_exists():
    wanted = [(script.name, *one) for script in BENCHMARKS.glob("*.py") for one in imports(script)]
    assert ("aggregation.py", "common", "data_folder") in wanted
    assert [one for one in wanted if not exists(*one[1:])] == []


def test_the_short_form_runs_scripts_of_the_sections_that_it_names():
    short, whole = listed("--short"), listed()
    assert short
    assert short <= whole


@pytest.mark.parametrize("folder", ["", "no-such-folder"])
def test_the_benchmarks_do_not_start_without_their_data(folder):
    done = reproduce("--short", FEDWEAVE_DATA=folder)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r".*FEDWEAVE_DATA.*\n", done.stderr)
