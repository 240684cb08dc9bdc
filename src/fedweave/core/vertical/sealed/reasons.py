"""The reasons for a label holder's alerts, under a model that stays on shares."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedweave.core.alerts import REASONS, alert_column, queue_sizes
from fedweave.core.attribution.base import NEIGHBOURS, OTHER_PARTIES
from fedweave.core.vertical.sealed.part import SealedPart
from fedweave.mpc import Masked, Shared
from fedweave.training.sealed.reasons import Picked

_ALERTS = "alerts"


@dataclass(frozen=True)
class Asked:
    """What the holder alone knows."""

    places: np.ndarray
    """Of its alerts and then its usual rows, among the common ones."""
    column: int
    """The class of the alerts."""


class ReasonedPart(SealedPart):
    """If the holder's job has an alert budget, all roles call `reasons` after `results`."""

    @abstractmethod
    def input_names(self) -> Sequence[str]:
        """At the holder: for each of its own inputs, the column from which it comes."""

    @abstractmethod
    def parts(self, picked: Picked, asked: Asked | None) -> tuple[Shared, int]:
        """`[names, picked rows]`, by way of `by_name`, and their bits of fraction."""

    def _names(self) -> list[str]:
        others = OTHER_PARTIES if self.members[1:] else NEIGHBOURS
        return [others, *dict.fromkeys(self.input_names())]

    def _own_terms(self) -> dict[str, Any]:
        assert self.config and self.own
        if alert_column(self.config) is None:
            return super()._own_terms()
        return super()._own_terms() | {_ALERTS: queue_sizes(self.config, self.own.count - self.own.context)}

    def by_name(self, inputs: np.ndarray | None, count: int, asked: Asked | None) -> Masked:
        """`[names, count]`, with a 1 in each column, or a -1 if alerts have a low margin. Only the holder knows it.

        Args:
            inputs: at the holder, which of its own inputs each term is of, or -1.
        """
        own = None
        if asked and inputs is not None:
            number = {name: place for place, name in enumerate(self._names())}
            places = np.array([*map(number.__getitem__, self.input_names()), 0])[inputs]
            own = (np.arange(len(number))[:, None] == places) * (1 if asked.column else -1)
        told = [len(self._names())] if self.link.name == self.holder else [0] if self.own else None
        (names,) = self.mpc.announce("the number of the holder's columns", told)[self.holder]
        return self.mpc.mask(self.mpc.share(self.holder, (names, count), own))[0]

    def reasons(self, asked: Asked | None) -> list[list[str]]:
        """For each of the holder's alerts. Any other role gets none."""
        sizes = self.meet().get(_ALERTS)
        if not sizes:
            return []
        self.progress("finding reasons on shares", 0, 1)
        picked = Picked({self.holder: sizes[0]}, {self.holder: sizes[1]})
        found = picked.leading(self.mpc, *self.parts(picked, asked), REASONS)
        names = self._names() if asked else []
        return [] if found is None else [[names[one] for one in row if one >= 0] for row in found.tolist()]
