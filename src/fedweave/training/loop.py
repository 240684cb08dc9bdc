"""The round loop, and the rule that says which round is best and when to stop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from fedweave.progress import Progress, RoundProgress, quiet
from fedweave.store.checkpoint import LoopState
from fedweave.store.result import Curve
from fedweave.training.config import Stage, TrainingConfig


@dataclass(frozen=True)
class Validation:
    """How a model does on the validation rows."""

    metric: float | None
    """None if the rows cannot give it."""
    loss: float
    parties: list[str] | None = None
    """Those whose rows these are, where that can change from round to round."""


class Algorithm(ABC):
    """The leading role's side of the rounds. The other roles answer it, and stop when it says so."""

    @abstractmethod
    def validate(self, number: int) -> Validation | None:
        """Of the model after `number` rounds. None if it is not validated."""

    @abstractmethod
    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        """Keep that model if it is the `best` so far, and train it further unless told to `stop`.

        Returns its training loss, if that is known.
        """

    def saved_if_stopped(self) -> AbstractContextManager[None]:
        """Entered until a round is validated. An algorithm that can be resumed saves its state on an error in there."""
        return nullcontext()


@dataclass(frozen=True, kw_only=True)
class EarlyStopping:
    """What it has seen is in the `LoopState`, and so in a checkpoint."""

    max_rounds: int
    patience: int
    """In validations. Zero runs every round."""
    has_validation: bool
    """Without any, every round is run and the last is the best."""
    sign: float
    """1 if a higher metric is better, and -1 if a lower one is."""
    needs_metric: bool = False
    """Whether the loss alone is unfit to choose a round, as it is where the validation rows lack classes."""
    interval: int = 1
    """The rounds between two validations."""
    warm_up: int = 0
    """Patience is counted from this round at the earliest."""
    first_candidate: int = 0
    """No earlier round can be the best."""
    least_gain: float = 1e-4
    """A loss that falls by a smaller share is no improvement."""

    @classmethod
    def of(cls, config: TrainingConfig, *, has_validation: bool, warm_up: int = 0) -> "EarlyStopping":
        return cls(
            max_rounds=config.training.rounds,
            patience=config.training.patience,
            has_validation=has_validation,
            sign=config.task.sign,
            needs_metric=config.task.has_classes or config.task.hides_rare_labels,
            warm_up=warm_up,
        )

    @classmethod
    def of_stage(cls, config: TrainingConfig, stage: Stage) -> "EarlyStopping":
        usual = cls.of(config, has_validation=bool(stage.validators))
        return replace(usual, max_rounds=stage.rounds, interval=stage.interval)

    def update(self, state: LoopState, validation: Validation | None) -> bool:
        """Note any improvement, and say whether the present round is the best: by the metric, and then the loss."""
        if state.round < self.first_candidate:
            return False
        if validation is None:
            is_last_chance = state.round >= self.max_rounds and state.best[1] == -math.inf
            return is_last_chance or not self.has_validation
        if validation.parties != state.validated_over:  # Metrics over other rows do not compare.
            state.best = [-math.inf, -math.inf]
            state.lowest_loss = math.inf
            state.validated_over = validation.parties
        if validation.metric is None and self.needs_metric:
            state.improved_in = state.round
            return True
        rank = [self.sign * (validation.metric or 0.0), -validation.loss]
        if rank[0] > state.best[0] or validation.loss < state.lowest_loss * (1 - self.least_gain):
            state.improved_in = state.round
            state.lowest_loss = min(validation.loss, state.lowest_loss)
        if rank > state.best:
            state.best = rank
            return True
        return state.best[1] == -math.inf  # A model without a finite loss is still better than none.

    def should_stop(self, state: LoopState) -> bool:
        if state.round >= self.max_rounds:
            return True
        if self.patience == 0 or not self.has_validation or state.round % self.interval:
            return False
        return state.round - max(state.improved_in, self.warm_up) >= self.patience * self.interval


def run_rounds(
    algorithm: Algorithm,
    stopping: EarlyStopping,
    progress: Progress = quiet,
    title: str = "training",
    state: LoopState | None = None,
    save: Callable[[LoopState], None] = lambda state: None,
) -> LoopState:
    """From the first round, or from where a checkpoint's `state` stands. That is changed in place.

    Args:
        save: called at the start of each round.
    """
    state = state or LoopState({}, [])
    while not state.finished:
        number = state.round
        save(state)
        with algorithm.saved_if_stopped():
            progress(title, number, stopping.max_rounds)
            validation = algorithm.validate(number)
        best = stopping.update(state, validation)
        if best:
            state.best_round = number
        stop = stopping.should_stop(state)
        train_loss = algorithm.advance(number, best=best, stop=stop)
        figures = [validation.loss, validation.metric] if validation else [None, None]
        state.history.append([train_loss, *figures])
        if isinstance(progress, RoundProgress):
            progress.note_round(title, number, state.history[-1])
        state.round += 1
        state.finished = stop
    return state


def curve(state: LoopState, *, by_loss: bool = False) -> Curve:
    train_loss, loss, metric = map(list, zip(*state.history, strict=True))
    figures = {"train_loss": train_loss, "validation_loss": loss, "validation_metric": metric}
    return Curve(**figures, best_round=state.best_round, by_loss=by_loss)
