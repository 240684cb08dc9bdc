"""Classification and regression of whole graphs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg
from torch import nn

from fedweave.core.evaluation import Measured, TestRows, Verdict, rows_to_test
from fedweave.core.feature import columns_with_gaps
from fedweave.core.labelled import LabelledGraphs
from fedweave.core.outcome import RunOutcome
from fedweave.core.roles import Roles
from fedweave.data.graphs import starts_of
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.schema import LabelSchema, Scaling, Schema
from fedweave.errors import Problems
from fedweave.features.graphs import model as graph_models
from fedweave.features.graphs.own_heads import Head, OwnHeads, SideBySide, heads_of
from fedweave.features.graphs.roles import GraphRoles
from fedweave.store.model import StoredModel
from fedweave.tasks import Task, standard_task
from fedweave.tasks.base import mean_of_defined

_STAND_IN = LabelSchema(classes=[["0", "1"]], counts=[[1, 1]], scalings=[Scaling(mean=0, deviation=1)])
"""For what all roles share under own labels: the names of the metrics, and a head that is never trained."""


class Graphs(LabelledGraphs):
    @property
    def _own(self) -> bool:
        return self.job.privacy.labels == "own"

    @property
    def roles(self) -> Roles:
        return OwnHeads(graph_models.build_graph_model) if self._own else GraphRoles()

    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        before = len(problems.errors)
        data = super().read(files, problems, known, labelled=labelled)
        if data and self._own and labelled and len(problems.errors) == before:
            # Here, since a message that names a label must not reach another role.
            with problems.gathering():
                heads_of(self.job, data)
        return data

    def try_own_model(self) -> None:
        graph_models.try_own_graph_model(self.job.model)

    def task(self, schema: Schema) -> Task:
        return (
            standard_task(_STAND_IN, self.job.training, regression=self.job.is_regression)
            if self._own
            else super().task(schema)
        )

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return graph_models.graph_defaults(self.job, schema, train_rows)

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        return graph_models.build_graph_model(self.job, schema, task.width)

    def unpool(self, parties: Mapping[str, PartyData], pooled: PartyData, scores: np.ndarray) -> dict[str, np.ndarray]:
        each = super().unpool(parties, pooled, scores)
        if not self._own:
            return each
        starts = starts_of([head.task(self.job).width for head in heads_of(self.job, pooled)])
        return {name: each[name][:, starts[index] : starts[index + 1]] for index, name in enumerate(each)}

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        if not self._own:
            return super().test_rows(run)
        each: dict[str, TestRows] = {}
        for name, data in run.parties.items():
            each |= rows_to_test({name: data}, Head.stored(run.trained[name].model).labels, run.scores)[0]
        # What is summed across machines is the second, so it has no rows.
        nothing = np.zeros((0, run.ending.config.task.width))
        return each, TestRows(np.zeros((0, 1)), dict.fromkeys(run.scores, nothing))

    def measure(self, run: RunOutcome) -> Measured:
        each, _ = self.test_rows(run)
        metric = run.ending.config.task.metric
        seed = self.job.seed
        if not self._own:
            measured = super().measure(run)
            within = {
                arm: mean_of_defined(one.test[arm][metric] for one in measured.parties.values()) for arm in run.scores
            }
            return replace(measured, details=measured.details | ({"within_parties": within} if len(each) > 1 else {}))
        tasks = {name: Head.stored(run.trained[name].model).task(self.job) for name in each}
        gaps = scipy.linalg.block_diag(*(np.ones(rows.y.shape) for rows in each.values())) == 0
        together = TestRows(
            np.where(gaps, np.nan, scipy.linalg.block_diag(*(rows.y for rows in each.values()))),
            {arm: scipy.linalg.block_diag(*(rows.scores[arm] for rows in each.values())) for arm in run.scores},
        )

        def verdict(rows: TestRows, *own: Task) -> Verdict:
            task = SideBySide(own, metric)
            return Verdict(rows.metrics(task), rows.compare(task, seed))

        return Measured(verdict(together, *tasks.values()), {name: verdict(each[name], tasks[name]) for name in each})

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        if not self._own:
            return super().columns(task, model, data, scores)
        head = Head.stored(model)
        return columns_with_gaps(head.task(self.job), scores, head.names)
