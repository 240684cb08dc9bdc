"""How roles with state of their own go on together after a stop.

Each role of a loop saves its state at the same rounds, and keeps its last few snapshots. A resumed run begins with a
vote: the roles list what they have, and each loop goes on from the newest round that all its roles have. A loop
that was stopped in its first save starts again; where a role has lost its snapshots, the run is refused.
What was spent of a privacy budget is in the `Account`, which never goes back.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.errors import RefusalError
from fedweave.names import COORDINATOR
from fedweave.store.account import Account
from fedweave.store.checkpoint import Checkpoint
from fedweave.store.snapshots import Mark, Snapshots, State

SAVED = "the rounds that were saved"
HAS_SAVED = "that a round is saved"

_KEPT = 3
"""A role can be one save ahead of another, and a peer's copy of the coordinator two."""


class Holding(NamedTuple):
    """The marks of one role's snapshots. Among peers each has a copy of the coordinator, and is its `owner`."""

    role: str
    marks: Sequence[Mark]
    owner: str


def attributes(owner: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}


def set_attributes(owner: object, values: State) -> None:
    for name, value in values.items():
        setattr(owner, name, value)


def _lacking(mark: Mark, holdings: Sequence[Holding]) -> list[str]:
    return [one.owner for one in holdings if one.role in mark.roles and mark not in one.marks]


def _refuse_loss(loop: str, holdings: Sequence[Holding]) -> None:
    """A role that is this many saves into a loop shows that all had made the earliest of them."""
    for witness in holdings:
        marks = [mark for mark in witness.marks if mark.loop == loop]
        saves = _KEPT if marks and marks[0].roles == (COORDINATOR,) else 2
        if len(marks) >= saves:
            lacking = ", ".join(_lacking(marks[-saves], holdings))
            raise RefusalError(
                f"--resume: a checkpoint that {witness.owner} has is missing at {lacking}; restore the folder "
                "checkpoints there, or start the run afresh"
            )


def newest_common(holdings: Sequence[Holding]) -> list[Mark]:
    """For each loop, the newest mark that all its roles hold. Raises `RefusalError` if one has lost its snapshots."""
    offered = sorted({mark for one in holdings for mark in one.marks})
    common = {mark.loop: mark for mark in offered if not _lacking(mark, holdings)}
    for loop in sorted({mark.loop for mark in offered} - common.keys()):
        _refuse_loss(loop, holdings)
    return list(common.values())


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
            if mark.loop not in self.agreed or mark.round > self.agreed[mark.loop].round:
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
    link: Link | None = None
    """Given one, each save is confirmed to the coordinator."""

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
        for mark in snapshots.of(self.name)[:-_KEPT]:
            snapshots.remove(mark)
        if self.role in (COORDINATOR, self.roles[0]):
            self.resumption.on_save()
        if self.link:
            self.confirm(self.link, COORDINATOR)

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
        holdings = [Holding(party, _marks(link.recv(party, SAVED)), party) for party in link.parties]
        marks = newest_common([*holdings, Holding(COORDINATOR, resumption.offer(), "the coordinator")])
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
    holdings = [Holding(link.name, own.offer(), link.name), Holding(COORDINATOR, copy.offer(), link.name)]
    for peer in link.peers:
        message = link.recv(peer, SAVED)
        holdings += [Holding(peer, _marks(message), peer), Holding(COORDINATOR, _marks(message, "copy"), peer)]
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
