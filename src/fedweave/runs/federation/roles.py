"""The two classes that FLARE may build."""

from pathlib import Path
from typing import Any

from fedweave.engines.flare.roles import MailboxController, MailboxExecutor
from fedweave.engines.mailbox import Mailbox, Tap
from fedweave.runs.federation.playing import play_coordinator, play_party
from fedweave.runs.federation.recording import recorder
from fedweave.runs.federation.services import Serving


class PartyRole(MailboxExecutor):
    def play(self, request: dict[str, Any], mailbox: Mailbox, home: Path) -> None:
        """The job comes from the coordinator's roll call, which may have filled in an earlier model's settings."""
        play_party(mailbox, home)


class CoordinatorRole(MailboxController):
    def tap(self, request: dict[str, Any], home: Path) -> Tap | None:
        return recorder(home / "recordings" / f"{self.job_id}.frames") if Serving.load(home).record else None

    def play(self, request: dict[str, Any], mailbox: Mailbox, home: Path) -> None:
        play_coordinator(request, mailbox, home, self.results, self.publish, self.submitted)
