"""A whole federation on this machine: real processes and mutual TLS, on the loopback address alone."""

import shutil
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from fedweave.engines.flare.authority import create_kits
from fedweave.engines.flare.extra import require_flare
from fedweave.engines.flare.kit import SUBMITTER
from fedweave.engines.flare.process import Service
from fedweave.errors import InputError
from fedweave.job.files import load_job
from fedweave.names import COORDINATOR
from fedweave.progress import Progress, quiet
from fedweave.runs.disclosures import planned_kinds
from fedweave.runs.federation.services import join, serve
from fedweave.runs.federation.site import SiteHome, create_site
from fedweave.store.result import Result

_NAME = "demo"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Loopback:
    """Kits, sites that know each other's fingerprints, and the coordinator's folder, all under `folder`."""

    def __init__(
        self, folder: Path, parties: Sequence[str], *, host: str = "localhost", port: int | None = None
    ) -> None:
        self.kits = folder / "kits"
        self.home = folder / COORDINATOR
        self.submitter = self.kits / SUBMITTER
        create_kits(self.kits, "loopback", parties, host=host, port=port or free_port())
        self.sites = {party: create_site(folder / party, self.kits / party).folder for party in parties}
        fingerprints = {party: SiteHome(site).identity.fingerprint for party, site in self.sites.items()}
        for party in parties:
            self.allow(party, peers={peer: one for peer, one in fingerprints.items() if peer != party}, approval="none")
        self._running: dict[str, ExitStack] = {}

    def allow(self, party: str, **keys: Any) -> None:
        """Set keys of a site file, as its owner would."""
        path = SiteHome(self.sites[party]).file
        document = tomlkit.parse(path.read_text(encoding="utf-8"))
        document.update(keys)
        path.write_text(document.as_string(), encoding="utf-8")

    def start(self, member: str, **options: Any) -> Service:
        stack = ExitStack()
        self._running[member] = stack
        if member == COORDINATOR:
            return stack.enter_context(serve(self.kits / COORDINATOR, self.home, **options))
        return stack.enter_context(join(SiteHome(self.sites[member]), patience=120))

    def kill(self, member: str) -> None:
        """End a member's processes without a goodbye."""
        self._running.pop(member).close()

    @contextmanager
    def running(self, serving: Mapping[str, Any] | None = None) -> Iterator["Loopback"]:
        try:
            self.start(COORDINATOR, **serving or {})
            for party in self.sites:
                self.start(party)
            yield self
        finally:
            for member in reversed(list(self._running)):
                self.kill(member)


def rehearse(job: Path, out: Path, overrides: Mapping[str, Any] | None = None, progress: Progress = quiet) -> Result:
    """Train and predict jointly. Each site's results are kept in `out/sites/NAME`, and all else is removed."""
    require_flare()
    from fedweave.runs.federation.request import data_names
    from fedweave.runs.federation.submit import predict, submit

    loaded = load_job(job, overrides, anchor=False)
    if loaded.topology == "peers":
        raise InputError('a rehearsal reports the coordinator\'s totals, which topology = "peers" has none of')
    if loaded.simulates_devices:
        raise InputError("[devices] is a simulation on one machine, and has no sites to start; leave out --distributed")
    with tempfile.TemporaryDirectory(prefix="fedweave-") as scratch:
        progress("starting the coordinator and the sites", 0, 1)
        federation = Loopback(Path(scratch), list(loaded.parties))
        kinds = [one.value for one in planned_kinds(loaded)]
        for name, party in loaded.parties.items():
            paths = (path for source in party.files().values() for path in data_names(source))
            files = {path: str(job.absolute().parent / path) for path in paths}
            federation.allow(name, data=files, disclose=kinds, models=loaded.own_code)
        with federation.running({"models": loaded.own_code}):
            result = submit(loaded, federation.submitter, _NAME, out, progress=progress).result
            predict(_NAME, loaded, federation.submitter, _NAME, progress=progress)
        for name, site in federation.sites.items():
            shutil.copytree(site / "runs" / _NAME, out / "sites" / name)
            shutil.copytree(site / "predictions" / _NAME, out / "sites" / name / "joint-prediction")
    assert result is not None
    return result
