"""The coordinator's side of FedBuff: each party gets new weights as soon as it has answered.

Weights that are due for validation go to every party, and are measured once the slowest has answered
for them. Training does not wait for that.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedweave.comm.participation import TooFewError
from fedweave.errors import PartyGoneError
from fedweave.training.config import Arrays
from fedweave.training.coordination import Coordination
from fedweave.training.loop import Validation
from fedweave.training.plan import UPDATES


@dataclass
class _Version:
    """The weights after some number of steps, until the loop has passed them."""

    arrays: Arrays
    validated: bool
    train_loss: float | None = None
    tallies: dict[str, np.ndarray] = field(default_factory=dict)


class BufferedRounds(Coordination):
    """A round is one step of the coordinator. The loop is at the oldest version, and training may be steps ahead."""

    def run(self) -> None:
        self._versions: deque[_Version] = deque()
        self._steps = 0
        self._turns = dict.fromkeys(self.plan.trainers, 0)
        self._working: dict[str, tuple[int, Arrays]] = {}
        """By party that is training, the step that it started from and those weights."""
        self._buffer: list[tuple[str, np.ndarray]] = []
        self._publish()
        super().run()
        self._write_off_updates()
        for version in self._versions:
            if version.validated:
                self.participation.write_off(set(self.present) - version.tallies.keys(), self.plan.validation.sum.tag)

    def validate(self, number: int) -> Validation | None:
        """Trains on until this version's tallies have come, and the step after it has given its training loss."""
        version = self._versions[0]
        while self._steps < self.stage.rounds:
            if len(self._versions) > 1 and self._gather_tallies(version, wait=False):
                break
            self._train()
        else:
            self._write_off_updates()
            self._gather_tallies(version, wait=True)
        self._check_participation()
        members = [party for party in self.link.parties if party in version.tallies]
        if not set(members) & set(self.stage.validators):
            return None
        totals = self.plan.validation.sum
        total = totals.ring.decode(totals.add_up(version.tallies.items()), len(self.link.parties), len(members))
        return self.measure(total, members)

    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        version = self._versions.popleft()
        if best:
            self.state.arrays |= {f"kept {name}": array for name, array in version.arrays.items()}
        self.keep_version(number)
        return version.train_loss

    def _train(self) -> None:
        """Sends weights to each idle party, and uses the next update and all that have come with it."""
        strategy = self.plan.buffered
        assert strategy is not None
        state = self.state
        working = self._working
        for party in self.present:
            if party in self._turns and party not in working:
                order = self.server.order(state.arrays) | {"turn": self._turns[party]}
                self.send(party, order, self._steps, train=True)
                working[party] = (self._steps, self._newest)
                self._turns[party] += 1
        deadline = None
        # All that have come are used before any party is answered, so that it starts from the newest weights.
        while working and self._steps < self.stage.rounds and (arrival := self._next_update(deadline)):
            party, answer = arrival
            deadline = self.link.now()
            started, base = working.pop(party)
            discount = strategy.discount(self._steps - started)
            if "absent" in answer or not discount:
                state.missed[party] = state.missed.get(party, 0) + 1
                continue
            vector = self.vectors({party: answer})[party]
            self.show(started, [party], base, vector)
            self._buffer.append((party, self._discounted(party, vector, discount, base["buffers"])))
            if len(self._buffer) == strategy.buffer_size(len(self._turns)):
                self._step(self._buffer)
                self._buffer = []

    def _write_off_updates(self) -> None:
        self.participation.write_off(self._working, UPDATES)
        self._working = {}

    def _next_update(self, deadline: float | None) -> tuple[str, Any] | None:
        arrival = self.participation.next_answer(list(self._working), UPDATES, deadline)
        self._check_participation()
        return arrival

    def _check_participation(self) -> None:
        gone = sorted(self.participation.gone)
        threshold = self.config.threshold
        if gone and threshold is None:
            raise PartyGoneError(self.link.name, gone)
        if gone and (len(self.present) < (threshold or 0) or set(gone) >= set(self.plan.trainers)):
            raise TooFewError(self.link.name, gone)

    def _discounted(self, party: str, vector: np.ndarray, discount: float, buffers: np.ndarray) -> np.ndarray:
        vector = vector.copy()
        tail = len(buffers) + 1
        vector[:-tail] *= discount
        # Stale changes added to newer buffers could make a variance negative. So the party's own values are averaged.
        vector[-tail:-1] += (buffers - self.state.arrays["buffers"]) * self.plan.weight(party)
        return vector

    def _step(self, buffer: list[tuple[str, np.ndarray]]) -> None:
        members = [party for party, _ in buffer]
        arrays = self.state.arrays
        weight = sum(map(self.plan.weight, members))
        tail = len(arrays["buffers"]) + 1
        mean = np.sum([vector for _, vector in buffer], axis=0) / weight
        self.plan.strategy.step(arrays, mean[:-tail], weight)
        arrays["buffers"] += mean[-tail:-1]
        self._versions[-1].train_loss = float(mean[-1])
        self._steps += 1
        self.stats.note(members)
        self._publish()

    def _publish(self) -> None:
        validated = self.stage.validates(self._steps)
        arrays = {name: self.state.arrays[name].copy() for name in ("parameters", "buffers")}
        self._newest = arrays
        can_be_best = validated or self._steps == self.stage.rounds or not self.stage.validators
        self._versions.append(_Version(arrays if can_be_best else {}, validated))
        if validated:
            for party in self.present:
                self.send(party, arrays | {"undecided": self.state.round}, self._steps, validate=True)

    def _gather_tallies(self, version: _Version, *, wait: bool) -> bool:
        """Says whether it has those of every party that is still there."""
        if not version.validated:
            return True
        for party in [party for party in self.present if party not in version.tallies]:
            deadline = None if wait else self.link.now()
            arrival = self.participation.next_answer([party], self.plan.validation.sum.tag, deadline)
            if arrival:
                version.tallies[party] = arrival[1]["vector"]
            elif party not in self.participation.gone:
                return False
        return True
