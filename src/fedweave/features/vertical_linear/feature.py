"""Vertical jobs whose model is linear, or a scorecard."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.special

from fedweave.core.roles import Roles
from fedweave.core.vertical.feature import RiskModels
from fedweave.core.vertical.members import VerticalRoles, own_schema, plan_of
from fedweave.core.vertical.parts import PartMember
from fedweave.core.vertical.session import Holding, Labels, Session, require_rows
from fedweave.data import cells
from fedweave.data.entities import common
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import TRAIN
from fedweave.errors import RefusalError
from fedweave.features.vertical_linear.evidence import coarse_bins, sums_learnt
from fedweave.features.vertical_linear.points import points_scale
from fedweave.features.vertical_linear.reasons import AdditiveLinear, ScorecardAttribution
from fedweave.features.vertical_linear.roles import Linear, fenced, whitened
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.tasks import Task

_SEARCHABLE_ROWS = 500
_MANY_CELLS = 20_000_000
"""They take about ten minutes of one core."""


class _Member(PartMember):
    def part(self, session: Session, rows: np.ndarray) -> Linear:
        return Linear(session) if self.job.model.scorecard else AdditiveLinear(session)

    def label_gaps(self) -> list[str]:
        gaps = super().label_gaps()
        return [*gaps, "one number, the scale of the points"] if self.job.model.scorecard else gaps

    def labels(self, rows: np.ndarray) -> Labels:
        labels = super().labels(rows)
        classes = self.config.schema.labels.classes
        if (
            self.job.model.scorecard
            and labels.randomised is not labels.y
            and classes
            and classes[0] != sorted(classes[0])
        ):
            # The bad class is 1 again. The sign of the points tells which that is anyway.
            return Labels(labels.y, 1 - labels.randomised, labels.train, labels.val)
        return labels


class _LinearRoles(VerticalRoles, ScorecardAttribution):
    member = _Member

    def needs_independent_coordinator(self, job: Settings) -> bool:
        return super().needs_independent_coordinator(job) or job.privacy.key_holder == "coordinator"


class Scorecards(RiskModels):
    """What a linear model does as a scorecard, on shares or under Paillier."""

    def label_problem(self, name: str, schema: Schema) -> str | None:
        classes = schema.labels.classes
        if self.job.model.scorecard and not (classes and len(classes) == 1 and len(classes[0]) == 2):
            return f"model.scorecard: needs one label with two classes, which {name} does not have; remove the key"
        return super().label_problem(name, schema)

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        columns = super().columns(task, model, data, scores)
        if not (columns and self.job.model.scorecard):
            return columns
        even, factor = points_scale(self.job.model)
        odds = scipy.special.logit(scores[:, 1].clip(1e-300, 1 - 2**-53))
        return {**columns, "points": pa.array(even - factor * odds, from_pandas=True)}


class VerticalLinear(Scorecards):
    @property
    def roles(self) -> Roles:
        return _LinearRoles()

    def _usual(self) -> dict[str, Any]:
        return {"model.l2": 10.0} | ({"model.bins": 8} if self.job.model.scorecard else {})

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return self._usual() | {"training.metric": None}  # Each holder's task has its own.

    def _too_few_rows(self, parties: Mapping[str, PartyData], holder: str, others: list[str]) -> Iterator[str]:
        """What each of the others would find once the ids are aligned."""
        job = self.job.changed(
            {key: value for key, value in self._usual().items() if not getattr(self.job.model, key[6:])}
        )
        trained = parties[holder].content.keys.filter(parties[holder].rows(TRAIN))
        keys = common([trained, *(parties[name].content.keys for name in others)])
        labels = own_schema(job, parties[holder]).labels
        for data in (parties[name] for name in others if len(keys)):
            training = Holding.of(data, own_schema(job, data).features, cells.positions(keys, data.content.keys))
            try:
                if job.model.scorecard:
                    sums = sums_learnt(coarse_bins(job, training, holder).columns)
                else:
                    encoding = fenced(job, training, holder, classes=bool(labels.classes))
                    sums = whitened(job, encoding, training, holder)[0].rank
                require_rows(job, data.name, len(keys), sums)
            except RefusalError as error:
                yield from error.problems

    def together(self, parties: Mapping[str, PartyData], layout: Layout) -> Iterator[str]:
        yield from super().together(parties, layout)
        plan = plan_of(layout)
        parties = self.prepared(parties)
        for holder in plan.holders:
            yield from self._too_few_rows(parties, holder, plan.members(holder)[1:])

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(parties, summaries, layout)
        plan = plan_of(layout)
        model = self.job.model
        rows = max(int(parties[holder].rows(TRAIN).sum()) for holder in plan.holders)
        for holder in plan.holders:
            others = plan.members(holder)[1:]
            if others and parties[holder].rows(TRAIN).sum() < _SEARCHABLE_ROWS and not self.job.privacy.unit:
                yield (
                    f"{holder} has under {_SEARCHABLE_ROWS} training rows, and a search could find their labels in the "
                    'exact sums that the others learn; privacy.unit = "label" with a privacy.epsilon prevents that'
                )
            if len(others) == 1 and plan.offers[others[0]].features == 1:
                yield f"{others[0]} has one column, which its partial scores show to {holder}, up to scale"
        for name, offer in plan.offers.items() if not model.scorecard else ():
            if len(parties) > 1 and rows * offer.features > _MANY_CELLS:
                yield (
                    f"{name} encrypts up to {offer.features:,} columns, each category counted, of {rows:,} rows, which "
                    "takes many minutes; model.scorecard = true or boosted-trees needs far less for categories"
                )
