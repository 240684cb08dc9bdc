"""The desk at which a site's own people hand in queries for a standing job: a folder, with a file for each.

So the site opens no port, and whoever may write its folder may ask.
"""

import json
import os
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedweave.errors import FedweaveError, InputError

DESK_FORMAT = 1
_POLL_SECONDS = 0.005
_PATIENCE = 120
_MINUTE = 60.0
_LARGEST_QUERY = 2**20


class LimitError(InputError):
    """A site's rate limit, or its budget for an id, is used up. `wait` is the seconds until the former is not."""

    def __init__(self, problem: str, wait: float | None = None) -> None:
        super().__init__(problem)
        self.wait = wait


def _put(path: Path, keys: Mapping[str, Any]) -> None:
    """In one step. It need not outlast a crash, and so is not synced."""
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps({"format": DESK_FORMAT, **keys}), encoding="utf-8")
    partial.replace(path)


class Desk:
    """That of one run's model, at the site with this folder or site file."""

    def __init__(self, site: str | os.PathLike[str], run: str) -> None:
        self.site = Path(site).parent if Path(site).is_file() else Path(site)
        self.run = run
        if not run or Path(run).name != run or run.startswith("."):
            raise InputError(f"{run!r} cannot name a run; give the name alone, as in `federation submit --name`")
        self._folder = self.site / "queries" / run
        self.approval = self._folder / "approved"
        """Is there for as long as the owner allows queries."""
        self._card = self._folder / "desk.json"
        self._lock = self._folder / "open.lock"

    @contextmanager
    def opened(self, card: Mapping[str, Any]) -> Iterator[None]:
        """For the job. The system drops the lock with its process, so a desk never seems open in vain."""
        for stale in (*self._folder.glob("*.query"), *self._folder.glob("*.answer")):
            stale.unlink(missing_ok=True)
        _put(self._card, card)
        with FileLock(self._lock):
            yield

    def queries(self) -> Iterator[tuple[str, Any]]:
        """For the job: the number and the row of each that waits, oldest first."""
        for path in sorted(self._folder.glob("*.query")):
            with suppress(FileNotFoundError, ValueError, KeyError):  # Its asker may have given up.
                content = path.read_bytes()
                path.unlink()
                yield path.stem, json.loads(content)["row"]

    def answer(self, number: str, outcome: Mapping[str, Any] | FedweaveError) -> None:
        keys: dict[str, Any]
        if isinstance(outcome, LimitError):
            keys = {"limit": str(outcome), "wait": outcome.wait}
        elif isinstance(outcome, InputError):
            keys = {"problems": outcome.problems}
        else:
            keys = {"failure": str(outcome)} if isinstance(outcome, FedweaveError) else dict(outcome)
        _put(self._folder / f"{number}.answer", keys)

    def wait_for_turn(self, most: int) -> float:
        """The seconds until a limit of so many a minute lets a query pass. If that is zero, this one is counted.

        The times are kept in a file, so that a new job does not bring a new allowance.
        """
        now = time.time()
        path = self._folder / "recent.json"
        times = []
        with suppress(FileNotFoundError, ValueError, KeyError):
            times = [moment for moment in json.loads(path.read_bytes())["times"] if now - _MINUTE < moment <= now]
        if len(times) >= most:
            return times[-most] + _MINUTE - now
        _put(path, {"times": [*times, now]})
        return 0.0

    def withdraw(self) -> None:
        if not self.approval.exists():
            raise InputError(f"{self.site}: no queries of a run named {self.run} are approved here")
        self.approval.unlink()

    def _require_open(self) -> None:
        if self._card.exists():
            try:
                FileLock(self._lock).acquire(timeout=0.02, poll_interval=0.002).lock.release()
            except Timeout:
                return
        raise FedweaveError(
            f"{self.site}: no job takes queries for {self.run} here; only the label holder's site can ask, once "
            f"the submitter has run `fedweave federation stand {self.run} JOB --kit KIT`"
        )

    def card(self) -> dict[str, Any]:
        """The model's `version`, and the `fields` of a row."""
        self._require_open()
        return json.loads(self._card.read_bytes())

    def ask(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Score one id with this site's columns, or with those in its export if the row has only the id.

        Returns `model_version`, `warnings`, and as `prediction` a row of `predictions.csv`.

        Raises:
            InputError: if the row cannot be read, or a party does not hold the id. `LimitError` is one.
            FedweaveError: if the job is not running.
        """
        try:
            size = len(json.dumps(row, ensure_ascii=False).encode())
        except (TypeError, ValueError):
            raise InputError("a row holds only numbers, None and text that is valid Unicode") from None
        if size > _LARGEST_QUERY:
            raise InputError(f"the row has over {_LARGEST_QUERY:,} bytes, which is the limit; leave out other columns")
        if not self._card.exists():
            self._require_open()
        query = self._folder / f"{time.time_ns()}-{secrets.token_hex(4)}.query"
        answer = query.with_suffix(".answer")
        deadline = time.monotonic() + _PATIENCE
        _put(query, {"row": row})
        try:
            while not answer.exists():
                if time.monotonic() > deadline:
                    raise FedweaveError(f"no answer came in {_PATIENCE} s; see {self.site / 'log.txt'}")
                self._require_open()
                time.sleep(_POLL_SECONDS)
            keys = json.loads(answer.read_bytes())
        finally:
            query.unlink(missing_ok=True)
            answer.unlink(missing_ok=True)
        del keys["format"]
        if "limit" in keys:
            raise LimitError(keys["limit"], keys["wait"])
        if "problems" in keys:
            raise InputError(keys["problems"])
        if "failure" in keys:
            raise FedweaveError(keys["failure"])
        return keys
