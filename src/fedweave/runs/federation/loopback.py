"""A whole federation on this machine: real processes and mutual TLS, on the loopback address alone."""

import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import tomlkit

from fedweave.engines.flare.authority import create_kits
from fedweave.engines.flare.kit import SUBMITTER
from fedweave.engines.flare.process import Service
from fedweave.names import COORDINATOR
from fedweave.runs.federation.services import join, serve
from fedweave.runs.federation.site import SiteHome, create_site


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
