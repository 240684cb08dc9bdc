"""Fills in a job's defaults for the data at hand."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import torch

from fedweave.data.layout import Layout
from fedweave.data.schema import Schema
from fedweave.errors import InputError
from fedweave.job import Job, Model, Training
from fedweave.protocols.horizontal.recipe import Recipe
from fedweave.runs.models import build_model, model_defaults
from fedweave.tasks import TASKS

S = TypeVar("S", Model, Training)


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


def _filled(section: S, defaults: Mapping[str, Any]) -> S:
    return section.model_copy(update={key: value for key, value in defaults.items() if getattr(section, key) is None})


def make_recipe(job: Job, schema: Schema, train_rows: int = 0) -> Recipe:
    """Defaults depend on nothing but what every role knows: the schema and the row counts."""
    task = TASKS[job.task](schema.labels, job.training)
    model = _filled(job.model, model_defaults(job, schema.features, train_rows / task.width))
    rate, decay = (0.005, 5e-3) if model.name == "nodeformer" else (0.01, 5e-4)
    defaults = {
        "strategy": job.training.strategy_name,
        "local_steps": 1 if job.training.strategy_name == "gradient" else 5,
        "learning_rate": rate if job.training.optimizer == "adam" else 0.5,
        "weight_decay": decay if schema.features.mostly_sparse else 0.0,
        "metric": task.metric,
    }
    return Recipe(
        task=task,
        build=partial(build_model, job.model_copy(update={"model": model}), task.width),
        model=model,
        training=_filled(job.training, defaults),
        privacy=job.privacy.model_copy(update={"cross_edges": job.cross_edges}),
        seed=job.seed,
        device=pick_device(job.training.device),
        threshold=job.threshold,
    )


def settle(job: Job, layout: Layout, schema: Schema) -> Recipe:
    return make_recipe(job, schema, sum(sizes.train for sizes in layout.sizes.values()))
