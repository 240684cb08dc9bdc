import pytest
from federation.memory import Memory

from fedweave.runs.federation.loopback import Loopback


@pytest.fixture(scope="session")
def founded(tmp_path_factory):
    return Loopback(tmp_path_factory.mktemp("founded"), list("abcd"))


@pytest.fixture
def federation(founded, tmp_path, monkeypatch):
    """Four sites that know each other and need no approval. Most jobs use the first three."""
    memory = Memory(founded, tmp_path / "federation", monkeypatch)
    yield memory
    memory.close()
