"""The coordinator's side of rounds in which it waits for the parties that it has asked.

Two sums at the same weights over different parties would show the difference.

So before a sum is opened, the checkpoint says over whom, and a resumed run is held to that. Where the
job and the round's number foretell the members, one save covers several rounds.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fedweave.comm.participation import TooFewError
from fedweave.comm.quorum import Quorum, only
from fedweave.comm.sums import SecureSum
from fedweave.errors import FedweaveError, PartyGoneError
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import Checkpoint, LoopState
from fedweave.training.coordination import Coordination, RegroupError
from fedweave.training.loop import Validation
from fedweave.training.plan import REPORTS, UPDATES, Plan
from fedweave.training.resuming import attributes, set_attributes

_PURPOSE = 2**32 - 1
"""Sets the seeds of these draws apart from any party's."""

Moved = Callable[[Collection[str]], tuple[np.ndarray, np.ndarray]]
"""The parameters and buffers that the round would give with only these parties' updates."""

_VALIDATION = "validation"
_STEERING = "compression"
"""Starts the name of each array in the state that is the compression's own."""


class CommittedCohorts:
    """`every` is the number of rounds that one save covers."""

    def __init__(self, state: LoopState, checkpoint: Checkpoint, every: int) -> None:
        self._state = state
        self._checkpoint = checkpoint
        self._every = every
        self._opened_until = state.committed_until
        self._replays_until = state.committed_until

    @property
    def replaying(self) -> bool:
        return self._state.round < self._replays_until

    def bound(self, part: str, foretold: list[str] | None) -> list[str] | None:
        """The parties over whom this part of the round may have been opened before the run stopped."""
        return self._state.opened.get(part, foretold) if self.replaying else None

    def before_opening(self, part: str, members: list[str], pool: list[str], foretold: list[str] | None) -> None:
        """`pool` are the parties in the run, from which `foretold` follows. None where nothing foretells."""
        state = self._state
        bound = self.bound(part, foretold)
        if bound is not None and members != bound:
            gone = [party for party in bound if party not in members]
            raise PartyGoneError(COORDINATOR, gone, "this round may have been summed with it before the run stopped")
        state.opened[part] = members
        regrouped = not self.replaying and pool != state.members
        if bound is None and (regrouped or members != foretold or state.round >= state.committed_until):
            state.members = pool if regrouped else state.members
            state.committed_until = state.round + (1 if foretold is None else self._every)
            self._checkpoint.save()
        self._opened_until = max(self._opened_until, state.round + 1)

    def release(self) -> None:
        """The run is stopping: free the rounds that were committed but not opened."""
        self._state.committed_until = self._opened_until


def _drawn(plan: Plan, parties: Sequence[str], count: int, number: int, chances: np.ndarray | None = None) -> list[str]:
    rng = np.random.default_rng(plan.config.seed_for(plan.stage.number, _PURPOSE, number))
    return [parties[index] for index in sorted(rng.choice(len(parties), min(count, len(parties)), False, chances))]


def _highest(scores: Mapping[str, float], count: int) -> list[str]:
    best = set(sorted(scores, key=lambda party: -scores[party])[:count])
    return [party for party in scores if party in best]


def uniform(plan: Plan, parties: Sequence[str], number: int) -> list[str]:
    assert plan.cohort is not None
    return _drawn(plan, parties, plan.cohort, number)


def power_of_choice(
    plan: Plan, parties: Sequence[str], number: int, losses_of: Callable[[list[str]], Mapping[str, float]]
) -> list[str]:
    """Cho et al., 2020: of twice as many candidates, drawn by their rows, those with the highest loss."""
    assert plan.cohort is not None
    shares = np.array([plan.stage.share(party) for party in parties])
    return _highest(losses_of(_drawn(plan, parties, 2 * plan.cohort, number, shares / shares.sum())), plan.cohort)


