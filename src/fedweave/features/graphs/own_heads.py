"""Parties that share an encoder, and each keep their own label columns and head.

The agreed schema has no label. No party declares validation rows or sends its loss, so the coordinator
runs every round, and each party picks its best one for itself. All that leaves of the labels is the
number of training rows, and what they do to the encoder's update.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from fedweave.comm.link import Link
from fedweave.core.graph_inputs import GraphExamples, GraphTrainer
from fedweave.data.columns import Columns
from fedweave.data.graphs import starts_of
from fedweave.data.labels import Label
from fedweave.data.layout import Layout, Summary, merge, summarise
from fedweave.data.party import PartyData
from fedweave.data.schema import LabelSchema, Schema
from fedweave.data.statistics import agree_schema
from fedweave.errors import InputError
from fedweave.features.graphs.roles import GraphRoles
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.tasks import standard_task
from fedweave.tasks.base import Metrics, Tally, Task, Totals, mean_of_defined
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import PartyFit, Prediction
from fedweave.training.personal import finish
from fedweave.training.stages import take_part
from fedweave.training.trainer import LossGuard
from fedweave.training.weights import Weights

NOTE = "head"


class SideBySide(Task):
    """A row counts in each task of which it has a label. Each metric is the mean over the tasks that define it."""

    def __init__(self, tasks: Sequence[Task], metric: str) -> None:
        self.tasks = tasks
        self.metric = metric
        self.width = sum(task.width for task in tasks)
        self.label_count = sum(task.label_count for task in tasks)
        self.has_classes = all(task.has_classes for task in tasks)
        self.metric_names = tuple(dict.fromkeys([*(name for task in tasks for name in task.metric_names), metric]))

    def blocks(self) -> Iterator[tuple[Task, slice, slice]]:
        """Each task, with its outputs and its labels."""
        output = 0
        label = 0
        for task in self.tasks:
            yield task, slice(output, output + task.width), slice(label, label + task.label_count)
            output = output + task.width
            label = label + task.label_count

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        losses = []
        for task, own, labels in self.blocks():
            rows = ~y[:, labels].isnan().all(dim=1)
            losses.append(task.loss(outputs[rows, own], y[rows, labels]))
        return torch.stack(losses).sum()

    def scores(self, outputs: Tensor) -> np.ndarray:
        return np.hstack([task.scores(outputs[:, own]) for task, own, _ in self.blocks()])

    def guess(self) -> np.ndarray:
        return np.concatenate([task.guess() for task in self.tasks])

    def tallies(self, scores: np.ndarray, y: np.ndarray, *, exact: bool) -> dict[str, Tally]:
        return {
            f"{index} {name}": tally
            for index, (task, own, labels) in enumerate(self.blocks())
            for name, tally in task.tallies(scores[:, own], y[:, labels], exact=exact).items()
        }

    def measure(self, totals: Totals) -> Metrics:
        each = [
            task.measure({key.partition(" ")[2]: one for key, one in totals.items() if key.startswith(f"{index} ")})
            for index, task in enumerate(self.tasks)
        ]
        return {name: mean_of_defined(metrics.get(name) for metrics in each) for name in self.metric_names}

    def columns(self, scores: np.ndarray, labels: Sequence[str]) -> dict[str, pa.Array | np.ndarray]:
        each = (task.columns(scores[:, own], labels[names]) for task, own, names in self.blocks())
        return {name: column for columns in each for name, column in columns.items()}


@dataclass(frozen=True)
class Head:
    """One party's label columns. It is stored in that party's own notes."""

    names: Sequence[str]
    labels: LabelSchema

    @classmethod
    def stored(cls, model: StoredModel) -> "Head":
        if NOTE not in model.own_notes:
            raise InputError(
                'under privacy.labels = "own" only a party that trained the model has a head; '
                "give the party its name in that run, or train one for it with --from"
            )
        return cls(model.own_notes[NOTE]["names"], LabelSchema.model_validate(model.own_notes[NOTE]["labels"]))

    def note(self) -> dict[str, Any]:
        return {NOTE: {"names": list(self.names), "labels": self.labels.model_dump()}}

    def task(self, job: Settings) -> Task:
        return standard_task(self.labels, job.training, regression=job.is_regression)


def _head(job: Settings, data: PartyData, names: Sequence[str], columns: list[Label]) -> Head:
    own = replace(data, columns=Columns(len(data.ids)), labels=columns, parts={})
    try:
        layout = merge({data.name: summarise(own, 1)}, list(names), data.keys.positive)
    except InputError as error:
        raise InputError(
            f"{data.source}: {problem.replace('no party has a', 'no')}" for problem in error.problems
        ) from None
    return Head(names, agree_schema(own, layout, lambda _: np.asarray).labels)


def heads_of(job: Settings, data: PartyData) -> list[Head]:
    """From a party's own rows alone: one head, or in pooled data one for each party."""
    groups = data.content.own_labels
    starts = starts_of(list(map(len, groups)))
    return [
        _head(job, data, names, data.labels[start : start + len(names)])
        for names, start in zip(groups, starts, strict=False)
    ]


