"""What the coordinator does however it waits: it sends weights, judges them, and hands out the best."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedweave.comm.link import Link
from fedweave.comm.participation import Answers, Participation
from fedweave.errors import FedweaveError, ProtocolError
from fedweave.progress import Progress, quiet
from fedweave.store.checkpoint import Checkpoint, LoopState
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.plan import UPDATES, VERSION, WEIGHTS, Plan
from fedweave.training.round_stats import RoundStats
from fedweave.training.server import Server
from fedweave.training.validation import is_best


@dataclass(frozen=True)
class Callbacks:
    """The coordinator's ties to whoever started it."""

    progress: Progress = quiet
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    has_returned: Callable[[Sequence[str]], bool] = lambda absent: False
    """Whether any of these parties is ready to take part again."""
    on_update: Callable[[int, Sequence[str], Mapping[str, np.ndarray], np.ndarray], None] | None = None
    """Called with each sum or single update of the first stage that the coordinator can read, before the step:
    the round, its senders, the arrays that they started from, and its weighted part for the parameters."""


class RegroupError(FedweaveError):
    """The run has saved its state and stopped, to go on at once with a party that has come back."""


class Coordination(ABC):
    """One stage."""

    def __init__(
        self, link: Link, config: TrainingConfig, stage: Stage, state: LoopState, callbacks: Callbacks
    ) -> None:
        self.link = link
        self.config = config
        self.state = state
        self.callbacks = callbacks
        self.plan = Plan(config, stage)
        self.stage = self.plan.stage
        self.server = Server(self.plan)
        self.attendance = Participation(link)
        self.course = RoundStats(link, state)
        stateless = self.plan.strategy.resumable and not self.server.weights.local_names
        self.resumable = stateless and all(effect.resumable for effect in config.job.effects)
        state.judged_over = state.judged_over or self._validators(state.members)

    @abstractmethod
    def run(self) -> None:
        """Until the state is finished."""

    @property
    def present(self) -> list[str]:
        return [party for party in self.link.parties if party not in self.attendance.gone]

    def _validators(self, parties: Sequence[str]) -> list[str]:
        return [party for party in parties if self.stage.sizes[party].val]

    def send(self, party: str, order: Mapping[str, Any], number: int, **flags: bool) -> None:
        state = self.state
        ((kind, _),) = self.plan.learners([party], set(state.stepped_over or state.members))
        header = {"round": number, "kept": state.kept_round, "final": False, "validate": False, "train": False}
        self.link.send(party, kind, WEIGHTS, {**order, **header, **flags})

    def send_final(self) -> None:
        order = {name: self.state.arrays[f"kept {name}"] for name in ("parameters", "buffers")}
        order |= {name: array for name, array in self.state.arrays.items() if name.startswith(VERSION)}
        for party in self.present:
            self.send(party, order, self.state.kept_round, final=True)
        self.attendance.busy(wait=True)  # Or a later stage would take a late answer for one of its own.

    def vectors(self, answers: Answers) -> dict[str, np.ndarray]:
        """Single updates, each with its tail. A robust rule goes on without one that is unusable."""
        compression = self.server.compression
        vectors = {}
        for party, answer in answers.items():
            try:
                update = compression.unpack(answer)
                tail = answer["tail"]
                if len(tail) == compression.tail and np.isfinite(vector := np.concatenate([update, tail])).all():
                    vectors[party] = vector
            except (KeyError, TypeError, ValueError, IndexError, AttributeError):
                continue
        sizes = Counter(map(len, vectors.values())).most_common(1)
        vectors = {party: vector for party, vector in vectors.items() if len(vector) == sizes[0][0]}
        bad = [party for party in answers if party not in vectors]
        if bad and (self.config.training.aggregation == "mean" or len(bad) >= len(vectors)):
            raise ProtocolError(f"{', '.join(bad)} sent {UPDATES} that are not finite numbers of the right count")
        return vectors

    def show(self, number: int, senders: Sequence[str], arrays: Mapping[str, np.ndarray], vector: np.ndarray) -> None:
        if self.callbacks.on_update and not self.stage.number and self.server.weight(senders):
            self.callbacks.on_update(number, senders, arrays, vector[: len(arrays["parameters"])])

    def judge(self, total: np.ndarray | None, members: Sequence[str]) -> None:
        """Enter the present weights in the history, with their validation totals over `members` if there are any."""
        state = self.state
        metric = None
        loss = None
        if total is not None:
            metric, loss = self.plan.validation.measure(total)
            validators = self._validators(members)
            if validators != state.judged_over:
                state.best = [-np.inf, -np.inf]
                state.lowest_loss = np.inf  # Metrics over other rows do not compare.
            state.judged_over = validators
            state.judged = True
        never_judged = state.round == self.stage.rounds and state.best[1] == -np.inf
        if (
            (loss is not None and is_best(state, self.config, metric, loss))
            or not self.stage.validators
            or never_judged
        ):
            state.kept_round = state.round
            self.keep()
        if state.round in self.config.training.keep_rounds:
            state.arrays |= {
                f"{VERSION}{state.round} {name}": state.arrays[name].copy() for name in ("parameters", "buffers")
            }
        state.history.append([None, loss, metric])

    def keep(self) -> None:
        self.server.keep(self.state.arrays)

    def close(self) -> None:
        state = self.state
        state.finished = self.stage.is_over(state, self.config.training.patience)
        state.round = state.round + 1
        state.opened = {}
