"""Vertical jobs. Each label holder has a model of its own, which is measured on its test rows in the overlap."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.core.advice import about_validation
from fedweave.core.evaluation import Measured, TestRows, Verdict, rows_to_test
from fedweave.core.feature import Feature, OnItsOwn, columns_with_gaps
from fedweave.core.outcome import RunOutcome
from fedweave.core.partition import Partition, Partitioner
from fedweave.core.standard_inputs import StandardInputs, node_inputs, table_inputs
from fedweave.core.vertical.members import own_schema, plan_of
from fedweave.data import cells, monotone
from fedweave.data.entities import common, helpful_rules, joined, read_entities
from fedweave.data.entity_moments import SEVERAL_HOLDERS, id_keys, met_in_clear, read_at_moments
from fedweave.data.layout import Layout, Summary
from fedweave.data.leakage import Copies, find_copies
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.schema import LabelSchema, Scaling, Schema
from fedweave.data.splits import NONE, TRAIN
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.protocols.alignment import no_overlap
from fedweave.settings.moments import has_moments
from fedweave.store.model import StoredModel
from fedweave.store.result import Arm
from fedweave.tasks import Task, standard_task
from fedweave.tasks.counting import risk_table

_STAND_IN = LabelSchema(classes=[["0", "1"]], counts=[[1, 1]], scalings=[Scaling(mean=0, deviation=1)])
"""For a role without labels, which needs a task only for the names of its metrics."""


class Vertical(Feature):
    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        before = len(problems.errors)
        read = read_at_moments if files.keys.as_of else read_entities
        data = read(self.job, files, problems, known, labelled=labelled)
        if data and data.labels and len(problems.errors) == before and (known is None or data.rows(TRAIN).any()):
            # Here, since a message that names a class must not reach another role.
            with problems.gathering():
                schema = own_schema(self.job, data)
                if self.job.privacy.unit == "label" and not schema.labels.classes:
                    problems.error(f'{data.source}: privacy.unit = "label" randomises classes, and these are numbers')
                problem = self.label_problem(files.name, schema)
                if problem:
                    problems.error(problem)
        return data

    def label_problem(self, name: str, schema: Schema) -> str | None:
        task = self.task(schema)
        if task.metric not in task.metric_names:
            return f"training.metric: {task.metric} does not measure the labels of {name}; remove it"
        if self.job.report.alert_budget and len((schema.labels.classes or [[]])[0]) > 2:
            return f"report.alert_budget: needs two classes, and the label of {name} has more; remove the key"
        return next(monotone.class_problems(self.job.model.monotone, schema.labels.classes), None)

    def label_leak(self) -> str | None:
        """How the other roles can tell single labels, without label DP."""
        return None

    def column_leak(self) -> str | None:
        """How the other roles can rebuild a party's columns."""
        return None

    def prepared(self, parties: Mapping[str, PartyData]) -> Mapping[str, PartyData]:
        return met_in_clear(parties) if has_moments(self.job) else parties

    def _overlap(self, parties: Mapping[str, PartyData], members: list[str]) -> np.ndarray:
        """A mask of the first member's rows."""
        keys = [parties[name].content.keys for name in members]
        return cells.positions(keys[0], common(keys)) >= 0

    def together(self, parties: Mapping[str, PartyData], layout: Layout) -> Iterator[str]:
        plan = plan_of(layout)
        parties = self.prepared(parties)
        kinds = [kind for data in parties.values() for kind in data.columns.kinds().items()]
        numbers, categories = ([name for name, kind in kinds if kind == one] for one in ("number", "category"))
        yield from monotone.column_problems(self.job.model.monotone, numbers, categories)
        if has_moments(self.job) and len(plan.holders) > 1:
            yield SEVERAL_HOLDERS.format(" and ".join(plan.holders))
            return
        for holder in plan.holders:
            members = [parties[name] for name in plan.members(holder)]
            shared = self._overlap(parties, plan.members(holder))
            if not shared.any():
                examples = "; ".join(
                    f"{data.name} has {cells.show_id(data.ids, 0)}" for data in members if len(data.ids)
                )
                rules = helpful_rules(members)
                hint = f"; here {json.dumps(rules)} would help" if rules else ""
                yield f"{no_overlap(plan.members(holder), f' ({examples})')}{hint}"
            elif not (shared & parties[holder].rows(TRAIN)).any():
                yield f"{parties[holder].source}: none of the {shared.sum():,} common ids has a training label"

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        plan = plan_of(layout)
        parties = self.prepared(parties)
        privacy = self.job.privacy
        for holder in plan.holders:
            members = plan.members(holder)
            shared = self._overlap(parties, members)[parties[holder].asked]
            if not shared.all():
                rules = helpful_rules([parties[name] for name in members])
                yield (
                    f"{len(shared) - shared.sum():,} of the {len(shared):,} rows of {holder} are missing at "
                    f"{' or '.join(members[1:])}, and get no prediction"
                    + (f"; far more would match with {', '.join(rules)} under data.normalise" if rules else "")
                )
        for name in (name for name in parties if name not in (*plan.holders, *plan.providers)):
            yield f"{name} has no label, no feature column and no edge, so it takes no part"
        leak = self.label_leak()
        if len(parties) > 1 and leak and not privacy.unit:
            yield f'{leak}; privacy.unit = "label" with a privacy.epsilon prevents that, and run --audit measures it'
        leak = self.column_leak()
        if len(parties) > 1 and leak:
            yield f"{leak}, and run --audit measures it"

    def task(self, schema: Schema) -> Task:
        labels = schema.labels
        if not (labels.classes or labels.scalings):
            return standard_task(_STAND_IN, self.job.training, regression=self.job.is_regression)
        task = standard_task(labels, self.job.training, regression=not labels.classes)
        task.watch_alerts(self.job.report.alert_budget)
        return task

    def on_its_own(self, run: RunOutcome, arm: Arm) -> dict[str, OnItsOwn]:
        """Alone, a holder has all its labels, in the overlap or not. Pooled, a table keeps the same architecture."""
        plan = plan_of(run.ending.layout)
        cases = {}
        for name in (name for name in plan.holders if name in run.parties):
            data = run.parties[name]
            rows = np.arange(len(run.parties[name].ids))
            if arm == "alone":
                cases[name] = OnItsOwn(data if name in plan.providers else None, rows)
                continue
            scaled = self.prepared(run.as_trained())
            data = self.prepared(run.parties)[name]
            providers = [scaled[provider] for provider in plan.providers]
            whole = replace(data, content=replace(data.content, blocks=providers))
            whole, places = joined(data, providers) if plan.has_edges else (whole, rows)
            cases[name] = OnItsOwn(whole, places[rows])
        return cases

    def standard_inputs(self, data: PartyData, schema: Schema) -> StandardInputs | None:
        return node_inputs(data, schema) if data.edges.count else table_inputs(data, schema)

    def verdict_count(self, run: RunOutcome) -> int:
        return len(plan_of(run.ending.layout).holders)

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        """What is summed across machines is the second, so it has no rows: a holder's metrics stay with it."""
        each: dict[str, TestRows] = {}
        for name, data in run.parties.items():
            if data.labels:
                scored = ~np.isnan(run.scores["federated"][name]).any(axis=1)
                shown = {name: replace(data, split=np.where(scored, data.split, NONE))}
                each |= rows_to_test(shown, run.trained[name].model.schema.labels, run.scores)[0]
        return each, TestRows(np.zeros((0, 1)), dict.fromkeys(run.scores, np.zeros((0, run.ending.config.task.width))))

    def measure(self, run: RunOutcome) -> Measured:
        """The overall figures are the first holder's."""
        each = self.test_rows(run)[0]
        headline = run.ending.config.task
        nothing = Verdict({arm: dict.fromkeys(headline.metric_names) for arm in run.scores})
        verdicts = dict.fromkeys(run.parties, nothing)
        holders = {}
        details = dict[str, Any]()
        for name, rows in each.items():
            task = run.trained[name].config.task
            test = rows.metrics(task)
            comparison = rows.compare(task, self.job.seed)
            holders[name] = {"metric": task.metric, "test": {arm: test[arm][task.metric] for arm in test}}
            padded = {arm: {headline.metric: None} | metrics for arm, metrics in test.items()}
            verdicts[name] = Verdict(padded, comparison if task.metric == headline.metric else None, len(rows.y))
            details = details or task.details(rows.scores["federated"], rows.y, self.job.report)
        if each and self.job.report.contributions:
            first = next(iter(each))
            findings = run.trained[first].config.findings
            details["contributions"] = findings.get(f"contributions to {first}") or findings["contributions"]
        offers = run.ending.layout.facts["offers"]
        return Measured(
            verdicts[next(iter(each))] if each else nothing,
            verdicts,
            details | {"vertical": {"holders": holders, "offers": offers}},
        )

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        if not scores.shape[1]:
            return {}
        return columns_with_gaps(task, scores, data.keys.label)

    def exposed_ids(self, data: PartyData) -> pa.Array:
        """As they are compared, and each once whatever its moments."""
        return id_keys(data) if data.history else data.content.keys

    def unscored(self, data: PartyData, scores: np.ndarray) -> tuple[np.ndarray, str]:
        others = " or ".join(name for name in self.job.parties if name != data.name)
        cause = f"{others} does not hold their ids, and the model needs every party's columns"
        return super().unscored(data, scores)[0], cause

    def copies(self, parties: Mapping[str, PartyData]) -> dict[str, Copies]:
        parties = self.prepared(parties)
        found: dict[str, Copies] = {}
        for data in parties.values():
            if data.labels:
                found |= find_copies([data], joined_with=parties, of_nodes=self.unit == "nodes")
        return found

    def advice_on_validation(self, parties: Mapping[str, PartyData]) -> Iterator[str]:
        """Each label holder has a model of its own, which sees the common rows alone."""
        parties = self.prepared(parties)
        providers = [data.content.keys for data in parties.values() if not data.labels]
        for data in parties.values():
            if data.labels:
                keys = data.content.keys
                yield from about_validation([data], [cells.positions(keys, common([keys, *providers])) >= 0])

    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        raise InputError(f"--by {partitioner.by}: the parties of a vertical job hold the same rows; use --by columns")


class RiskModels(Vertical):
    """What vertical trees and linear models share."""

    def measure(self, run: RunOutcome) -> Measured:
        """Adds what a risk team expects, for the first holder."""
        measured = super().measure(run)
        for name, rows in list(self.test_rows(run)[0].items())[:1]:
            task = run.trained[name].config.task
            y = rows.y[:, 0]
            if "auc" in task.metric_names and task.label_count == 1 and {0, 1} <= set(y):
                trained = run.scores["federated"][name][run.parties[name].rows(TRAIN), 1]
                known = rows.some(y < 2)
                weights = task.row_weights(known.y)
                table = risk_table(known.scores["federated"][:, 1], y[y < 2], trained[~np.isnan(trained)], weights)
                return replace(measured, details=measured.details | {"risk": table})
        return measured
