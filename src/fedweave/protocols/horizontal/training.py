"""The one training loop of every horizontal task, and of its baselines.

In each round the coordinator sends the weights. Each party answers with two masked vectors: how
those weights do on its validation rows, and its update. The coordinator learns only their sums. The
parties learn the next weights, and so the sum of the updates.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import torch
from torch import nn

from fedweave.comm.link import Link
from fedweave.comm.quorum import Quorum, among
from fedweave.comm.sums import SecureSum
from fedweave.errors import DivergenceError, FedweaveError, PartyGoneError, RangeError, RefusalError
from fedweave.job import COORDINATOR
from fedweave.progress import Progress, quiet
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.strategies import STRATEGIES
from fedweave.protocols.horizontal.validation import Validation, is_best
from fedweave.protocols.horizontal.weights import LocalHistory, Weights
from fedweave.store.checkpoint import Checkpoint, LoopState

WEIGHTS, UPDATES = "model weights", "model updates"


class Learner(Protocol):
    """One party's model and rows, for one stage."""

    model: nn.Module

    @property
    def steps(self) -> int:
        """Local steps in a round, for a strategy that takes any."""

    def begin(self, number: int) -> None:
        """Seed this round's random draws, so that it depends on no round before it."""

    def backward(self, factor: float) -> float:
        """See `strategies.Backward`."""

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The scores, labels and summed loss of the validation rows."""


@dataclass(frozen=True)
class Oversight:
    """The coordinator's ties to whoever started it."""

    progress: Progress = quiet
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    has_returned: Callable[[Sequence[str]], bool] = lambda absent: False
    """Whether any of these parties is ready to take part again."""


class RegroupError(FedweaveError):
    """The run has saved its state and stopped, to go on at once with a party that has come back."""


def update_sum(recipe: Recipe, stage: Stage) -> SecureSum:
    others_add = recipe.learns_without_labels and len(stage.trainers) < len(stage.sizes)
    return SecureSum(UPDATES, stage.trainers, masked=recipe.privacy.secure_aggregation, others_add=others_add)


@contextmanager
def watched(party: str, number: int) -> Iterator[None]:
    """Turn a value that is out of range into an error that names the round and the party."""
    try:
        yield
    except RangeError as error:
        raise DivergenceError(
            f"training diverged in round {number} at {party}: {error}; lower training.learning_rate, "
            "and look for extreme values in that party's columns and edge weights"
        ) from None


class LossGuard:
    """Notices divergence in a model whose gradients are bounded, and so fit any sum however wild its weights."""

    def __init__(self) -> None:
        self._limit: float | None = None

    def check(self, loss: float) -> None:
        self._limit = self._limit or 1e4 * max(1.0, loss)
        if loss > self._limit:
            raise RangeError("the loss has grown more than ten-thousandfold")


def train_party(link: Link, recipe: Recipe, stage: Stage, learner: Learner) -> int:
    """Leaves the best round's weights in the learner's model, and returns that round."""
    updates, validation = update_sum(recipe, stage), Validation(recipe, stage.validators)
    strategy, quorum = STRATEGIES[recipe.training.strategy_name](recipe.training), Quorum(recipe.threshold)
    weights, share, guard = Weights(learner.model), stage.share(link.name), LossGuard()
    history = LocalHistory(weights)
    while True:
        order = link.recv(COORDINATOR, WEIGHTS)
        weights.load(order["parameters"], order["buffers"])
        number, vectors = order["round"], []
        if order["final"]:
            history.restore(number)
            return number
        with watched(link.name, number + 1):
            if stage.validates(number):
                vectors.append((validation.sum, validation.vector(*learner.validate())))
            if number < stage.rounds:
                learner.begin(number)
                update, loss = strategy.update(weights, learner.backward, share, learner.steps)
                guard.check(loss)
                history.note(number, order["kept"])
                moved = (weights.buffers() - order["buffers"]) * share
                vectors.append((updates, np.concatenate([update, moved, [loss]])))
            quorum.contribute(link, vectors, number)


