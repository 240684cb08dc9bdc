"""Tiny roles for a real federation. Each party multiplies a number kept at its home by the round's."""

import os
import sys
from contextlib import suppress

from fedweave.engines.flare.roles import MailboxController, MailboxExecutor
from fedweave.errors import PartyGoneError
from fedweave.names import COORDINATOR


class Coordinator(MailboxController):
    def tap(self, request, home):
        def record(sender, receiver, frame):
            with (home / f"{self.job_id}.relayed").open("a") as file:
                print(sender, receiver, len(frame), file=file)

        return record

    def play(self, request, mailbox, home):
        (self.results / "text.txt").write_text(request["text"]["path"])
        if request.get("fail"):
            raise ValueError("a private value of the coordinator")
        sums = []
        for number in (1, 2):
            answers = []
            for party in mailbox.parties:
                mailbox.send(party, str(number).encode())
            for party in mailbox.parties:
                with suppress(PartyGoneError):
                    answers.append(int(mailbox.receive([party], None)[1]))
            sums.append(sum(answers))
            self.publish({"sums": sums, "torch": "torch" in sys.modules})
            while request.get("hold") and not (home / "go on").exists():
                with suppress(PartyGoneError):
                    mailbox.receive(mailbox.parties, mailbox.now() + 0.05)
        (self.results / "sums.txt").write_text(repr(sums))


class Party(MailboxExecutor):
    def play(self, request, mailbox, home):
        (home / "pid").write_text(str(os.getpid()))
        if request.get("raise") == mailbox.name:
            raise ValueError("a private value of a party")
        if other := request.get("swap", {}).get(mailbox.name):
            mailbox.send(other, mailbox.name.encode() * 100_000)
            (home / "swapped").write_bytes(mailbox.receive([other], None)[1])
        for _ in range(2):
            number = int(mailbox.receive([COORDINATOR], None)[1])
            mailbox.send(COORDINATOR, str(number * int((home / "number").read_text())).encode())


class Unlisted(Coordinator):
    """Is on no allow-list, so it must never be built."""

    def play(self, request, mailbox, home):
        (home / "unlisted").touch()


class UnlistedParty(Party):
    def play(self, request, mailbox, home):
        (home / "unlisted").touch()
