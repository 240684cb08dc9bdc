"""Vertical jobs on tables whose model is linear, a scorecard or boosted trees."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.special

from fedweave.core.evaluation import Measured
from fedweave.core.method import Method
from fedweave.core.outcome import RunOutcome
from fedweave.core.vertical.blocks import own_schema
from fedweave.core.vertical.encrypted_roles import Encrypted
from fedweave.core.vertical.feature import Vertical
from fedweave.core.vertical.members import plan_of
from fedweave.core.vertical.session import Holding, require_rows
from fedweave.data import cells
from fedweave.data.joining import common
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import TRAIN
from fedweave.errors import RefusalError
from fedweave.features.vertical_linear.evidence import coarse_bins, sums_learnt
from fedweave.features.vertical_linear.roles import fenced, points_scale, whitened
from fedweave.store.model import StoredModel
from fedweave.tasks import Task
from fedweave.tasks.credit import risk_table

_SEARCHABLE_ROWS = 500
_MANY_CELLS = 20_000_000
"""They take about ten minutes of one core."""


class EncryptedTables(Vertical):
    @property
    def method(self) -> Method:
        return Encrypted()

    def _usual(self) -> dict[str, Any]:
        if self.job.model.name == "boosted-trees":
            return {"model.bins": 32, "model.l2": 10.0, "training.learning_rate": 0.3}
        return {"model.l2": 10.0} | ({"model.bins": 8} if self.job.model.scorecard else {})

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return self._usual() | {"training.metric": None}  # Each holder's task has its own.

    def label_problem(self, name: str, schema: Schema) -> str | None:
        classes = schema.labels.classes
        if self.job.model.scorecard and not (classes and len(classes) == 1 and len(classes[0]) == 2):
            return f"model.scorecard: needs one label with two classes, which {name} does not have; remove the key"
        return super().label_problem(name, schema)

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
        for holder in plan.holders:
            if self.job.model.name == "linear":
                yield from self._too_few_rows(parties, holder, plan.members(holder)[1:])
            elif self.job.model.own_trees and holder not in plan.providers:
                yield f"model.own_trees: {holder} has no column of its own; remove the key"

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(parties, summaries, layout)
        plan = plan_of(layout)
        model = self.job.model
        rows = max(int(parties[holder].rows(TRAIN).sum()) for holder in plan.holders)
        for holder in plan.holders if model.name == "linear" else ():
            others = plan.members(holder)[1:]
            if others and parties[holder].rows(TRAIN).sum() < _SEARCHABLE_ROWS and not self.job.privacy.unit:
                yield (
                    f"{holder} has under {_SEARCHABLE_ROWS} training rows, and a search could find their labels in the "
                    'exact sums that the others learn; privacy.unit = "label" with a privacy.epsilon prevents that'
                )
            if len(others) == 1 and plan.offers[others[0]].features == 1:
                yield f"{others[0]} has one column, which its partial scores show to {holder}, up to scale"
        for name, offer in plan.offers.items() if model.name == "linear" and not model.scorecard else ():
            if len(parties) > 1 and rows * offer.features > _MANY_CELLS:
                yield (
                    f"{name} encrypts up to {offer.features:,} columns, each category counted, of {rows:,} rows, which "
                    "takes many minutes; model.scorecard = true or boosted-trees needs far less for categories"
                )

    def column_leak(self) -> str | None:
        return None

    def label_leak(self) -> str | None:
        if self.job.model.name == "linear":
            return None
        return "the rows that share a node of a tree mostly share a label, and the other parties see those rows"

    def measure(self, run: RunOutcome) -> Measured:
        """Adds what a risk team expects, for the first holder."""
        measured = super().measure(run)
        for name, rows in list(self.test_rows(run)[0].items())[:1]:
            task = run.trained[name].config.task
            y = rows.y[:, 0]
            if "auc" in task.metric_names and task.label_count == 1 and {0, 1} <= set(y):
                trained = run.scores["federated"][name][run.parties[name].rows(TRAIN), 1]
                table = risk_table(rows.scores["federated"][y < 2, 1], y[y < 2], trained[~np.isnan(trained)])
                return replace(measured, details=measured.details | {"risk": table})
        return measured

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        columns = super().columns(task, model, data, scores)
        if not (columns and self.job.model.scorecard):
            return columns
        even, factor = points_scale(self.job.model)
        odds = scipy.special.logit(scores[:, 1].clip(1e-300, 1 - 2**-53))
        return {**columns, "points": pa.array(even - factor * odds, from_pandas=True)}
