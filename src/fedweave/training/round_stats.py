"""What the rounds cost, in time and bytes, and who took part. The report plots quality against it."""

from collections.abc import Iterable
from typing import Any

from fedweave.comm.link import Link
from fedweave.store.checkpoint import LoopState


class RoundStats:
    """Counts from the first round on, also across a resume."""

    def __init__(self, link: Link, state: LoopState) -> None:
        self._link = link
        self._state = state
        self._notes = state.notes.setdefault("course", {"spent": [[0.0, 0, 0]], "updates": {}})
        self._offsets = [before - now for before, now in zip(self._notes["spent"][-1], self._meters(), strict=True)]

    def _meters(self) -> tuple[float, int, int]:
        return self._link.now(), self._link.bytes_received, self._link.bytes_sent

    def note(self, members: Iterable[str]) -> None:
        """After a round, which used the updates of these parties."""
        self._notes["spent"].append([offset + now for offset, now in zip(self._offsets, self._meters(), strict=True)])
        for party in members:
            self._notes["updates"][party] = self._notes["updates"].get(party, 0) + 1

    def findings(self, parties: Iterable[str]) -> dict[str, Any]:
        """Entry i of a list is about the model after i rounds."""
        history = self._state.history
        seconds, uploaded, downloaded = zip(*self._notes["spent"][: len(history)], strict=False)
        return {
            "seconds": [round(one, 6) for one in seconds],
            "uploaded": list(uploaded),
            "downloaded": list(downloaded),
            "metric": [metric for _, _, metric in history],
            "updates": {party: self._notes["updates"].get(party, 0) for party in parties},
        }
