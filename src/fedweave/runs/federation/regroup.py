"""Takes a party back into a run that went on without it.

FLARE cannot add a site to a running job. So once the site answers again, the coordinator saves its
checkpoint and submits the run anew with `resume`; the party is in the very next round, with fresh keys.
The lookout is a process of its own, since FLARE's admin session cannot share one with a running job.
"""

import json
import os
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from fedweave.engines.flare.kit import load_kit
from fedweave.engines.flare.session import open_session
from fedweave.engines.mailbox import Mailbox
from fedweave.errors import FedweaveError
from fedweave.runs.federation.request import CONTROLLER, EXECUTOR, Request, mailbox_settings

MOST_REGROUPINGS = 20
"""A party that keeps failing must not keep a run from ending."""

_RETURNED = "returned"


class Lookout:
    def __init__(self, kit: str, request: Request, mailbox: Mailbox) -> None:
        self._kit = kit
        self._request = request
        self._mailbox = mailbox
        self._awaited: list[str] = []
        self._process: subprocess.Popen[str] | None = None
        self._scratch = tempfile.TemporaryDirectory(prefix="fedweave-")
        """For the lookout's session, which is killed before it can tidy up."""

    def has_returned(self, absent: Sequence[str]) -> bool:
        """Never waits. A party that left of its own accord, with a goodbye, is not looked for."""
        left = self._mailbox.departures()
        awaited = [party for party in absent if party in left and left[party].status is None]
        if not awaited or self._request.regroupings >= MOST_REGROUPINGS:
            return False
        if awaited != self._awaited or self._process is None or self._process.poll() is not None:
            self._end_process()
            command = [sys.executable, "-P", "-m", __name__, self._kit, *awaited]
            self._awaited = awaited
            environment = os.environ | {"TMPDIR": self._scratch.name}
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
            )
        output = self._process.stdout
        assert output is not None
        return bool(select.select([output], [], [], 0)[0]) and output.readline().strip() == _RETURNED

    def hand_over(self) -> str:
        """Submit the job that goes on with the run, and return its id."""
        assert self._process is not None
        request = self._request.model_copy(update={"resume": True, "regroupings": self._request.regroupings + 1})
        successor, _ = self._process.communicate(request.model_dump_json())
        if self._process.returncode:
            raise FedweaveError("a party came back, but the run could not be submitted anew; submit it with --resume")
        return successor.strip()

    def close(self) -> None:
        self._end_process()
        self._scratch.cleanup()

    def _end_process(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


def _look_out(kit: Path, awaited: list[str]) -> None:
    answers = sys.stdout
    sys.stdout = sys.stderr
    with open_session(load_kit(kit)) as session:
        while not session.reachable(awaited):
            if select.select([sys.stdin], [], [], 0)[0]:
                return  # The coordinator has ended.
            time.sleep(1)
        print(_RETURNED, file=answers, flush=True)
        text = sys.stdin.read()
        if text:
            keys = json.loads(text)
            job = Request.checked(keys).checked_job()
            roles = {"controller": CONTROLLER, "executor": EXECUTOR, "title": keys["name"]}
            print(session.submit(keys, list(job.parties), mailbox_settings(job), **roles), file=answers, flush=True)


if __name__ == "__main__":
    _look_out(Path(sys.argv[1]), sys.argv[2:])
