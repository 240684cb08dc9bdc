"""The coordinator's side of FedBuff: each party gets new weights as soon as it has answered.

Weights that are due for validation go to every party, and are judged once the slowest has measured
them. Training does not wait for that.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedweave.comm.participation import TooFewError
from fedweave.errors import PartyGoneError
from fedweave.training.coordination import Coordination
from fedweave.training.plan import UPDATES
from fedweave.training.strategies.base import Arrays


@dataclass
class _Version:
    """The weights after some number of steps, until they have been judged."""

    arrays: Arrays
    validated: bool
    train_loss: float | None = None
    tallies: dict[str, np.ndarray] = field(default_factory=dict)


class BufferedRounds(Coordination):
    """A round is one step of the coordinator. `state.round` is the first whose weights have not been judged."""

    def run(self) -> None:
        assert self.plan.buffered is not None
        state = self.state
        stage = self.stage
        strategy = self.plan.buffered
        self._versions: deque[_Version] = deque()
        self._steps = 0
        turns = dict.fromkeys(self.plan.trainers, 0)
        working: dict[str, tuple[int, Arrays]] = {}
        buffer: list[tuple[str, np.ndarray]] = []
        self._publish()
        while self._steps < stage.rounds and not state.finished:
            self.callbacks.progress(stage.title, self._steps, stage.rounds)
            for party in (party for party in self.present if party in turns and party not in working):
                self.send(party, self.server.order(state.arrays) | {"turn": turns[party]}, self._steps, train=True)
                working[party] = (self._steps, self._newest)
                turns[party] = turns[party] + 1
            deadline = None
            # All that have come are used before any party is answered, so that it starts from the newest weights.
            while working and self._steps < stage.rounds and (arrival := self._next_update(working, deadline)):
                (party, answer) = arrival
                deadline = self.link.now()
                started, base = working.pop(party)
                if "absent" in answer or not (discount := strategy.discount(self._steps - started)):
                    state.missed[party] = state.missed.get(party, 0) + 1
                    continue
                vector = self.vectors({party: answer})[party]
                self.show(started, [party], base, vector)
                buffer.append((party, self._discounted(party, vector, discount, base["buffers"])))
                if len(buffer) == strategy.buffer_size(len(turns)):
                    self._step(buffer)
                    buffer = []
            self._judge_versions(wait=False)
        self.attendance.write_off(working, UPDATES)
        self._judge_versions(wait=True)
        for version in (version for version in self._versions if version.validated):
            self.attendance.write_off(set(self.present) - version.tallies.keys(), self.plan.validation.sum.tag)

    def _next_update(self, working: dict[str, Any], deadline: float | None) -> tuple[str, Any] | None:
        arrival = self.attendance.next_answer(list(working), UPDATES, deadline)
        self._check_attendance()
        return arrival

    def _check_attendance(self) -> None:
        gone = sorted(self.attendance.gone)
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
        self.course.note(members)
        self._publish()

    def _publish(self) -> None:
        validated = self.stage.validates(self._steps)
        arrays = self._newest = {name: self.state.arrays[name].copy() for name in ("parameters", "buffers")}
        self._versions.append(
            _Version(
                arrays if validated or self._steps == self.stage.rounds or not self.stage.validators else {}, validated
            )
        )
        for party in self.present if validated else ():
            self.send(party, arrays | {"undecided": self.state.round}, self._steps, validate=True)

    def _judge_versions(self, *, wait: bool) -> None:
        """In order. The newest waits for its training loss, until the end."""
        totals = self.plan.validation.sum
        while len(self._versions) > (not wait) and not self.state.finished:
            version = self._versions[0]
            total = None
            for party in [party for party in self.present if party not in version.tallies] * version.validated:
                arrival = self.attendance.next_answer([party], totals.tag, None if wait else self.link.now())
                if arrival:
                    version.tallies[party] = arrival[1]["vector"]
                elif party not in self.attendance.gone:
                    return
            self._check_attendance()
            members = [party for party in self.link.parties if party in version.tallies]
            if set(members) & set(self.stage.validators):
                total = totals.ring.decode(totals.add_up(version.tallies.items()), len(self.link.parties), len(members))
            self.judge(total, members)
            self.state.history[-1][0] = self._versions.popleft().train_loss
            self.close()

    def keep(self) -> None:
        self.state.arrays |= {f"kept {name}": array for name, array in self._versions[0].arrays.items()}
