"""Transfer jobs. The learner's predictions are measured on the shared rows that are test rows at the holder."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fedweave.core.evaluation import Measured, Verdict
from fedweave.core.feature import OnItsOwn
from fedweave.core.outcome import RunOutcome
from fedweave.core.roles import Roles
from fedweave.core.vertical.feature import Vertical
from fedweave.core.vertical.members import plan_of
from fedweave.data import cells
from fedweave.data.labels import unknown_positive
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import TEST
from fedweave.features.transfer import roles
from fedweave.features.transfer.roles import TransferRoles, holder_and_learner
from fedweave.features.transfer.sealed_roles import SealedTransferRoles
from fedweave.store.model import StoredModel
from fedweave.store.result import Arm
from fedweave.tasks import Task

_FEW_FOR_A_CLASS = 5


def _places(of: PartyData, among: PartyData) -> np.ndarray:
    return cells.positions(of.content.keys, among.content.keys)


class Transfer(Vertical):
    @property
    def roles(self) -> Roles:
        return SealedTransferRoles() if self.job.on_shares else TransferRoles()

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        holder, learner = holder_and_learner(plan_of(layout))
        if holder == learner:
            return
        shared = _places(parties[holder], parties[learner]) >= 0
        label = parties[holder].labels[0]
        assert isinstance(label, cells.Words)
        if shared.sum() < _FEW_FOR_A_CLASS * len(label.names):
            yield f"only {shared.sum():,} ids are shared for {len(label.names):,} classes; expect poor predictions"
        if not (shared & parties[holder].rows(TEST)).any():
            yield f"no shared id is a test row at {holder}, so the predictions of {learner} cannot be measured"

    def label_problem(self, name: str, schema: Schema) -> str | None:
        unknown = unknown_positive(self.job, self.job.party(name), schema.labels.classes or ())
        return next(unknown, None) or super().label_problem(name, schema)

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return {}

    def _given_the_labels(self, run: RunOutcome, holder: PartyData, learner: PartyData) -> np.ndarray:
        config = run.trained[learner.name].config
        classes = run.trained[learner.name].config.task.width
        places = _places(learner, holder)
        y = np.append(roles.training_classes(config.schema.labels, holder), -1)[places]
        codes = roles.encoded(config.job, config.schema.features, learner)[1]
        return roles.classified(codes, y, classes, holder.row_weights()[places])[1]

    def on_its_own(self, run: RunOutcome, arm: Arm) -> dict[str, OnItsOwn]:
        """Alone, the learner can only guess. Pooled, it is simply given the labels of the shared rows."""
        holder, learner = holder_and_learner(plan_of(run.ending.layout))
        rows = {name: np.arange(len(data.ids)) for name, data in run.parties.items()}
        if holder == learner:
            return {holder: OnItsOwn(run.parties[holder], rows[holder])}
        if arm == "alone":
            return {name: OnItsOwn(None, own) for name, own in rows.items()}
        scores = self._given_the_labels(run, run.parties[holder], run.parties[learner])
        rows[holder] = _places(run.parties[holder], run.parties[learner])
        return {name: OnItsOwn(None, own, scores) for name, own in rows.items()}

    def measure(self, run: RunOutcome) -> Measured:
        """The holder has the labels to measure with, but the figures are the learner's."""
        holder, learner = holder_and_learner(plan_of(run.ending.layout))
        measured = super().measure(run)
        verdicts = dict(measured.parties)
        details = dict(measured.details)
        if holder != learner and {holder, learner} <= verdicts.keys():
            nothing = Verdict({arm: dict.fromkeys(metrics) for arm, metrics in verdicts[holder].test.items()}, rows=0)
            verdicts = {name: verdicts[holder] if name == learner else nothing for name in verdicts}
        tested = self.test_rows(run)[0].get(holder)
        found = {"holder": holder, "learner": learner, "offers": details.pop("vertical")["offers"]}
        details["transfer"] = found | {"tested": len(tested.y) if tested else None}
        return Measured(measured.overall, verdicts, details)

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        return task.columns(scores, data.keys.label) if model.own_notes["learns"] else {}

    def advice_on_validation(self, parties: Mapping[str, PartyData]) -> Iterator[str]:
        """It holds no rows out to validate."""
        yield from ()