def quality_and_load(plan: Plan, parties: Sequence[str], state: LoopState) -> list[str]:
    """After FedVision (Liu et al., 2020): a low loss and a short turn count for a party, and so does waiting.

    Loss and seconds are those of its last turn, each scaled to [0, 1] over the parties, and 1 if it missed that
    turn. Waiting is counted in fair turns and has no limit, so nobody is left out for good. A party that has
    never been asked goes first.
    """
    assert plan.cohort is not None
    scores = dict.fromkeys(parties, np.inf)
    reports = state.notes.get("reports", {})
    known = [party for party in parties if party in reports]
    if known:
        table = np.array([reports[party] for party in known], float)
        costs = table[:, :2] - np.fmin.reduce(table[:, :2])
        waited = state.round - table[:, 2]
        # Clocks differ in their last bits, which must not be blown up into a difference in load.
        costs = np.nan_to_num(costs / np.fmax(np.fmax.reduce(costs), 1e-3), nan=1.0)
        scores |= zip(known, waited * plan.cohort / len(parties) - costs.sum(axis=1), strict=True)
    return _highest(scores, plan.cohort)


@dataclass(frozen=True)
class _Answers:
    """What a round has brought, beside the validation totals."""

    validated: bool
    asked: list[str]
    members: list[str]
    """Those of the `asked` whose updates count."""
    updates: dict[str, np.ndarray]
    """Sums by tag, or single updates by party."""
    reports: dict[str, list[float]]