def _encoded(heads: Sequence[Head], labels: list[Label]) -> Iterator[np.ndarray]:
    for head, start in zip(heads, starts_of([len(head.names) for head in heads]), strict=False):
        yield head.labels.encode(labels[start : start + len(head.names)])


class _Trainer(GraphTrainer):
    """Validates for itself, and keeps the whole network of its best round."""

    keeps = ("best",)

    def __init__(
        self, party: str, config: TrainingConfig, stage: Stage, data: PartyData, heads: Sequence[Head]
    ) -> None:
        self.heads = heads
        self.guard = LossGuard()
        self.best: tuple[list[float], int, dict[str, Tensor]] | None = None
        super().__init__(party, config, stage, GraphExamples(config, data), data)

    def targets(self, data: PartyData) -> np.ndarray:
        return np.hstack(list(_encoded(self.heads, data.labels)))

    def backward(self, factor: float) -> float:
        self.guard.check(super().backward(factor))
        return 0.0

    def judge(self, number: int) -> None:
        if len(self.val):
            scores, y, loss = self.validate()
            metric = self.config.task.metrics(scores, y)[self.config.task.metric]
            rank = [self.config.task.sign * (metric or 0.0), -loss]
            if self.best is None or rank > self.best[0]:
                self.best = rank, number, {name: one.clone() for name, one in self.model.state_dict().items()}

    def begin(self, number: int) -> None:
        if number and number % (self.config.training.validate_every or self.stage.batches) == 0:
            self.judge(number)
        super().begin(number)


class OwnHeads(GraphRoles):
    def __init__(self, build: Callable[[Settings, Schema, int], nn.Module]) -> None:
        self._build = build

    def summarise(self, job: Settings, data: PartyData) -> Summary:
        summary = summarise(data, job.privacy.min_count)
        return summary.model_copy(update={"classes": None, "sizes": summary.sizes.model_copy(update={"val": 0})})

    def merge(self, job: Settings, summaries: Mapping[str, Summary]) -> Layout:
        return merge(summaries, [], None)

    def first_stage(self, config: TrainingConfig, layout: Layout, previous: StoredModel | None) -> Stage:
        return super().first_stage(config, layout, previous.shared_part() if previous else None)

    def _at_home(self, config: TrainingConfig, heads: Sequence[Head]) -> TrainingConfig:
        tasks = [head.task(config.job.changed({"training.metric": None})) for head in heads]
        task = SideBySide(tasks, config.task.metric if config.task.metric in tasks[0].metric_names else tasks[0].metric)
        return replace(config, task=task, build=lambda _: self._build(config.job, config.schema, task.width))

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        heads = heads_of(config.job, data)
        stage = self.first_stage(config, layout, previous)
        home = self._at_home(config, heads)
        before = None
        if previous:
            before = np.tile(home.task.guess(), (len(data.ids), 1))
            earlier = Head.stored(previous) if NOTE in previous.own_notes else None
            if earlier and (earlier.names, earlier.labels.classes) == (list(heads[0].names), heads[0].labels.classes):
                head = {name: one for name, one in previous.own.items() if name not in previous.weights}
                stage = replace(stage, start={**previous.weights, **head})
                before = self.score(link, config, data, previous).scores
        trainer = _Trainer(link.name, home, stage, data, heads)
        rounds = take_part(link, config, stage, trainer)
        trainer.judge(rounds)
        shared = Weights(trainer.model).shared_state()
        predict = partial(self.prediction, home, trainer.examples, data)
        if trainer.best:
            trainer.model.load_state_dict(trainer.best[2])
        config.findings["own_head"] = {"best_round": trainer.best[1] if trainer.best else rounds}
        fit = finish(home, trainer, rounds, predict)
        own = {**fit.weights, **fit.own}
        return replace(
            fit, weights=shared, own=own, own_notes={**fit.own_notes, **heads[0].note()}, previous_scores=before
        )

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        return super().score(link, self._at_home(config, [Head.stored(model)]), data, model)
