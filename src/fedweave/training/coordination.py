"""What the coordinator does however it waits: it sends weights, validates them, and hands out the best."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedweave.comm.link import Link
from fedweave.comm.participation import Answers, Participation
from fedweave.errors import FedweaveError, ProtocolError
from fedweave.store.checkpoint import LoopState
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.loop import Algorithm, EarlyStopping, Validation, run_rounds
from fedweave.training.plan import UPDATES, VERSION, WEIGHTS, Plan
from fedweave.training.server import Server


class RegroupError(FedweaveError):
    """The run has saved its state and stopped, to go on at once with a party that has come back."""


class RoundStats:
    """What the rounds cost in time and bytes, and who took part, also across a resume. The report plots this."""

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


class Coordination(Algorithm):
    """One stage of a network that all parties share."""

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
        self.participation = Participation(link)
        self.stats = RoundStats(link, state)
        strategy = self.plan.strategy
        self.resumable = strategy.resumable and all(effect.resumable for effect in config.job.effects)
        kept = (strategy.keeps, self.server.compression.party_keeps, self.server.weights.local_names)
        self._parties_save = self.resumable and any(kept) and callbacks.checkpoint.path is not None
        self._first_round = state.round
        self.counted: dict[str, int] = state.notes.setdefault("counted", {})
        """By party, the last round that used its update."""
        state.validated_over = state.validated_over or self._validators(state.members)

    def run(self) -> None:
        stopping = EarlyStopping.of_stage(self.config, self.stage)
        run_rounds(self, stopping, self.callbacks.progress, self.stage.title, self.state)

    @property
    def present(self) -> list[str]:
        return [party for party in self.link.parties if party not in self.participation.gone]

    def _validators(self, parties: Sequence[str]) -> list[str]:
        return [party for party in parties if self.stage.sizes[party].val]

    def send(self, party: str, order: Mapping[str, Any], number: int, **flags: bool) -> None:
        state = self.state
        ((kind, _),) = self.plan.learners([party], set(state.stepped_over or state.members))
        header: dict[str, Any] = {
            "round": number,
            "kept": state.best_round,
            "final": False,
            "validate": False,
            "train": False,
        }
        if self._parties_save:
            header["counted"] = self.counted.get(party)
            header["since"] = self._first_round
            header["saved"] = self.callbacks.checkpoint.saved_rounds.get(self.stage.number, [])
        self.link.send(party, kind, WEIGHTS, {**order, **header, **flags})

    def send_final(self) -> None:
        order = {name: self.state.arrays[f"kept {name}"] for name in ("parameters", "buffers")}
        order |= {name: array for name, array in self.state.arrays.items() if name.startswith(VERSION)}
        for party in self.present:
            self.send(party, order, self.state.best_round, final=True)
        self.participation.busy(wait=True)  # Or a later stage would take a late answer for one of its own.

    def vectors(self, answers: Answers) -> dict[str, np.ndarray]:
        """Single updates, each with its tail. A robust rule goes on without one that is unusable."""
        compression = self.server.compression
        vectors = {}
        for party, answer in answers.items():
            try:
                update = compression.unpack(answer)
                tail = answer["tail"]
                vector = np.concatenate([update, tail])
                if len(tail) == compression.tail and np.isfinite(vector).all():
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

    def measure(self, total: np.ndarray, members: Sequence[str]) -> Validation:
        """From the validation totals of these parties."""
        return replace(self.plan.validation.measure(total), parties=self._validators(members))

    def keep_best(self) -> None:
        self.server.keep_best(self.state.arrays)

    def keep_version(self, number: int) -> None:
        """Of the present weights, if the job asks for this round's."""
        arrays = self.state.arrays
        if number in self.config.training.keep_rounds:
            arrays |= {f"{VERSION}{number} {name}": arrays[name].copy() for name in ("parameters", "buffers")}
