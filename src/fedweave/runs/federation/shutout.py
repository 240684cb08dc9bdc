"""Keeps a running job to the organiser's revocations."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedweave.engines.flare import revocations
from fedweave.engines.flare.kit import SUBMITTER
from fedweave.engines.flare.revocations import RevocationWatch
from fedweave.engines.mailbox import Mailbox
from fedweave.errors import InputError
from fedweave.names import COORDINATOR

REVOKED = "was revoked by the organiser"
_WATCH_SECONDS = 0.2
SECONDS_TO_DISMISS = 3.0
"""How long a site leaves it to the coordinator to give a revoked party up, so that the others can go on."""


def refuse_if_outdated(kit: Path, submitted: float) -> None:
    """A job that was still to start when the list grew may come from a submitter's key that is now revoked."""
    is_suspect = SUBMITTER in revocations.load_revocations(kit).keys.values()
    if is_suspect and (kit / revocations.REVOKED).stat().st_mtime > submitted:
        raise InputError(f"a {SUBMITTER} {REVOKED} while this job waited; submit it again with a valid kit")


@contextmanager
def heeding_revocations(kit: Path, mailbox: Mailbox) -> Iterator[None]:
    """The coordinator gives a revoked party up. A site leaves a job in which a revoked role stays,
    and any that runs when the submitter is revoked.

    Which of a member's keys took part is not known here, so one that loses any is out of the jobs that run then.
    """
    watch = RevocationWatch(kit)
    at_start = watch.current()
    ended = threading.Event()

    def revoked() -> list[str]:
        members = watch.current().members_since(at_start) - mailbox.departures().keys()
        return [role for role in (COORDINATOR, SUBMITTER, *mailbox.parties) if role in members]

    def dismiss() -> None:
        for party in set(revoked()) - {COORDINATOR, SUBMITTER}:
            mailbox.dismiss(party, REVOKED)

    def heed() -> None:
        while not ended.wait(_WATCH_SECONDS):
            if mailbox.name == COORDINATOR:
                dismiss()
            elif revoked() and not ended.wait(SECONDS_TO_DISMISS) and revoked():
                mailbox.close(f"refused: {', '.join(revoked())} {REVOKED}", InputError.exit_status)

    if mailbox.name == COORDINATOR:
        dismiss()
    threading.Thread(target=heed, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
