"""What the commands need of a feature. They run any feature through this, and name none."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedweave.comm.attention import serve_collectives
from fedweave.comm.link import Link
from fedweave.core import advice, leaks, play
from fedweave.core.asides import with_asides
from fedweave.core.evaluation import Measured, TestRows, measure, rows_to_test
from fedweave.core.intervals import with_intervals
from fedweave.core.outcome import RunOutcome
from fedweave.core.partition import Partition, Partitioner
from fedweave.core.play import Coordinated, Predictor, Start, Trained
from fedweave.core.roles import Roles
from fedweave.core.standard_inputs import StandardInputs
from fedweave.core.validation_rows import PURPOSE, validating_every_class
from fedweave.data import digests
from fedweave.data.conventions import in_plain_form
from fedweave.data.derived import is_derived
from fedweave.data.labels import hides_class_counts
from fedweave.data.layout import Layout, Summary
from fedweave.data.leakage import Copies
from fedweave.data.party import Known, PartyData, PartyFiles, open_tables
from fedweave.data.pooling import Holders, stack
from fedweave.data.schema import Schema
from fedweave.data.screening import screened, warn_at_prediction
from fedweave.data.shape import Shape
from fedweave.data.shown_notation import with_shown_notation
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.data.tables import Table
from fedweave.data.time_units import with_time_forms
from fedweave.data.weights import about_own_weights, about_units
from fedweave.errors import InputError, Problems
from fedweave.privacy.noise import own_key
from fedweave.settings import dp
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party
from fedweave.store.model import StoredModel
from fedweave.store.predictions import prediction_table, write_predictions
from fedweave.store.result import Arm, Counts, Traffic
from fedweave.tasks import Task, standard_task
from fedweave.tasks.classification import Classification
from fedweave.training.config import TrainingConfig

if TYPE_CHECKING:
    from torch import nn


class OnItsOwn(NamedTuple):
    """A baseline for one party, which trains on `data` by itself. Without any, it can only guess."""

    data: PartyData | None
    rows: np.ndarray
    """For each of the party's own rows, that of `data`."""
    scores: np.ndarray | None = None
    """In place of `data`, where the feature has worked them out itself."""


class Suited(NamedTuple):
    """Whether a model suits some data, and why."""

    holds: bool
    reason: str


