"""What the commands need to know of one form of data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from fedweave.core import advice, leaks
from fedweave.core.evaluation import Measured, TestRows, measure, rows_to_test
from fedweave.core.method import Method
from fedweave.core.outcome import RunOutcome
from fedweave.core.partition import Partition, Partitioner
from fedweave.core.validation_rows import validating_every_class
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import Known, PartyData, open_tables
from fedweave.data.pooling import Holders
from fedweave.data.schema import Schema
from fedweave.data.screening import screened, warn_at_prediction
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.data.stacking import stack
from fedweave.data.tables import Table
from fedweave.errors import Problems
from fedweave.report.panels import Panel
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party
from fedweave.store.model import StoredModel
from fedweave.store.predictions import write_predictions
from fedweave.store.result import Arm, Counts, Traffic
from fedweave.tasks import TASKS, Task
from fedweave.tasks.own import own_task


class OnItsOwn(NamedTuple):
    """A baseline for one party, which trains on `data` by itself. Without any, it can only guess."""

    data: PartyData | None
    rows: np.ndarray
    """For each of the party's own rows, that of `data`."""
    scores: np.ndarray | None = None
    """In place of `data`, where the family has worked them out itself."""


class Feature(ABC):
    unit = "rows"
    """What the rows are, for people."""

    def __init__(self, job: Settings) -> None:
        self.job = job

    @property
    @abstractmethod
    def method(self) -> Method: ...

    def open(self, name: str, problems: Problems) -> tuple[Party, dict[str, Table]]:
        """One party's keys and files. A site takes its withheld columns out of these tables."""
        return open_tables(self.job, name, problems)

    @abstractmethod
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
        """Check what `open` gave. The result is fit for use only if no error was added to `problems`.

        Args:
            known: what a trained model needs, to be read in place of whatever is there.
            labelled: False to score rows, whose labels are then not needed.
        """

    def checked(
        self,
        name: str,
        keys: Party,
        tables: dict[str, Table],
        problems: Problems,
        known: Known | None,
        *,
        labelled: bool,
    ) -> PartyData | None:
        """`read`, with what is to be said of the files, and of this party's rows by themselves."""
        parts = [part for table in tables.values() for part in table.parts]
        errors = len(problems.errors)
        problems.warnings += [warning for part in parts for warning in part.warnings]
        data = self.read(name, keys, tables, problems, known, labelled=labelled)
        if not data:
            return None
        if labelled and len(problems.errors) == errors:
            data = validating_every_class(self.job, data, tables)
            data = screened(self.job, data, tables, problems)
            problems.warnings += leaks.about_labels(data)
        elif known and len(problems.errors) == errors:
            warn_at_prediction(data, tables, known, problems)
        return replace(data, forms={part.name: ", ".join(part.form) for part in parts if part.form})

    def try_own_model(self) -> None:  # noqa: B027
        """Raise `InputError` if a user's own model breaks its contract."""

    def prepared(self, parties: Mapping[str, PartyData]) -> Mapping[str, PartyData]:
        """What `Method.prepare` would give, worked out in the clear."""
        return parties

    def together(self, parties: Mapping[str, PartyData], layout: Layout) -> Iterator[str]:
        """Errors that show only on a machine that holds every party's files."""
        yield from ()

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        """Warnings, on a machine that holds every party's files."""
        yield from advice.about_columns(self.job, parties, summaries, layout)
        yield from advice.about_labels(parties, layout)

    def advice_at_prediction(self, data: PartyData, model: StoredModel) -> Iterator[str]:
        """Warnings about one party's files to score."""
        yield from ()

    def counts(self, data: PartyData) -> Counts:
        train, val, test = (int(data.rows(split).sum()) for split in (TRAIN, VAL, TEST))
        edges = data.edges.count
        cross_edges = len(data.edges.cross.own)
        return Counts(nodes=len(data.ids), train=train, val=val, test=test, edges=edges, cross_edges=cross_edges)

    def task(self, schema: Schema) -> Task:
        code = self.job.extensions.task
        if code:
            return own_task(code, schema.labels, self.job.training)
        task = TASKS[self.job.task](schema.labels, self.job.training)
        task.watch_alerts(self.job.report.alert_budget)
        return task

    @abstractmethod
    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        """By dotted key, values for the keys that are still None."""

    @abstractmethod
    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        """The network for `width` features, of a job whose keys are all settled."""

    def traffic(self, run: RunOutcome) -> Mapping[str, Traffic]:
        """The ledgers of a local run, by role. Simulated devices have theirs computed, in place of the gates'."""
        return run.traffic

    def lesser_jobs(self) -> Mapping[str, Mapping[str, Any]]:
        """By title, the dotted keys of jobs that disclose less, which `--compare` also trains on one machine."""
        return {}

    def on_its_own(self, run: RunOutcome, arm: Arm) -> dict[str, OnItsOwn] | None:
        """By party, where each has baselines of its own. None where all share one pooled model."""
        return None

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        """All parties' data as one party's."""
        return stack(list(parties.values()))

    def unpool(self, parties: Mapping[str, PartyData], pooled: PartyData, scores: np.ndarray) -> dict[str, np.ndarray]:
        """The pooled model's scores for each party's rows."""
        ends = np.cumsum([len(data.ids) for data in parties.values()])
        return dict(zip(parties, np.split(scores, ends[:-1]), strict=True))

    def alone_scores(self, name: str, scores: np.ndarray) -> np.ndarray:
        """A party's scores from its own model, made fit to be measured together with the others'."""
        return scores

    def guess(self, task: Task, data: PartyData) -> np.ndarray:
        """The scores of a party that has nothing to train on."""
        return np.tile(task.guess(), (len(data.ids), 1))

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        """Of each party, and of all together. Across machines, the tallies of the latter are securely summed."""
        return rows_to_test(run.parties, run.ending.model.schema.labels, run.scores)

    def measure(self, run: RunOutcome) -> Measured:
        return measure(run, *self.test_rows(run))

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        """Those of `predictions.csv` after `split`. A party with none gets no such file."""
        return task.columns(scores, data.keys.label)

    def write_predictions(
        self, path: Path, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray, *, local: bool = False
    ) -> None:
        """`local` marks scores that were made without a party that the model needs."""
        columns = dict(self.columns(task, model, data, scores))
        if columns:
            write_predictions(path, data, columns | ({"basis": np.full(len(data.ids), "local")} if local else {}))

    def write_for_people(self, folder: Path, model: StoredModel, data: PartyData, scores: np.ndarray) -> None:  # noqa: B027
        """What `predict` writes into a party's folder for the tools that people use."""

    def exhibits(self, run: RunOutcome) -> Iterator[Panel]:
        """Sections of a local run's report that show private rows. They are in no other file."""
        yield from ()

    @abstractmethod
    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        """Deal one party's tables out to several."""
