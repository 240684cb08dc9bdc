"""How roles with state of their own go on together after a stop.

Each role of a loop saves its state at the same rounds, and keeps its last few snapshots. A resumed run begins with a
vote: the roles list what they have, and each loop goes on from the newest round that all its roles have. A loop
without such a round starts again. What was spent of a privacy budget is in the `Account`, which never goes back.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.names import COORDINATOR
from fedweave.store.account import Account
from fedweave.store.checkpoint import Checkpoint
from fedweave.store.snapshots import Mark, Snapshots, State

SAVED = "the rounds that were saved"
HAS_SAVED = "that a round is saved"

Holding = tuple[str, Collection[Mark]]
"""A role, and the marks of its snapshots. Among peers each copy of the coordinator has its own."""

_KEPT = 3
"""A role can be one save ahead of another, and a little more where it waits only for some of them."""


def attributes(owner: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}


def set_attributes(owner: object, values: State) -> None:
    for name, value in values.items():
        setattr(owner, name, value)


def newest_common(holdings: Sequence[Holding]) -> list[Mark]:
    """For each loop, the newest mark that all its roles hold."""

    def is_common(mark: Mark) -> bool:
        return all(mark in marks for role, marks in holdings if role in mark.roles)

    offered = {mark for _, marks in holdings for mark in marks if mark.roles}
    return list({mark.loop: mark for mark in sorted(filter(is_common, offered))}.values())


@dataclass(frozen=True)
class Resumption:
    """One role's means to stop and go on. The default stores nothing."""

    snapshots: Snapshots = field(default_factory=Snapshots)
    attempt: str = ""
    """The same at all roles, and new at each start."""
    resumed: bool = False
    account: Account = field(default_factory=Account)
    on_save: Callable[[], None] = lambda: None
    """Called when a loop is saved, at its first party and at the coordinator. It keeps the ledgers."""
    agreed: dict[str, Mark] = field(default_factory=dict)
    """By loop, where the run goes on."""

    def loop(self, role: str, name: str, roles: Sequence[str], every: int, last: int | None = None) -> "SavedLoop":
        """All `roles` make the same. It is saved in every so many rounds, and in the `last`."""
        return SavedLoop(self, role, name, tuple(roles), every, last)

    def offer(self) -> list[Mark]:
        return sorted(mark for mark in self.snapshots.marks if mark.roles)

    def settle(self, marks: Iterable[Mark]) -> None:
        self.agreed.update({mark.loop: mark for mark in marks})
        for mark in self.offer():
            if mark != self.agreed.get(mark.loop):
                self.snapshots.remove(mark)


@dataclass(frozen=True)
class SavedLoop:
    """One role's side."""

    resumption: Resumption
    role: str
    name: str
    roles: tuple[str, ...]
    every: int
    last: int | None
    runs_ahead: bool = False
    """Whether the role may not wait for the others, so that any of its snapshots could be the one that they need."""

    @property
    def mark(self) -> Mark | None:
        """Where the loop goes on, if it does not start at its beginning."""
        return self.resumption.agreed.get(self.name)

    @property
    def first_round(self) -> int:
        return self.mark.round if self.mark else 0

    def restored(self) -> State | None:
        return self.mark and self.resumption.snapshots.load(self.mark)

    def is_new(self, number: int) -> bool:
        """Whether saves are stored, and this round comes after the one that the loop went on from."""
        return self.resumption.snapshots.folder is not None and number > self.first_round

    def is_due(self, number: int) -> bool:
        return self.is_new(number) and (number % self.every == 0 or number == self.last)

    def save_if_due(self, number: int, state: Callable[[], State]) -> None:
        if self.is_due(number):
            self.save(number, state())

    def save(self, number: int, state: State) -> None:
        snapshots = self.resumption.snapshots
        snapshots.save(Mark(self.name, number, self.resumption.attempt, self.roles), state)
        for mark in () if self.runs_ahead else snapshots.of(self.name)[:-_KEPT]:
            snapshots.remove(mark)
        if self.role in (COORDINATOR, self.roles[0]):
            self.resumption.on_save()

    def confirm(self, link: Link, leader: str) -> None:
        """All roles call this after a save. The `leader` waits for it, so that no role falls further behind."""
        if self.role != leader:
            link.send(leader, Kind.SEALED, HAS_SAVED, {})
            return
        for role in (role for role in self.roles if role != leader):
            link.recv(role, HAS_SAVED)


