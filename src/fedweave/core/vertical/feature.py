"""Vertical jobs. Each label holder has a model of its own, which is measured on its test rows in the overlap."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import nn

from fedweave.core.evaluation import Measured, TestRows, Verdict, rows_to_test
from fedweave.core.feature import Feature, OnItsOwn
from fedweave.core.method import Method
from fedweave.core.outcome import RunOutcome
from fedweave.core.partition import Partition, Partitioner
from fedweave.core.vertical.blocks import own_schema
from fedweave.core.vertical.members import plan_of
from fedweave.data import cells
from fedweave.data.entities import read_entities
from fedweave.data.joining import common, helpful_rules, joined
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import Known, PartyData
from fedweave.data.schema import LabelSchema, Scaling, Schema
from fedweave.data.splits import NONE, TRAIN
from fedweave.data.tables import Table
from fedweave.errors import InputError, Problems
from fedweave.features.split_network.roles import SplitNetwork
from fedweave.privacy.accounting import require_accountant
from fedweave.protocols.vertical_plan import no_overlap, returns_gradients
from fedweave.settings.tables import Party
from fedweave.settings.vertical import has_noise
from fedweave.store.model import StoredModel
from fedweave.store.result import Arm
from fedweave.tasks import TASKS, Task

_STAND_IN = LabelSchema(classes=[["0", "1"]], counts=[[1, 1]], scalings=[Scaling(mean=0, deviation=1)])
"""For a role without labels, which needs a task only for the names of its metrics."""


class Vertical(Feature):
    @property
    def unit(self) -> str:  # type: ignore[override]
        return "nodes" if self.job.task.startswith("node") else "rows"

    @property
    def method(self) -> Method:
        return SplitNetwork()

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
        data = read_entities(self.job, name, keys, tables, problems, known, labelled=labelled)
        if data and data.labels and len(problems.errors) == before:
            # Here, since a message that names a class must not reach another role.
            with problems.gathering():
                schema = own_schema(self.job, data)
                if self.job.privacy.unit == "label" and not schema.labels.classes:
                    problems.error(f'{data.source}: privacy.unit = "label" randomises classes, and these are numbers')
                problem = self.label_problem(name, schema)
                if problem:
                    problems.error(problem)
        if has_noise(self.job):
            with problems.gathering():
                require_accountant()
        return data

    def label_problem(self, name: str, schema: Schema) -> str | None:
        task = self.task(schema)
        if task.metric not in task.metric_names:
            return f"training.metric: {task.metric} does not measure the labels of {name}; remove it"
        if self.job.report.alert_budget and len((schema.labels.classes or [[]])[0]) > 2:
            return f"report.alert_budget: needs two classes, and the label of {name} has more; remove the key"
        return None

    def label_leak(self) -> str | None:
        """How the other roles can tell single labels, without label DP."""
        privacy = self.job.privacy
        if not returns_gradients(self.job) or (has_noise(self.job) and privacy.noise_on != "embeddings"):
            return None
        receivers = "the coordinator" if privacy.release_once else "the coordinator and the other parties"
        return f"the gradients that a label holder returns show its labels to {receivers}"

    def column_leak(self) -> str | None:
        """How the other roles can rebuild a party's columns, without noise."""
        if has_noise(self.job) and self.job.privacy.noise_on != "gradients":
            return None
        return (
            "the coordinator and the label holder can read the other parties' embeddings, and rebuild much of their "
            "columns for every common row, above all if they know a few rows; privacy.total_epsilon bounds that"
        )

    def _overlap(self, parties: Mapping[str, PartyData], members: list[str]) -> np.ndarray:
        """A mask of the first member's rows."""
        keys = [parties[name].content.keys for name in members]
        return cells.positions(keys[0], common(keys)) >= 0

    def together(self, parties: Mapping[str, PartyData], layout: Layout) -> Iterator[str]:
        plan = plan_of(layout)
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
        privacy = self.job.privacy
        for holder in plan.holders:
            members = plan.members(holder)
            shared = self._overlap(parties, members)
            if not shared.all():
                rules = helpful_rules([parties[name] for name in members])
                yield (
                    f"{len(shared) - shared.sum():,} of the {len(shared):,} rows of {holder} are not held by all of "
                    f"{', '.join(members[1:])}, and get no prediction"
                    + (f"; far more would match with {', '.join(rules)} under data.normalise" if rules else "")
                )
        for name in (name for name in parties if name not in (*plan.holders, *plan.providers)):
            yield f"{name} has no label, no feature column and no edge, so it takes no part"
        if len(parties) > 1 and not privacy.unit and (leak := self.label_leak()):
            yield f'{leak}; privacy.unit = "label" with a privacy.epsilon prevents that, and run --audit measures it'
        leak = self.column_leak()
        if len(parties) > 1 and leak:
            yield f"{leak}, and run --audit measures it"

    def task(self, schema: Schema) -> Task:
        labels = schema.labels
        if not (labels.classes or labels.scalings):
            return TASKS[self.job.task](_STAND_IN, self.job.training)
        task = TASKS["classification" if labels.classes else "regression"](labels, self.job.training)
        task.watch_alerts(self.job.report.alert_budget)
        return task

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        job = self.job
        on_graphs = self.job.model.name == "vfgnn"
        # Words on a graph of like neighbours mostly come with few labels, and tell each party much the same.
        words = bool(schema.facts.get("words"))
        # Layers that learn from randomised labels would narrow away what the holder's own head could still use.
        once = job.privacy.release_once
        unspoilt = job.privacy.unit == "label"
        return {
            "model.combine": "mean" if words and not once else "concat",
            "model.middle_layers": 0 if words or once or unspoilt else 1,
            "model.agreement": float(words and not has_noise(job)),
            "model.dropout": 0.5 if words else None,
            "model.embedding": 2 if once else job.model.hidden if on_graphs or unspoilt else 16,
            "training.batch_size": None if on_graphs else 256,
            "training.learning_rate": (0.01 if on_graphs else 0.003) if job.training.optimizer == "adam" else 0.1,
            "training.weight_decay": 5e-4 if schema.facts.get("sparse") else 0.0,
            "training.metric": None,  # Each holder's task has its own.
        }

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        raise InputError("no role of a vertical job has the whole network")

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
            providers = [run.parties[provider] for provider in plan.providers]
            whole = replace(data, content=replace(data.content, blocks=providers))
            cases[name] = OnItsOwn(*joined(data, providers)) if plan.has_edges else OnItsOwn(whole, rows)
        return cases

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
        outside = pa.array(np.isnan(scores).any(axis=1))
        columns = task.columns(np.nan_to_num(scores), data.keys.label)
        return {name: pc.if_else(outside, None, column) for name, column in columns.items()}

    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        raise InputError(f"--by {partitioner.by}: the parties of a vertical job hold the same rows; use --by columns")