class _Rounds:
    """The coordinator's side of one stage."""

    def __init__(self, link: Link, recipe: Recipe, stage: Stage, state: LoopState, oversight: Oversight) -> None:
        self.link, self.recipe, self.stage, self.state, self.oversight = link, recipe, stage, state, oversight
        self.updates, self.validation = update_sum(recipe, stage), Validation(recipe, stage.validators)
        self.strategy = STRATEGIES[recipe.training.strategy_name](recipe.training)
        self.present = list(link.parties)
        self.opened_until = self.replays_until = state.promised_until

    def run(self) -> None:
        state, stage = self.state, self.stage
        while not state.finished:
            with self._saving_if_stopped():
                self.oversight.progress(stage.title, state.round, stage.rounds)
                absent = [party for party in stage.sizes if party not in self.present]
                if absent and state.round >= self.replays_until and self.oversight.has_returned(absent):
                    raise RegroupError(f"regrouping in round {state.round + 1}")
                totals, members = self._open_sums()
            self._advance(totals, members)
        state.arrays = {name: array for name, array in state.arrays.items() if name.startswith("kept")}
        self.oversight.checkpoint.save()

    @contextmanager
    def _saving_if_stopped(self) -> Iterator[None]:
        """Keeps the ledger whole, and frees the rounds that were promised but not opened."""
        try:
            yield
        except BaseException as error:
            self.state.promised_until = self.opened_until
            # The last checkpoint still serves, except for regrouping: its promise would keep the party out.
            with suppress(*(() if isinstance(error, RegroupError) else (FedweaveError,))):
                self.oversight.checkpoint.save()
            raise

    def send_weights(self, parties: Sequence[str], *, final: bool) -> None:
        state, prefix = self.state, "kept " if final else ""
        order = {name: state.arrays[prefix + name] for name in ("parameters", "buffers")} | {"kept": state.kept_round}
        for party in parties:
            kind = among(self.updates, state.members).kind_for(party)
            self.link.send(
                party, kind, WEIGHTS, {**order, "round": state.kept_round if final else state.round, "final": final}
            )

    def _before_opening(self, members: list[str]) -> None:
        """Two sums at the same weights over different parties would show the difference. So before a
        round is opened, the checkpoint says over whom, and a resumed run is held to that."""
        state = self.state
        if members != state.members:
            if state.round < self.replays_until:
                gone = [party for party in state.members if party not in members]
                raise PartyGoneError(
                    COORDINATOR, gone, "this round may have been summed with it before the run stopped"
                )
            if set(self.stage.validators) & (set(members) ^ set(state.members)):
                state.best, state.lowest_loss = [-np.inf, -np.inf], np.inf  # Metrics over other rows do not compare.
            state.members, state.promised_until = members, state.round
        if state.round >= state.promised_until:
            state.promised_until = state.round + self.recipe.training.checkpoint_every
            self.oversight.checkpoint.save()
        self.opened_until = max(self.opened_until, state.round + 1)

    def _open_sums(self) -> tuple[dict[str, np.ndarray], list[str]]:
        state, stage, number = self.state, self.stage, self.state.round
        invited = [party for party in self.present if party in state.members or number >= self.replays_until]
        self.send_weights(invited, final=False)
        sums = [self.validation.sum] * stage.validates(number) + [self.updates] * (number < stage.rounds)
        totals, members = Quorum(self.recipe.threshold).collect(self.link, invited, sums, self._before_opening)
        self.present = [party for party in self.present if party in members or party not in invited]
        return totals, members

    def _advance(self, totals: dict[str, np.ndarray], members: list[str]) -> None:
        state, stage, number = self.state, self.stage, self.state.round
        metric = validation_loss = train_loss = None
        if stage.validates(number):
            metric, validation_loss = self.validation.measure(totals[self.validation.sum.tag])
        if not stage.validators or (
            validation_loss is not None and is_best(state, self.recipe, metric, validation_loss)
        ):
            state.kept_round = number
            state.arrays |= {f"kept {name}": state.arrays[name].copy() for name in ("parameters", "buffers")}
        if number < stage.rounds:
            # Each party weighted its update by its share of all rows; the mean is over those who stayed.
            total, size = totals[UPDATES], len(state.arrays["parameters"])
            if len(members) < len(stage.sizes):
                total /= sum(map(stage.share, members))
            self.strategy.step(state.arrays, total[:size])
            state.arrays["buffers"] += total[size:-1]
            train_loss = float(total[-1])
            state.missed |= {party: state.missed.get(party, 0) + 1 for party in stage.sizes if party not in members}
        state.history.append([train_loss, validation_loss, metric])
        state.finished = stage.is_over(state, self.recipe.training.patience)
        state.round += 1


def train_coordinator(link: Link, recipe: Recipe, stage: Stage, oversight: Oversight) -> LoopState:
    """Train, or go on from the checkpoint. Without validation rows, every round is run and the last kept."""
    weights = Weights(stage.initial_model(recipe))
    if weights.local_names:
        if recipe.privacy.cross_edges == "scores":
            raise RefusalError(
                'privacy.cross_edges = "scores" stores models that are shared whole; use no local_parameters'
            )
        if stage.number in oversight.checkpoint.stages:
            raise RefusalError("--resume: no checkpoint holds the model's local_parameters; start the run afresh")
        oversight = replace(oversight, has_returned=lambda absent: False)
    if stage.number not in oversight.checkpoint.stages:
        arrays = {"parameters": weights.parameters(), "buffers": weights.buffers()}
        oversight.checkpoint.stages[stage.number] = LoopState(arrays, list(stage.sizes))
    state = oversight.checkpoint.stages[stage.number]
    rounds = _Rounds(link, recipe, stage, state, oversight)
    if not state.finished:
        rounds.run()
    rounds.send_weights(rounds.present, final=True)
    return state


def kept_weights(recipe: Recipe, stage: Stage, state: LoopState) -> dict[str, torch.Tensor]:
    """The coordinator's copy of the model that the parties end with."""
    weights = Weights(stage.initial_model(recipe))
    weights.load(state.arrays["kept parameters"], state.arrays["kept buffers"])
    return weights.shared_state()
