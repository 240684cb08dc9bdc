"""Two sums at the same weights over different parties would show the difference.

So before a sum is opened, the checkpoint says over whom, and a resumed run is held to that. Where the
job and the round's number foretell the members, one save covers several rounds.
"""

from fedweave.errors import PartyGoneError
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import Checkpoint, LoopState


class CommittedCohorts:
    """`every` is the number of rounds that one save covers."""

    def __init__(self, state: LoopState, checkpoint: Checkpoint, every: int) -> None:
        self._state = state
        self._checkpoint = checkpoint
        self._every = every
        self._opened_until = state.committed_until
        self._replays_until = state.committed_until

    @property
    def replaying(self) -> bool:
        return self._state.round < self._replays_until

    def bound(self, part: str, foretold: list[str] | None) -> list[str] | None:
        """The parties over whom this part of the round may have been opened before the run stopped."""
        return self._state.opened.get(part, foretold) if self.replaying else None

    def before_opening(self, part: str, members: list[str], pool: list[str], foretold: list[str] | None) -> None:
        """`pool` are the parties in the run, from which `foretold` follows. None where nothing foretells."""
        state = self._state
        bound = self.bound(part, foretold)
        if bound is not None and members != bound:
            gone = [party for party in bound if party not in members]
            raise PartyGoneError(COORDINATOR, gone, "this round may have been summed with it before the run stopped")
        state.opened[part] = members
        regrouped = not self.replaying and pool != state.members
        if bound is None and (regrouped or members != foretold or state.round >= state.committed_until):
            state.members = pool if regrouped else state.members
            state.committed_until = state.round + (1 if foretold is None else self._every)
            self._checkpoint.save()
        self._opened_until = max(self._opened_until, state.round + 1)

    def release(self) -> None:
        """The run is stopping: free the rounds that were committed but not opened."""
        self._state.committed_until = self._opened_until
