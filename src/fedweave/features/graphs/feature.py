"""Classification and regression of whole graphs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.linalg
from torch import nn

from fedweave.core import advice, graph_models
from fedweave.core.evaluation import Measured, TestRows, Verdict, rows_to_test
from fedweave.core.feature import Feature
from fedweave.core.graph_inputs import GraphMethod
from fedweave.core.method import Method
from fedweave.core.outcome import RunOutcome
from fedweave.core.partition import Partition, Partitioner, label_strata
from fedweave.data.cells import Words
from fedweave.data.collection import FORM, MOLECULES, open_collection, pooled, read_collection, with_molecule_ids
from fedweave.data.graphs import starts_of
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import Known, PartyData
from fedweave.data.pooling import Holders
from fedweave.data.rdkit_release import rdkit_facts
from fedweave.data.schema import LabelSchema, Scaling, Schema
from fedweave.data.tables import Table
from fedweave.errors import Problems
from fedweave.features.graphs.own_heads import Head, OwnHeads, heads_of
from fedweave.features.graphs.side_by_side import SideBySide
from fedweave.settings.tables import Party
from fedweave.store.model import StoredModel
from fedweave.store.result import Counts
from fedweave.tasks import TASKS, Task
from fedweave.tasks.base import mean_of_defined

_STAND_IN = LabelSchema(classes=[["0", "1"]], counts=[[1, 1]], scalings=[Scaling(mean=0, deviation=1)])
"""For what all roles share under own labels: the names of the metrics, and a head that is never trained."""


def _strata(data: PartyData) -> np.ndarray:
    """With several labels, each row goes by the rarest class that it has. Without any, by its size."""
    if not data.labels:
        return label_strata(replace(data, labels=[data.content.graphs.sizes.astype(float)]))
    columns = [label for label in data.labels if isinstance(label, Words)]
    if len(columns) < 2:
        return label_strata(data)
    shares = np.array([label.translate(label.counts() / max(label.counts().sum(), 1), np.inf) for label in columns])
    return np.where(shares.min(axis=0) < 0.5, shares.argmin(axis=0), -1)


class WholeGraphs(Feature):
    """Reading, pooling and dividing, for every task on whole graphs."""

    unit = "graphs"

    def open(self, name: str, problems: Problems) -> tuple[Party, dict[str, Table]]:
        return open_collection(self.job, name, problems)

    def read(
        self,
        name: str,
        keys: Party,
        tables: dict[str, Table],
        problems: Problems,
        known: Known | None,
        *,
        labelled: bool,
    ) -> PartyData | None:
        data = read_collection(self.job, name, keys, tables, problems, known, labelled=labelled)
        if data is None or data.facts[FORM] != MOLECULES:
            return data
        return replace(data, facts={**data.facts, **rdkit_facts(self.job, known.facts if known else {})})

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from advice.about_columns(self.job, parties, summaries, layout)
        for part, one in layout.parts.items():
            holders = {name: replace(data, columns=data.parts[part].columns) for name, data in parties.items()}
            told = {name: summary.parts[part] for name, summary in summaries.items()}
            yield from (f"{part}: {text}" for text in advice.about_columns(self.job, holders, told, one))
        if layout.label_count:
            yield from advice.about_labels(parties, layout)

    def counts(self, data: PartyData) -> Counts:
        return super().counts(data).model_copy(update={"edges": len(data.content.graphs.ends)})

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        return pooled(list(parties.values()))

    def guess(self, task: Task, data: PartyData) -> np.ndarray:
        return np.where(data.content.graphs.sizes[:, None] > 0, super().guess(task, data), np.nan)

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        names = data.keys.label
        if self.job.privacy.labels == "own":
            head = Head.stored(model)
            task = head.task(self.job)
            names = list(head.names)
        empty = pa.array(np.isnan(scores).any(axis=1))
        columns = task.columns(np.nan_to_num(scores), names)
        return {name: pc.if_else(empty, None, column) for name, column in columns.items()}

    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        keys = data.keys
        graphs = data.content.graphs
        key = "table" if "table" in tables else "graphs"
        # Row numbers are written out, since each new file would count its own from 0 again.
        rows = with_molecule_ids(tables[key], keys)[0] if key == "table" else tables[key]
        owner, names = partitioner.deal(rows, _strata(data))
        owners = {key: owner}
        for part, part_rows, starts in (
            ("nodes", graphs.node_rows, graphs.node_starts),
            ("edges", graphs.edge_rows, graphs.edge_starts),
        ):
            if part in tables:
                owners[part] = np.full(len(tables[part]), -1)
                owners[part][part_rows] = np.repeat(owner, np.diff(starts))
        whole = {**tables, key: rows}
        return Partition(
            rows=dict(zip(names, np.bincount(owner, minlength=len(names)).tolist(), strict=True)),
            tables=lambda party: {name: one.arrow.filter(owners[name] == party) for name, one in whole.items()},
        )


class Graphs(WholeGraphs):
    @property
    def _own(self) -> bool:
        return self.job.privacy.labels == "own"

    @property
    def method(self) -> Method:
        return OwnHeads(graph_models.build_graph_model) if self._own else GraphMethod()

    def read(
        self,
        name: str,
        keys: Party,
        tables: dict[str, Table],
        problems: Problems,
        known: Known | None,
        *,
        labelled: bool,
    ) -> PartyData | None:
        before = len(problems.errors)
        data = super().read(name, keys, tables, problems, known, labelled=labelled)
        if data and self._own and labelled and len(problems.errors) == before:
            # Here, since a message that names a label must not reach another role.
            with problems.gathering():
                heads_of(self.job, data)
        return data

    def try_own_model(self) -> None:
        graph_models.try_own_graph_model(self.job.model)

    def task(self, schema: Schema) -> Task:
        return TASKS[self.job.task](_STAND_IN, self.job.training) if self._own else super().task(schema)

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
