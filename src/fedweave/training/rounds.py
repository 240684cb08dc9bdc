"""The coordinator's side of rounds in which it waits for the parties that it has asked."""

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
from fedweave.training import selection
from fedweave.training.cohorts import CommittedCohorts
from fedweave.training.coordination import Coordination, RegroupError
from fedweave.training.loop import Validation
from fedweave.training.plan import REPORTS, UPDATES

Moved = Callable[[Collection[str]], tuple[np.ndarray, np.ndarray]]
"""The parameters and buffers that the round would give with only these parties' updates."""

_VALIDATION = "validation"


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
        self._counted: dict[str, int] = {}
        """By party, the last round that used its update."""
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
            return selection.uniform(self.plan, self._trainers(pool), self.state.round)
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
            return selection.power_of_choice(plan, trainers, number, self._losses_of)
        if plan.selection == "quality-load":
            return selection.quality_and_load(plan, trainers, self.state)
        return selection.uniform(plan, trainers, number)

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
            counted = {"counted": self._counted.get(party)} if self.plan.uneven or self.plan.cohort else {}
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
        self._counted |= dict.fromkeys(members, state.round)
        self.stats.note(members)
        return train_loss
