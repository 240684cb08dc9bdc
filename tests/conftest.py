import os
import sys
from pathlib import Path

import pytest

# Tests run in one process for each core, so each, and each command that it starts, gets one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A known secret makes private draws the same on every machine, and keeps the tests out of the home folder.
os.environ["FEDWEAVE_SECRET_FILE"] = str(Path(__file__).with_name("known_secret.json"))

_SLOW_SHARES = 64


def pytest_addoption(parser):
    parser.addoption(
        "--slow-share", metavar="COMMIT", help="of the slow tests, run those that this commit's hash picks"
    )
    parser.addoption("--only-feature", metavar="NAME", help="behave as if every other feature had been deleted")


def pytest_configure(config):
    kept = config.getoption("only_feature")
    if kept:
        from fedweave import features

        # An entry of None makes the import fail.
        sys.modules.update({f"fedweave.features.{name}": None for name in features.FEATURES if name != kept})
        features.FEATURES = (kept,)


def pytest_collection_modifyitems(config, items):
    commit = config.getoption("slow_share")
    if commit:
        slow = [item for item in items if item.get_closest_marker("slow")]
        left_out = set(slow) - set(slow[int(commit, 16) % _SLOW_SHARES :: _SLOW_SHARES])
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def pytest_runtest_setup(item):
    from fedweave.features import FEATURES

    for mark in item.iter_markers("needs"):
        absent = [name for name in mark.args if name not in FEATURES]
        if absent:
            pytest.skip(f"needs the feature {absent[0]}")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that FEDWEAVE_DATA names."""
    folder = os.environ.get("FEDWEAVE_DATA")
    if not folder:
        pytest.skip("FEDWEAVE_DATA does not name a folder of the public data sets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def founded(tmp_path_factory):
    from fedweave.runs.federation.loopback import Loopback

    return Loopback(tmp_path_factory.mktemp("founded"), list("abcd"))


@pytest.fixture
def federation(founded, tmp_path, monkeypatch):
    """Four sites that know each other and need no approval. Most jobs use the first three."""
    from federation.memory import Memory

    memory = Memory(founded, tmp_path / "federation", monkeypatch)
    yield memory
    memory.close()
