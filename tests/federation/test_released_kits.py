"""Kits and sites that 0.2.0 makes work today. They hold keys and a port, so that release is run to make them."""

import os
import subprocess
import sys
from pathlib import Path

import kit
import pytest
from federation.memory import deploy

from fedweave.engines.flare import revoking
from fedweave.errors import InputError
from fedweave.runs.federation import submit
from fedweave.runs.federation.loopback import Loopback
from fedweave.runs.federation.site import SiteHome

pytest.importorskip("nvflare", reason="needs the flare extra")
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("flare")]

RELEASE = "210fe67"
FOUND = """
import pathlib, sys, fedweave
from fedweave.runs.federation.loopback import Loopback
assert pathlib.Path(fedweave.__file__).is_relative_to(pathlib.Path.cwd())
Loopback(pathlib.Path(sys.argv[1]), ["a", "b", "c"])
"""


class Released(Loopback):
    def __init__(self, folder):
        self.kits, self.home, self.submitter = folder / "kits", folder / "coordinator", folder / "kits/submitter"
        self.sites, self._running = {party: folder / party for party in "abc"}, {}


def test_they_train_and_can_be_revoked(tmp_path):
    source = subprocess.run(["git", "archive", RELEASE, "src"], cwd=Path(__file__).parents[2], capture_output=True)
    if source.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "-x"], input=source.stdout, cwd=tmp_path, check=True)
    released = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
    subprocess.run([sys.executable, "-c", FOUND, tmp_path / "old"], cwd=tmp_path, env=released, check=True)
    federation = Released(tmp_path / "old")
    assert "queries_per_minute" not in (federation.sites["a"] / "site.toml").read_text()

    job = deploy(federation, kit.job(kit.toy().parties(), training={"rounds": 2}))
    with federation.running():
        assert submit.submit(job, federation.submitter, "run", compare=False).result.members == ["a", "b", "c"]
        assert SiteHome(federation.sites["a"]).journal.verify().lines > 0
        revoking.revoke(federation.kits / "authority", "submitter")
        revoking.announce_revocations(federation.kits / "authority")
        with pytest.raises(InputError, match="has revoked this certificate of submitter"):
            submit.stop(federation.submitter)
