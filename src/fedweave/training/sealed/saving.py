"""Checkpoints of a loop whose model stays shared. Each role saves its own shares, and the dealer has none.

A resumed run shares its inputs again, under new keys and seeds, and puts the saved shares beside them. For that its
rows must lie in the same order as before, which follows from the holder's own secret.
"""

from collections.abc import Callable, Mapping
from typing import Any

from fedweave.errors import RefusalError
from fedweave.mpc import Mpc, Shared
from fedweave.names import COORDINATOR
from fedweave.privacy.noise import FILE_VARIABLE, own_key
from fedweave.store.checkpoint import LoopState
from fedweave.store.snapshots import State
from fedweave.training.resuming import Resumption

_SHARE = "own share"


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Shared):
        return {_SHARE: value.parts[0]}
    if isinstance(value, Mapping):
        return {key: _as_arrays(item) for key, item in value.items()}
    return list(map(_as_arrays, value)) if isinstance(value, list | tuple) else value


class SavedShares:
    """Every role of `mpc` makes the same calls. A state may hold `Shared` values."""

    def __init__(self, mpc: Mpc, resumption: Resumption, holder: str, every: int) -> None:
        self._mpc = mpc
        self._draws_rows = mpc.name == holder
        self._loop = resumption.loop(mpc.name, f"model of {holder}", mpc.everyone, every)

    def _order_of_rows(self) -> str | None:
        return own_key("checkpoint").hex() if self._draws_rows else None

    def _as_shares(self, value: Any) -> Any:
        if isinstance(value, Mapping) and _SHARE in value:
            return Shared(value[_SHARE], first=self._mpc.first)
        if isinstance(value, Mapping):
            return {key: self._as_shares(item) for key, item in value.items()}
        return list(map(self._as_shares, value)) if isinstance(value, list) else value

    def restored(self) -> tuple[LoopState, State] | None:
        snapshot = self._loop.restored()
        if not snapshot:
            return None
        if snapshot["rows"] != self._order_of_rows():
            raise RefusalError(
                f"--resume: {self._mpc.name} has another secret than when the run began; set {FILE_VARIABLE} to the "
                "earlier file, or start the run afresh"
            )
        return snapshot["loop"], self._as_shares(snapshot["state"])

    def save(self, loop: LoopState, state: Callable[[], State]) -> None:
        """At the start of each round, and once the loop has finished."""
        saved = self._loop
        if saved.is_due(loop.round) or (loop.finished and saved.is_new(loop.round)):
            self._mpc.flush()
            saved.save(loop.round, {"loop": loop, "state": _as_arrays(state()), "rows": self._order_of_rows()})
            saved.confirm(self._mpc.link, COORDINATOR if COORDINATOR in saved.roles else self._mpc.name)