def columns_with_gaps(task: Task, scores: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """The task's columns, left empty in the rows that have no score."""
    empty = pa.array(np.isnan(scores).any(axis=1))
    columns = task.columns(np.nan_to_num(scores), list(labels))
    return {name: pc.if_else(empty, None, column) for name, column in columns.items()}


class Feature(ABC):
    unit = "rows"
    """What the rows are, for people."""
    has_classes = True
    """Whether labels that are not numbers are trained on as classes."""

    def __init__(self, job: Settings) -> None:
        self.job = job

    @property
    @abstractmethod
    def roles(self) -> Roles: ...

    def party(self, link: Link, data: PartyData, start: Start) -> Trained:
        return play.party(link, self.job, self.roles, data, self.resolve_defaults, start)

    def coordinator(self, link: Link, start: Start) -> Coordinated:
        return play.coordinator(link, self.job, self.roles, self.resolve_defaults, start)

    def load(self, model: StoredModel) -> Predictor:
        """The job must have the model's settings."""
        return Predictor(model, self.config(model.schema), self.roles)

    def serve(self, link: Link) -> None:
        """The coordinator's part in a prediction."""
        serve_collectives(link, masked=self.job.privacy.secure_aggregation)
        self.roles.serve(link, self.job)
        play.wait_for_the_end(link, needs_everyone=True)

    def config(self, schema: Schema, train_rows: int = 0) -> TrainingConfig:
        """With every default filled in. Those depend only on what every role knows: the schema and the row counts."""
        job = self.job
        training = job.training
        task = self.task(schema)
        if isinstance(task, Classification) and job.spec.shares_model and hides_class_counts(job):
            task.watch_alerts_uncounted(job.report.alert_budget)
        steps = 1 if training.strategy_name == "gradient" else 5
        defaults = {
            "training.strategy": training.strategy_name,
            "training.local_steps": None if training.local_epochs else steps,
            "training.learning_rate": 0.01 if training.optimizer == "adam" else 0.5,
            "training.weight_decay": 0.0,
            "training.metric": task.metric,
            **self.defaults(schema, task, train_rows),
            **self.private_defaults(train_rows),
        }
        open_keys = {path: value for path, value in defaults.items() if attrgetter(path)(job) is None}
        resolved = job.changed(open_keys | {"privacy.cross_edges": job.cross_edges})
        build = partial(type(self)(resolved).build, schema, task)
        return TrainingConfig(resolved, schema, task, build, job.threshold)

    def resolve_defaults(self, layout: Layout, schema: Schema) -> TrainingConfig:
        problems = list(self.layout_problems(layout))
        if problems:
            raise InputError(problems)
        return self.config(schema, sum(sizes.train for sizes in layout.sizes.values()))

    def layout_problems(self, layout: Layout) -> Iterator[str]:
        """Settings that do not suit the columns, classes and row counts that the parties have agreed on."""
        training = self.job.training
        if training.metric in ("auc", "average_precision", "ks") and layout.classes and len(layout.classes[0]) > 2:
            yield f"training.metric: {training.metric} needs two classes; use accuracy or macro_f1"
        if training.aggregation != "mean" and len(layout.trainers) < 3:
            yield (
                f"training.aggregation: only {' and '.join(layout.trainers)} can train, and it takes three updates to "
                "outvote one; remove the key, or give a third party training rows"
            )

    def shape(self, data: PartyData) -> Shape:
        return Shape.of(self.roles.summarise(self.job, data), len(data.keys.label))

    def suits(self, shape: Shape) -> Suited | None:
        """If its spec is `preferred`: whether a job that names no model gets it. None leaves that to validation."""
        return None

    def fewest_trainers(self, layout: Layout) -> int:
        """The parties whose updates hide each other in the job's smallest sum."""
        return len(layout.trainers)

    def open(self, name: str, problems: Problems) -> PartyFiles:
        """One party's keys and files. A site takes its withheld columns out of these tables."""
        return open_tables(self.job, name, problems)

    @abstractmethod
    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        """Check what `open` gave. The result is fit for use only if no error was added to `problems`.

        Args:
            known: what a trained model needs, to be read in place of whatever is there.
            labelled: False to score rows, whose labels are then not needed.
        """

    def checked(
        self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool
    ) -> PartyData | None:
        """`read`, with what is to be said of the files, and of this party's rows by themselves."""
        errors = len(problems.errors)
        problems.warnings += [text for table in files.tables.values() for part in table.parts for text in part.warnings]
        files = in_plain_form(files, problems, known)
        tables = files.tables
        parts = [part for table in tables.values() for part in table.parts]
        doubts = problems.warnings if known and known.is_early else problems.errors
        doubts += [text for part in parts for text in part.doubts]
        data = self._splitter(files.name, labelled=labelled).read(files, problems, known, labelled=labelled)
        if not data:
            return None
        data = with_time_forms(self.job, data, tables, problems, known)
        if labelled and len(problems.errors) == errors:
            if self.has_classes:
                data = validating_every_class(self.job, data, tables, self.validation_lots)
            data = screened(self.job, data, tables, problems)
            problems.warnings += leaks.about_labels(data)
            data = replace(data, keys=with_shown_notation(data, tables.values()))
        elif known and len(problems.errors) == errors:
            warn_at_prediction(data, tables, known, problems)
        if len(problems.errors) == errors:
            problems.warnings += about_own_weights(
                self.job, data, known.weight_unit if known else None, labelled=labelled
            )
            data = with_asides(self.job, data, tables, problems, labelled=labelled)
        if self.job.report.alert_budget and any(map(is_derived, data.columns.numbers)):
            reread = partial(self.read, files, Problems(), labelled=False)
            data = replace(data, asides=replace(data.asides, reread=reread))
        return replace(data, forms={part.name: ", ".join(part.form) for part in parts if part.form})

    def _splitter(self, party: str, *, labelled: bool) -> "Feature":
        """This feature, with a seed that no other role knows where the split is a secret."""
        if not (labelled and self.job.spec.hides_split):
            return self
        return type(self)(self.job.changed({"seed": int.from_bytes(own_key("split", party, self.job.seed)[:16])}))

    def validation_lots(self, data: PartyData, tables: Mapping[str, Table]) -> np.ndarray:
        """For each row, the order in which it is moved to a validation set that lacks its class. NaN keeps it."""
        return digests.lots(digests.of_texts(data.ids), PURPOSE, self.job.seed)

    def has_cross_edges(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> bool:
        return advice.is_crossed(matches)

    def copies(self, parties: Mapping[str, PartyData]) -> dict[str, Copies]:
        """By party, the rows that are in both training and test, or at two parties."""
        return {}

    def describe_column(self, data: PartyData, name: str) -> str | None:
        """For `check`: what a column is read as, where it is none of the usual things."""
        return None

    def try_own_model(self) -> None:  # noqa: B027
        """Raise `InputError` if a user's own model breaks its contract."""

    def prepared(self, parties: Mapping[str, PartyData]) -> Mapping[str, PartyData]:
        """What `Roles.prepare` would give, worked out in the clear."""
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
        yield from about_units(parties) if self.job.spec.shares_model else ()

    def advice_on_validation(self, parties: Mapping[str, PartyData]) -> Iterator[str]:
        holders = [data for data in parties.values() if data.labels]
        if self.job.spec.shares_model and not self.job.spec.own_labels:
            yield from advice.about_validation(holders, [np.ones(len(data.ids), bool) for data in holders])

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
            from fedweave.tasks.own import own_task

            return own_task(code, schema.labels, self.job.training)
        task = standard_task(schema.labels, self.job.training, regression=self.job.is_regression)
        task.watch_alerts(self.job.report.alert_budget)
        return task

    @abstractmethod
    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        """By dotted key, values for the keys that are still None."""

    def private_defaults(self, train_rows: int) -> dict[str, Any]:
        """Those that take the place of `defaults` under differential privacy."""
        return dp.sgd_defaults(self.job, train_rows)

    def build(self, schema: Schema, task: Task, width: int) -> "nn.Module":
        """The network for `width` features, where the model is one. The job's keys are all resolved."""
        raise InputError(f"no role of a job with {self.job.spec.title} has one whole network")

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

    def standard_inputs(self, data: PartyData, schema: Schema) -> StandardInputs | None:
        """For the standard models that a party tries alone, if there are any. `schema` is the party's own."""
        return None

    def edges_left_out(self, data: PartyData) -> float | None:
        """The share of a party's edges along which no message passes, since they lead to others."""
        return None

    def verdict_count(self, run: RunOutcome) -> int:
        """How many parties get a verdict, at all sites together."""
        return len(self.job.parties)

    def guess(self, task: Task, data: PartyData) -> np.ndarray:
        """The scores of a party that has nothing to train on."""
        return np.tile(task.guess(), (len(data.ids), 1))

    def test_rows(self, run: RunOutcome) -> tuple[dict[str, TestRows], TestRows]:
        """Of each party, and of all together. Across machines, the tallies of the latter are securely summed."""
        return rows_to_test(run.parties, run.ending.model.schema.labels, run.scores)

    def measure(self, run: RunOutcome) -> Measured:
        return measure(run, *self.test_rows(run))

    def summed_variants(self, run: RunOutcome) -> Iterable[str]:
        """The further models of a run whose test tallies the sites sum across machines."""
        return ()

    def exposed_ids(self, data: PartyData) -> pa.Array:
        """Those of the party's rows on which another party's results may rest."""
        return data.ids

    def unscored(self, data: PartyData, scores: np.ndarray) -> tuple[np.ndarray, str]:
        """The rows that a prediction leaves without a score, and why."""
        return np.flatnonzero(np.isnan(scores).any(axis=1)), "the model's output for them is not a number"

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        """Those of `predictions.csv` after `split`. A party with none gets no such file."""
        return task.columns(scores, data.keys.label)

    def predictions(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> pa.Table:
        """What `write_predictions` writes as `predictions.csv`."""
        table = prediction_table(data, with_intervals(self.columns(task, model, data, scores), model))
        return table.filter(data.files["predictions.csv"]) if data.files else table

    def write_predictions(
        self, path: Path, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray, *, local: bool = False
    ) -> None:
        """`local` marks scores that were made without a party that the model needs."""
        columns = with_intervals(self.columns(task, model, data, scores), model)
        if columns:
            write_predictions(path, data, columns | ({"basis": np.full(len(data.ids), "local")} if local else {}))

    def sample(self, predictor: Predictor, keys: Party, count: int, seed: int) -> dict[str, pa.Table]:
        """By name, the tables of new graphs. Only for a feature whose spec says that it `generates`."""
        raise NotImplementedError

    def write_for_people(self, folder: Path, model: StoredModel, data: PartyData, scores: np.ndarray) -> None:  # noqa: B027
        """What `predict` writes into a party's folder for the tools that people use."""

    @abstractmethod
    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        """Deal one party's tables out to several."""
