"""The rounds of sealed boosting. Every role runs the loop, since all learn the validation loss."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.errors import FedweaveError
from fedweave.mpc import Mpc
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import LoopState
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Arrays, TrainingConfig
from fedweave.training.loop import Algorithm, EarlyStopping, Validation, run_rounds
from fedweave.training.sealed.growth import Scale, SealedRows, grow

_SO_FAR = "the model so far"
_STAGE = 0


def opening_state(mpc: Mpc, callbacks: Callbacks, earlier: Arrays) -> LoopState:
    """The coordinator's checkpoint, at every role. Without one, its arrays are those of the `earlier` model."""
    link = mpc.link
    if link.name != COORDINATOR:
        told = link.recv(COORDINATOR, _SO_FAR)
        record = json.loads(told.pop("record"))
        return LoopState.from_record(record, {name: np.array(array) for name, array in told.items()})
    state = callbacks.checkpoint.stages.get(_STAGE) or LoopState(dict(earlier), list(link.parties))
    for party in link.parties:
        link.send(party, Kind.TOTALS, _SO_FAR, {**state.arrays, "record": json.dumps(state.record())})
    return state


def stopping_of(config: TrainingConfig, *, has_validation: bool) -> EarlyStopping:
    """Only the loss is opened, so it alone chooses the round."""
    return replace(EarlyStopping.of(config, has_validation=has_validation), needs_metric=False)


class SealedBoosting(Algorithm):
    """A checkpoint holds the opened model alone. A resumed run shares every input again, under new keys.

    Args:
        arrays: gives the model as it stands.
    """

    def __init__(
        self,
        mpc: Mpc,
        config: TrainingConfig,
        rows: SealedRows,
        scale: Scale,
        callbacks: Callbacks,
        arrays: Callable[[], Arrays],
    ) -> None:
        self._mpc = mpc
        self._config = config
        self._rows = rows
        self._scale = scale
        self._callbacks = callbacks
        self._arrays = arrays

    def run(
        self,
        state: LoopState,
        *,
        has_validation: bool,
        fewest_rounds: int = 0,
        save: Callable[[LoopState], None] = lambda state: None,
    ) -> int:
        """Returns how many rounds came after the best one. `save` is for a model that stays shared."""
        self._state = state
        self._validates = has_validation
        self._callbacks.checkpoint.stages[_STAGE] = state
        stopping = stopping_of(self._config, has_validation=has_validation)
        stopping = replace(stopping, first_candidate=fewest_rounds, warm_up=fewest_rounds)
        run_rounds(self, stopping, self._callbacks.progress, "training on shares", state, save)
        save(state)
        self._save()
        return len(state.history) - 1 - state.best_round

    def _save(self) -> None:
        if self._callbacks.checkpoint.path:
            self._state.arrays = self._arrays()
            self._callbacks.checkpoint.save()

    @contextmanager
    def saved_if_stopped(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(FedweaveError):  # For the ledger's sake; the last checkpoint still serves.
                self._save()
            raise

    def validate(self, number: int) -> Validation | None:
        if number % self._config.training.checkpoint_every == 0:
            self._save()
        return Validation(None, self._rows.loss()) if self._validates else None

    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        if not stop:
            with self.saved_if_stopped():
                grow(self._mpc, self._rows, number, self._scale)
        return None
