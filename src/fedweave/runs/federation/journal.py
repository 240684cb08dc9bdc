"""A site's journal of approvals and disclosures: a line of JSON for each event, which is only ever appended to.

Each line holds the hash of the one before and a signature of the site's identity key. A second file, the head, says
under that key how many lines there are, so that the loss of the last ones shows too.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from filelock import FileLock

from fedweave.crypto.keys import Identity, labelled
from fedweave.errors import FedweaveError, InputError
from fedweave.store.checksum import digest
from fedweave.store.folder import write_bytes

JOURNAL = "journal.jsonl"
JOURNAL_FORMAT = 1
_HEAD = "journal.head"
_GAP = "gap"
"""The event that stands for a head that was missing or false when the next line was due."""


class Head(NamedTuple):
    lines: int
    hash: str
    """Of the last line."""
    size: int
    """Of the file, in bytes."""

    def after(self, line: bytes) -> "Head":
        return Head(self.lines + 1, digest(line), self.size + len(line))


_EMPTY = Head(0, "", 0)


class BrokenJournalError(FedweaveError):
    """The journal is not as the site wrote it."""


class Journal:
    def __init__(self, folder: Path, identity: Identity) -> None:
        self.path = folder / JOURNAL
        self._head = folder / _HEAD
        self._identity = identity
        self._lock = folder / "journal.lock"

    def add(self, event: str, **facts: Any) -> None:
        """It is on the disk when this returns."""
        with FileLock(self._lock), self.path.open("a+b") as file:
            size = file.tell()
            head = self._stored_head()
            events = [{"event": event, **facts}]
            if head or not self._head.exists():
                torn = self._torn(file, head or _EMPTY)
                if torn:
                    size = file.truncate(size - torn)
                    events.insert(0, {"event": "torn", "bytes": torn})
            if head is None and (size or self._head.exists()):
                file.seek(0)
                lines = file.readlines()
                head = Head(len(lines), digest(lines[-1]) if lines else "", size)
                events.insert(0, {"event": _GAP})
            head = head or _EMPTY
            file.seek(head.size)
            with suppress(BrokenJournalError):  # A process may have died between a line and its head.
                for line in file.readlines():
                    head = self._following(head, line)[0]
            for keys in events:
                stamp = {"line": head.lines + 1, "time": datetime.now(UTC).isoformat(timespec="seconds")}
                line = self._signed({"format": JOURNAL_FORMAT, **stamp, **keys, "previous": head.hash}, "line")
                file.write(line)
                head = head.after(line)
            file.flush()
            os.fsync(file.fileno())
            write_bytes(self._head, self._signed({"format": JOURNAL_FORMAT, **head._asdict()}, "head"))

    @staticmethod
    def _torn(file: IO[bytes], head: Head) -> int:
        """The bytes of a last line that a crash or a full disk left unfinished, beyond all that the head covers."""
        file.seek(head.size)
        return len(file.read().rpartition(b"\n")[2])

    def events(self) -> Iterator[dict[str, Any]]:
        """Up to the first line that is not as it was written, at which `BrokenJournalError` is raised."""
        return (keys for _, keys in self._chain())

    def verify(self, earlier: str | None = None) -> Head:
        """Raises `BrokenJournalError`, which names the first line that is amiss.

        Args:
            earlier: the hash that an earlier call gave. It shows a journal that was put back, or written anew.
        """
        with FileLock(self._lock):
            stored = self._stored_head()
            size = self.path.stat().st_size if self.path.exists() else 0
            has_head = self._head.exists()
            if size and (stored or not has_head):
                with self.path.open("rb") as file:
                    size -= self._torn(file, stored or _EMPTY)
        head = _EMPTY
        awaited = {stored.hash if stored else None, earlier}
        for head, keys in self._chain(size):
            awaited.discard(head.hash)
            if keys["event"] == _GAP:
                raise BrokenJournalError(
                    f"{self.path} line {head.lines}: {_HEAD} was missing or false on {keys['time']}, so lines "
                    "before this one may have been cut off"
                )
        if stored is None and (size or has_head):
            raise BrokenJournalError(f"{self._head}: is missing or false, so the last lines may have been cut off")
        if stored and stored.hash in awaited:
            raise BrokenJournalError(f"{self.path}: ends at line {head.lines}, but {stored.lines} were written")
        if earlier and earlier in awaited:
            raise BrokenJournalError(f"{self.path}: no line has the hash {earlier}; it was put back or written anew")
        return head

    def _chain(self, size: float = float("inf")) -> Iterator[tuple[Head, dict[str, Any]]]:
        head = _EMPTY
        if self.path.exists():
            with self.path.open("rb") as file:
                while head.size < size and (line := file.readline()):
                    head, keys = self._following(head, line)
                    yield head, keys

    def _following(self, head: Head, line: bytes) -> tuple[Head, dict[str, Any]]:
        place = f"{self.path} line {head.lines + 1}"
        keys = self._opened(line, "line")
        if keys is None:
            raise BrokenJournalError(f"{place}: was changed, or is not signed by this site's identity key")
        if keys["format"] > JOURNAL_FORMAT:
            raise InputError(f"{place}: is from a later fedweave; upgrade this one")
        if (keys["line"], keys["previous"]) != (head.lines + 1, head.hash):
            raise BrokenJournalError(
                f"{place}: does not follow the one before; it was written as line {keys['line']}, and lines have "
                "been removed or moved"
            )
        return head.after(line), keys

    def _stored_head(self) -> Head | None:
        keys = self._opened(self._head.read_bytes(), "head") if self._head.exists() else None
        return Head(*(keys[name] for name in Head._fields)) if keys else None

    def _signed(self, keys: dict[str, Any], purpose: str) -> bytes:
        signature = self._identity.sign(labelled("journal", purpose, json.dumps(keys)))
        return json.dumps(keys | {"signature": signature.hex()}).encode() + b"\n"

    def _opened(self, line: bytes, purpose: str) -> dict[str, Any] | None:
        """None unless these are the very bytes that `_signed` gave."""
        try:
            keys = json.loads(line)
            if json.dumps(keys).encode() + b"\n" != line:
                return None
            signature = keys.pop("signature")
            key = Ed25519PublicKey.from_public_bytes(self._identity.public)
            key.verify(bytes.fromhex(signature), labelled("journal", purpose, json.dumps(keys)))
        except (ValueError, KeyError, TypeError, AttributeError, InvalidSignature):
            return None
        return keys if signature == bytes.fromhex(signature).hex() else None
