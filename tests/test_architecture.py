"""What docs/architecture.md says of the source, beyond the import contracts in pyproject.toml."""

import ast
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

import fedweave
from fedweave.features import FEATURES
from fedweave.job.job import Job
from fedweave.job.registry import MODELS, SPECS, TASKS
from fedweave.settings import keys, tables

SOURCE = Path(fedweave.__file__).parent
NAMES = {*TASKS, *MODELS, *(spec.setting for spec in SPECS)}
TABLES = {"model": tables.Model, "training": tables.Training, "privacy": tables.Privacy}


@cache
def modules():
    return {path.relative_to(SOURCE): ast.parse(path.read_bytes()) for path in sorted(SOURCE.rglob("*.py"))}


def feature_at(path):
    return path.parts[1] if path.parts[0] == "features" and len(path.parts) > 2 else None


def found(test, among=lambda path: True):
    """Where the source has a node that passes the test."""
    trees = ((path, tree) for path, tree in modules().items() if among(path))
    return [f"{path}:{node.lineno}" for path, tree in trees for node in ast.walk(tree) if test(node)]


def is_name(node):
    parts = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    return any(isinstance(part, ast.Constant) and part.value in NAMES for part in parts)


def compares_a_name(node):
    if isinstance(node, ast.Compare):
        return any(map(is_name, [node.left, *node.comparators]))
    if isinstance(node, ast.MatchValue):
        return is_name(node.value)
    return isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("task.startswith", "task.endswith"))


@pytest.mark.parametrize("code", ['job.task == "rating"', 'name in ("gcn", "x")', 'job.task.startswith("node")'])
def test_the_search_finds_a_comparison_with_a_name(code):
    assert any(map(compares_a_name, ast.walk(ast.parse(code))))


def test_only_a_feature_compares_the_name_of_a_task_setting_or_model():
    assert found(compares_a_name, lambda path: not feature_at(path)) == []


def key_read(node):
    """The table and key of `job.model.depth`, or of `model.depth`."""
    if not isinstance(node, ast.Attribute):
        return None
    owner = node.value
    table = owner.attr if isinstance(owner, ast.Attribute) else owner.id if isinstance(owner, ast.Name) else None
    return (table, node.attr) if table in TABLES else None


def test_a_features_own_key_is_read_in_that_feature_alone():
    owners = {
        (table, key): spec.__module__.split(".")[2]
        for spec in SPECS
        for table in TABLES.keys() & spec.tables.keys()
        for key in spec.tables[table].model_fields
    }
    reads = [(path, node) for path, tree in modules().items() for node in ast.walk(tree) if key_read(node) in owners]
    assert reads
    assert [f"{path}:{node.lineno}" for path, node in reads if owners[key_read(node)] != feature_at(path)] == []


def test_every_key_that_is_read_from_a_job_exists():
    """The tables let mypy accept any key, since features add theirs as the package loads."""

    def is_unknown(node):
        read = key_read(node)
        if not (read and ast.unparse(node.value).endswith((f"job.{read[0]}", f"config.{read[0]}"))):
            return False
        table = Job.model_fields[read[0]].annotation
        return read[1] not in table.model_fields and not hasattr(table, read[1])

    assert found(is_unknown) == []


def test_every_key_of_a_shared_group_exists():
    groups = [*keys.READERS, *(group for group in vars(keys).values() if isinstance(group, frozenset))]
    paths = {tuple(path.split(".")) for group in groups for path in group}
    assert {(table, key) for table, key in paths if key not in Job.model_fields[table].annotation.model_fields} == set()


def test_only_early_stopping_acts_on_the_patience():
    def reads_it(node):
        return key_read(node) == ("training", "patience")

    readers = {place.partition(":")[0] for place in found(reads_it, lambda path: path.name != "settings.py")}
    assert readers == {str(Path("training/loop.py"))}


def test_one_assignment_to_a_line():
    def is_packed(node):
        if not isinstance(node, ast.Assign):
            return False
        is_parallel = isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)
        is_swap = is_parallel and {*map(ast.unparse, node.targets[0].elts)} == {*map(ast.unparse, node.value.elts)}
        return len(node.targets) > 1 or (is_parallel and not is_swap)

    assert found(is_packed) == []


def test_a_walrus_stands_only_in_a_while_or_a_comprehension():
    def walruses(node):
        return {one for one in ast.walk(node) if isinstance(one, ast.NamedExpr)}

    allowed = set()
    for node in (node for tree in modules().values() for node in ast.walk(tree)):
        if isinstance(node, ast.While):
            allowed |= walruses(node.test)
        elif isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            allowed |= walruses(node)
    assert found(lambda node: isinstance(node, ast.NamedExpr) and node not in allowed) == []


def test_reading_a_job_loads_no_array_library():
    script = "import sys, fedweave.job.files; print({'torch', 'numpy', 'pyarrow'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.slow
@pytest.mark.parametrize("feature", FEATURES)
def test_a_features_tests_pass_without_the_other_features(feature):
    tests = Path(__file__).parent / "features" / feature
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not slow", "--only-feature", feature, tests]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.returncode == 0, done.stdout[-4000:]