def _marks(message: State, key: str = "marks") -> list[Mark]:
    return list(map(Mark.from_json, message[key]))


def vote(link: Link, resumption: Resumption) -> None:
    """Every role calls this at once."""
    if link.name == COORDINATOR:
        holdings = [(party, _marks(link.recv(party, SAVED))) for party in link.parties]
        marks = newest_common([(COORDINATOR, resumption.offer()), *holdings])
        for party in link.parties:
            link.send(party, Kind.SCHEMA, SAVED, {"marks": [mark for mark in marks if party in mark.roles]})
    else:
        onward = [(Kind.SCHEMA, peer) for peer in link.peers]
        link.send(COORDINATOR, Kind.SCHEMA, SAVED, {"marks": resumption.offer()}, onward=onward)
        marks = _marks(link.recv(COORDINATOR, SAVED))
    resumption.settle(marks)


def vote_among_peers(link: Link, own: Resumption, copy: Resumption) -> None:
    """Every party calls this at once, for itself and for its copy of the coordinator."""
    for peer in link.peers:
        link.send(peer, Kind.SCHEMA, SAVED, {"marks": own.offer(), "copy": copy.offer()})
    holdings = [(link.name, own.offer()), (COORDINATOR, copy.offer())]
    for peer in link.peers:
        message = link.recv(peer, SAVED)
        holdings += [(peer, _marks(message)), (COORDINATOR, _marks(message, "copy"))]
    marks = newest_common(holdings)
    own.settle(marks)
    copy.settle(marks)


class CopysCheckpoint(Checkpoint):
    """That of a peer's copy of the coordinator. All copies save at the same points, which are numbered."""

    def __init__(self, resumption: Resumption) -> None:
        super().__init__(resumption.snapshots.folder)
        self._loop = resumption.loop(COORDINATOR, "the peers' sums", [COORDINATOR], 1)
        self._saves = self._loop.first_round
        state = self._loop.restored()
        if state:
            self._agree(state["agreed"])
            self.stages = state["stages"]
            self._note_save()

    def save(self) -> None:
        if self.agreed and sys.exception() is None:  # A save on the way out would be this peer's alone.
            super().save()

    def _write(self, path: Path) -> None:
        self._saves += 1
        agreed = [part.model_dump(mode="json") for part in self.agreed or ()]
        self._loop.save(self._saves, {"agreed": agreed, "stages": self.stages})

    def give_up(self) -> None:
        self.path = None


class OwnTurns:
    """A party's state in rounds that the coordinator's checkpoint leads, where no vote is needed.

    That checkpoint may stand at any round, and a party may miss rounds. So the party saves each turn before its
    answer leaves, and the coordinator says at which rounds it has saved.
    """

    def __init__(self, resumption: Resumption, name: str) -> None:
        self._snapshots = resumption.snapshots
        self._attempt = resumption.attempt
        self._name = name

    def _before(self, number: int) -> Mark | None:
        return max((mark for mark in self._snapshots.of(self._name) if mark.round < number), default=None)

    def go_back(self, number: int) -> State | None:
        """The state at the start of this round. Later turns are forgotten."""
        for mark in self._snapshots.of(self._name):
            if mark.round >= number:
                self._snapshots.remove(mark)
        last = self._before(number)
        return last and self._snapshots.load(last)

    def save(self, number: int, saved_rounds: Iterable[int], state: State) -> None:
        """The state after this round's turn."""
        if self._snapshots.folder is None:
            return
        self._snapshots.save(Mark(self._name, number, self._attempt, ()), state)
        needed = {self._before(one) for one in (*saved_rounds, number, number + 1)}
        for mark in set(self._snapshots.of(self._name)) - needed:
            self._snapshots.remove(mark)
