"""What a site remembers of one run or prediction, however that ends: its inputs, its approval and its ledger.

The record is on the disk before any new kind, receiver or topic leaves. Syncing it for every message would
slow a run, so the counts in between go to a second, unsynced file, which outlives a crash of the process.
"""

import json
import time
from contextlib import suppress
from typing import IO, Any

from fedweave.core.ledgers import reopened_gate, traffic
from fedweave.errors import RefusalError
from fedweave.runs.federation.request import Request
from fedweave.runs.federation.site import SiteHome
from fedweave.store.account import Account
from fedweave.store.checksum import is_first_format, verify, with_checksum
from fedweave.store.folder import write_text

RECORD_FORMAT = 2
_FIRST_KEYS = {"format", "approved", "identity", "ledger"}
_SYNC_SECONDS = 5


class RunRecord:
    def __init__(self, home: SiteHome, request: Request) -> None:
        self._path = home.folder / "ledgers" / f"{request.action}-{request.name}.json"
        self._counts_path = self._path.with_suffix(".counts")
        self._resumed = request.resume and request.action == "train"
        if self._resumed and not self._path.exists():
            raise RefusalError(f"it has no record of {request.name} to hold its data against; start the run afresh")
        keys = self._load() if self._resumed else {}
        self.identity: dict[str, Any] = keys.get("identity", {})
        self.approved: str | None = keys.get("approved")
        """The summary that was agreed to."""
        self.gate = reopened_gate(home.kit.member, (), keys.get("ledger"))
        self.account = Account(self._path.with_suffix(".budget"))
        if self._resumed and self._path.with_suffix(".budget").exists():
            self.account.restore()
        elif self.identity.get("privacy.epsilon"):
            raise RefusalError(f"it has lost its record of what {request.name} has spent; start the run afresh")
        self._counts: IO[bytes] | None = None
        self._synced = (0.0, 0)

    def start(self, identity: dict[str, Any]) -> None:
        """From now on the record follows the gate. That of an abandoned run of this name is set aside."""
        if self._path.exists() and not self._resumed:
            with suppress(RefusalError):  # A damaged one is set aside as it is.
                write_text(self._path, json.dumps(with_checksum(self._load() | {"format": RECORD_FORMAT}), indent=1))
            self._path.rename(self._path.with_suffix(f".{time.time_ns()}.json"))
            self._counts_path.unlink(missing_ok=True)
        self.identity = identity
        if "privacy.epsilon" in identity:
            self.account.save()
        self._sync()
        self._counts = self._counts_path.open("wb", buffering=0)
        self.gate.on_entry = self._follow

    def close(self) -> None:
        if self._counts:
            self._sync()
            self._counts.close()
            self._counts_path.unlink()

    def _load(self) -> dict[str, Any]:
        try:
            keys = json.loads(self._path.read_bytes())
            if not is_first_format(keys, _FIRST_KEYS):
                verify(keys)
        except ValueError:
            raise RefusalError(f"its record {self._path.name} is damaged; start the run afresh") from None
        with suppress(OSError, ValueError):
            counts = json.loads(self._counts_path.read_bytes())
            keys["ledger"] = max(keys["ledger"], counts, key=lambda one: sum(e["messages"] for e in one["disclosed"]))
        return keys

    def _ledger(self) -> dict[str, Any]:
        return traffic({self.gate.role: self.gate})[self.gate.role].model_dump()

    def _topics(self) -> int:
        return sum(len(entry.topics) for entry in self.gate.ledger.values())

    def _sync(self) -> None:
        keys = {"format": RECORD_FORMAT, "approved": self.approved, "identity": self.identity, "ledger": self._ledger()}
        write_text(self._path, json.dumps(with_checksum(keys), indent=1))
        self._synced = time.monotonic(), self._topics()

    def _follow(self) -> None:
        assert self._counts is not None
        if time.monotonic() - self._synced[0] > _SYNC_SECONDS or self._topics() != self._synced[1]:
            self._sync()
        else:
            self._counts.seek(0)  # A ledger only grows, so each text covers the one before.
            self._counts.write(json.dumps(self._ledger()).encode())
