import os
from pathlib import Path

import pytest

# Tests run in one process for each core, so each, and each command that it starts, gets one thread.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A known secret makes private draws the same on every machine, and keeps the tests out of the home folder.
os.environ["FEDWEAVE_SECRET_FILE"] = str(Path(__file__).with_name("known_secret.json"))


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that FEDWEAVE_DATA names."""
    folder = os.environ.get("FEDWEAVE_DATA")
    if not folder:
        pytest.skip("FEDWEAVE_DATA does not name a folder of the public data sets")
    return Path(folder).resolve()
