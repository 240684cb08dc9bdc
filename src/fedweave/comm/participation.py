"""Waiting for the parties' answers when some are late, sit a round out, or have left."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from fedweave.comm.link import Link
from fedweave.errors import PartyGoneError

ABSENT = {"absent": True}
"""The answer of a party that sits a round out."""

Answers = dict[str, dict[str, Any]]


class TooFewError(PartyGoneError):
    """A sum was given up before anything of it was opened."""

    WHY = "too few remain to hide each other's updates (privacy.min_parties)"

    def __init__(self, waiting: str, gone: Iterable[str]) -> None:
        super().__init__(waiting, gone, self.WHY)


class Participation:
    """The coordinator's record of who has left, and of the answers that will come too late to count."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._owed: Counter[tuple[str, str]] = Counter()
        self.gone: set[str] = set()
        self.patience: float | None = None
        """Seconds after which `gather` makes do with those who have answered, if they are enough."""

    def write_off(self, parties: Iterable[str], tag: str) -> None:
        """The next message with this tag from each of these is of no more use."""
        self._owed.update((party, tag) for party in parties)

    def next_answer(self, parties: Collection[str], tag: str, deadline: float | None) -> tuple[str, Any] | None:
        """None at the deadline, or if all have left."""
        try:
            while (arrival := self._link.recv_any(parties, tag, deadline)) and self._owed[arrival[0], tag]:
                self._owed[arrival[0], tag] -= 1
        except PartyGoneError:
            self.gone |= set(parties)
            return None
        return arrival

    def gather(self, parties: Collection[str], tag: str, enough: Callable[[Collection[str]], bool]) -> Answers:
        """The answers that count, in the order of `parties`. They are too few only if no more can come."""
        deadline = None if self.patience is None else self._link.now() + self.patience
        heard = dict(filter(None, (self.next_answer([party], tag, deadline) for party in parties)))
        while late := [party for party in parties if party not in heard and party not in self.gone]:
            if enough([party for party, answer in heard.items() if "absent" not in answer]):
                self.write_off(late, tag)
                break
            heard.update(filter(None, [self.next_answer(late, tag, None)]))
        return {party: heard[party] for party in parties if "absent" not in heard.get(party, ABSENT)}

    def busy(self, *, wait: bool = False) -> set[str]:
        """The parties that are still at work on a round that went on without them."""
        for party, tag in +self._owed:
            with suppress(PartyGoneError):
                while self._owed[party, tag] and self._link.recv_any([party], tag, None if wait else self._link.now()):
                    self._owed[party, tag] -= 1
                continue
            self.gone.add(party)
        return {party for party, _ in +self._owed} - self.gone
