"""Fills in a job's defaults for the data at hand."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

import torch

from fedweave.data.layout import Layout
from fedweave.data.positive import hides_class_counts
from fedweave.data.schema import Schema
from fedweave.errors import InputError
from fedweave.job.registry import feature_of
from fedweave.settings import dp
from fedweave.settings.base import Settings
from fedweave.tasks.classification import Classification
from fedweave.training.config import TrainingConfig


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise InputError(f'training.device: this machine has no {name} device that torch can use; set it to "cpu"')
        torch.cuda.init()  # The engine swaps CUDA's random state only once it exists.
    return device


@contextmanager
def cpu_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _filled(job: Settings, defaults: Mapping[str, Any]) -> Settings:
    return job.changed({path: value for path, value in defaults.items() if attrgetter(path)(job) is None})


def make_config(job: Settings, schema: Schema, train_rows: int = 0) -> TrainingConfig:
    """Defaults depend on nothing but what every role knows: the schema and the row counts."""
    feature = feature_of(job)
    task = feature.task(schema)
    strategy = job.training.strategy_name
    if isinstance(task, Classification) and job.setting == "horizontal" and hides_class_counts(job):
        task.watch_alerts_uncounted(job.report.alert_budget)
    usual = {
        "training.strategy": strategy,
        "training.local_steps": None if job.training.local_epochs else 1 if strategy == "gradient" else 5,
        "training.learning_rate": 0.01 if job.training.optimizer == "adam" else 0.5,
        "training.weight_decay": 0.0,
        "training.metric": task.metric,
    }
    settled = _filled(job, usual | feature.defaults(schema, task, train_rows) | dp.settled(job, train_rows))
    settled = settled.changed({"privacy.cross_edges": job.cross_edges})
    build = partial(feature_of(settled).build, schema, task)
    return TrainingConfig(settled, schema, task, build, pick_device(job.training.device), job.threshold)


def resolve_defaults(job: Settings, layout: Layout, schema: Schema) -> TrainingConfig:
    return make_config(job, schema, sum(sizes.train for sizes in layout.sizes.values()))