class Rounds(Coordination):
    """One order asks a party both to validate and to train, so `validate` also gathers the round's updates."""

    def run(self) -> None:
        state = self.state
        training = self.config.training
        self.cohorts = CommittedCohorts(state, self.callbacks.checkpoint, training.checkpoint_every)
        compression = self.server.compression
        steering = {name: state.arrays[_STEERING + name] for name in compression.coordinator_keeps if state.round}
        set_attributes(compression, steering)
        if self._shows_terms:
            self.plan.updates = replace(
                self.plan.updates, on_term=lambda party, term: self.show(state.round, [party], state.arrays, term)
            )
        super().run()

    @property
    def _shows_terms(self) -> bool:
        plain = not self.plan.updates.masked and self.config.training.compression == "none"
        return plain and self.callbacks.on_update is not None

    @contextmanager
    def saved_if_stopped(self) -> Iterator[None]:
        """Keeps the ledger whole. The state must not be torn anywhere in the block."""
        try:
            yield
        except BaseException as error:
            self.cohorts.release()
            # The last checkpoint still serves, except for regrouping: its committed cohort would keep the party out.
            with suppress(*(() if isinstance(error, RegroupError) else (FedweaveError,))):
                self.callbacks.checkpoint.save()
            raise

    def before_round(self, number: int) -> None:
        absent = [party for party in self.stage.sizes if party not in self.present]
        if absent and self.resumable and not self.cohorts.replaying and self.callbacks.has_returned(absent):
            raise RegroupError(f"regrouping in round {number + 1}")

    def validate(self, number: int) -> Validation | None:
        self.before_round(number)
        plan = self.plan
        # Weights that a round left as they were must not be validated again, over other parties.
        validates = self.stage.validates(number) and not self.state.validated
        trains = number < self.stage.rounds
        if plan.together:
            trainers = self._invited(UPDATES)
            validators = trainers
        else:
            validators = self._invited(_VALIDATION) if validates else []
            trainers = self._invited(UPDATES) if trains else []
        cohort = trainers if plan.cohort else None
        self._send_orders(validators if validates else [], trainers if trains else [], cohort)
        validation_sums = [plan.validation.sum] if validates else []
        update_sums = self.server.compression.sums(cohort) if trains and trainers and not plan.single else []
        totals: dict[str, np.ndarray] = {}
        updates: dict[str, np.ndarray] = {}
        members: list[str] = []
        if plan.together:
            updates, members = self._opened(UPDATES, trainers, validation_sums + update_sums)
            totals = updates
            validators = members
        else:
            if validates:
                totals, validators = self._opened(_VALIDATION, validators, validation_sums)
            if trains:
                updates, members = self._opened(UPDATES, trainers, update_sums)
        total = totals.get(plan.validation.sum.tag)
        self._answers = _Answers(total is not None, trainers, members, updates, self._reports(trainers, members))
        return None if total is None else self.measure(total, validators)

    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        """The updates of a round that stops early have been opened already, so they too are counted."""
        state = self.state
        answers = self._answers
        state.validated |= answers.validated
        if best:
            self.keep_best()
        self.keep_version(number)
        if answers.reports:
            state.notes["reports"] = state.notes.get("reports", {}) | answers.reports
        train_loss = None
        if number < self.stage.rounds:
            train_loss = self._step(answers.updates, answers.members)
            absent = set(answers.asked if self.plan.cohort else self.stage.sizes) - set(answers.members)
            state.missed |= {party: state.missed.get(party, 0) + 1 for party in self.stage.sizes if party in absent}
        compression = self.server.compression
        steering = attributes(compression, compression.coordinator_keeps)
        state.arrays |= {_STEERING + name: np.array(value) for name, value in steering.items()}
        state.opened = {}
        del self._answers  # The next round's updates need the memory.
        return train_loss

    def _pool(self) -> list[str]:
        return self.state.members if self.cohorts.replaying else self.present

    def _foretold(self, part: str, pool: list[str]) -> list[str] | None:
        """Who is in this part of the round if nothing goes wrong, where that follows from the pool alone."""
        if self.plan.uneven:
            return None
        if part == UPDATES and self.plan.cohort:
            return uniform(self.plan, self._trainers(pool), self.state.round)
        return pool

    def _trainers(self, parties: Sequence[str]) -> list[str]:
        return [party for party in parties if self.stage.sizes[party].train]

    def _invited(self, part: str) -> list[str]:
        plan = self.plan
        number = self.state.round
        present = self.present
        foretold = self._foretold(part, self._pool())
        bound = self.cohorts.bound(part, foretold)
        if bound is not None:
            return [party for party in bound if party in present]
        if foretold is not None:
            return foretold
        self.participation.patience = self.config.training.deadline
        busy = self.participation.busy()
        free = [party for party in self.present if party not in busy]
        if not (part == UPDATES and plan.cohort):
            return free if not busy or self._suffice(free) else self.present
        trainers = self._trainers(free if len(self._trainers(free)) >= plan.cohort else self.present)
        if plan.selection == "power-of-choice":
            return power_of_choice(plan, trainers, number, self._losses_of)
        if plan.selection == "quality-load":
            return quality_and_load(plan, trainers, self.state)
        return uniform(plan, trainers, number)

    def _suffice(self, parties: Collection[str]) -> bool:
        """Whether the run can go on with just these."""
        threshold = self.config.threshold
        sums = [self.plan.updates, self.plan.validation.sum]
        if threshold is None:
            return len(parties) == len(self.stage.sizes)
        enough_trainers = len(self._trainers(list(parties))) >= (self.plan.threshold or 0) or not self.plan.cohort
        return enough_trainers and Quorum(threshold).suffices(parties, sums)

    def _send_orders(self, validators: Sequence[str], trainers: Sequence[str], cohort: Sequence[str] | None) -> None:
        order = self.server.order(self.state.arrays)
        trains = set(trainers)
        validates = set(validators)
        order |= {"cohort": cohort} if cohort else {}
        for party in (party for party in self.present if party in trains or party in validates):
            counted = {"counted": self.counted.get(party)} if self.plan.uneven or self.plan.cohort else {}
            self.send(party, order | counted, self.state.round, validate=party in validates, train=party in trains)

    def _losses_of(self, candidates: list[str]) -> dict[str, float]:
        weights = {name: self.state.arrays[name] for name in ("parameters", "buffers")}
        for party in candidates:
            self.send(party, weights | {"poll": True}, self.state.round)
        answers = self.participation.gather(candidates, REPORTS, lambda heard: len(heard) >= (self.plan.cohort or 0))
        # A silent candidate only fills a place that would otherwise be empty.
        return {party: float(answers[party]["figures"][0]) if party in answers else -np.inf for party in candidates}

    def _reports(self, asked: Sequence[str], members: Sequence[str]) -> dict[str, list[float]]:
        """Each came before its party's update. Those of turns that were not counted are passed over."""
        if self.plan.selection != "quality-load":
            return {}
        reports: dict[str, list[float] | None] = dict.fromkeys(asked)
        for party in members:
            while (report := self.link.recv(party, REPORTS))["round"] != self.state.round:
                continue
            reports[party] = report["figures"].tolist()
        return {party: [*(figures or [np.nan, np.nan]), self.state.round] for party, figures in reports.items()}

    def _opened(self, part: str, invited: list[str], sums: Sequence[SecureSum]) -> tuple[dict[str, Any], list[str]]:
        """The totals by tag, or single updates by party, and whose they are. Both are empty if too few came."""
        plan = self.plan
        foretold = partial(self._foretold, part)
        if self.cohorts.bound(part, foretold(self._pool())) is not None:
            self.participation.patience = None

        def before_opening(members: list[str]) -> None:
            self.cohorts.before_opening(part, members, self._pool(), foretold(self._pool()))

        try:
            if part == UPDATES and plan.single:
                return self._single_updates(invited, before_opening)
            if not invited:
                raise TooFewError(self.link.name, [party for party in self.stage.sizes if party not in self.present])
            quorum = Quorum(plan.threshold if part == UPDATES else self.config.threshold)
            return quorum.collect(self.link, invited, sums, before_opening, self.participation)
        except TooFewError:
            if not (plan.cohort or plan.uneven):
                raise
            if not self._suffice(self.present):
                raise TooFewError(
                    self.link.name, [one for one in self.stage.sizes if one not in self.present]
                ) from None
            before_opening([])
            return {}, []

    def _single_updates(
        self, invited: list[str], before_opening: Callable[[list[str]], None]
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        plan = self.plan
        sums = [only(plan.updates, invited if plan.cohort else None)]

        def enough(members: Collection[str]) -> bool:
            return (
                len(members) == len(invited)
                if plan.threshold is None
                else Quorum(plan.threshold).suffices(members, sums)
            )

        answers = self.participation.gather(invited, UPDATES, enough)
        if not (answers and enough(answers)):
            gone = [party for party in self.stage.sizes if party not in self.present]
            raise PartyGoneError(self.link.name, gone) if plan.threshold is None else TooFewError(self.link.name, gone)
        before_opening(list(answers))
        return self.vectors(answers), list(answers)

    def before_step(self, members: Sequence[str], moved: Moved) -> None:
        """Called where the updates arrive singly."""

    def _step(self, updated: Mapping[str, np.ndarray], members: list[str]) -> float | None:
        """Returns the training loss."""
        state = self.state
        server = self.server
        before = state.arrays["parameters"].copy() if self.plan.uneven or self.plan.cohort else None
        train_loss = None
        if members and self.plan.single:

            def moved(subset: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
                arrays = {name: array.copy() for name, array in state.arrays.items() if not name.startswith("kept")}
                if server.weight(subset):
                    server.step(
                        arrays, server.combined({one: updated[one] for one in members if one in subset}), subset
                    )
                return arrays["parameters"], arrays["buffers"]

            members = list(updated)
            for party in members:
                self.show(state.round, [party], state.arrays, updated[party])
            self.before_step(members, moved)
            train_loss = server.step(state.arrays, server.combined(updated), members)
        elif members:
            total = server.compression.total(updated, server.weight(members))
            if not self._shows_terms:
                self.show(state.round, members, state.arrays, total)
            train_loss = server.step(state.arrays, total, members)
        state.validated &= before is not None and np.array_equal(before, state.arrays["parameters"])
        state.stepped_over = members or state.stepped_over
        self.counted |= dict.fromkeys(members, state.round)
        self.stats.note(members)
        return train_loss
