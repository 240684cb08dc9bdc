"""Finds the features, and picks the one that runs a job."""

import importlib
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING

from fedweave.errors import InputError
from fedweave.features import FEATURES
from fedweave.settings.base import Settings
from fedweave.settings.spec import Spec

if TYPE_CHECKING:
    from fedweave.core.feature import Feature

SPECS: list[type[Spec[Settings]]] = [
    spec for name in FEATURES for spec in importlib.import_module(f"fedweave.features.{name}.settings").SPECS
]
TASKS = tuple(dict.fromkeys(task for spec in SPECS for task in spec.tasks))
MODELS = tuple(dict.fromkeys(model for spec in SPECS for model in spec.models))


def settings_for(task: object) -> list[str]:
    """The settings in which some feature does this task."""
    return list(dict.fromkeys(spec.setting for spec in SPECS if task in spec.tasks))


def _serving(setting: str, task: str, mode: str) -> list[type[Spec[Settings]]]:
    every = [spec for spec in SPECS if spec.setting == setting and task in spec.tasks]
    return [spec for spec in every if spec.mode == mode] or [spec for spec in every if spec.mode is None]


@cache
def pick(setting: str, task: str, model: str | None, mode: str) -> type[Spec[Settings]]:
    """`model` is None where the job names none, or a user's own. `mode` is its `privacy.cross_edges`."""
    serving = _serving(setting, task, mode)
    if not serving:
        tasks = dict.fromkeys(one for spec in SPECS if spec.setting == setting for one in spec.tasks)
        instead = " or ".join(f'"{one}"' for one in settings_for(task))
        raise InputError(f'task: setting = "{setting}" can do {", ".join(tasks)}; for {task}, set it to {instead}')
    for spec in serving:
        if model is None or model in spec.models:
            return spec
    models = ", ".join(one for spec in serving for one in spec.models)
    under = f' under privacy.cross_edges = "{mode}"' if serving[0].mode else ""
    raise InputError(f"model.name: {model} cannot do {task}{under}; use {models}")


def preferred_models(setting: str, task: str, mode: str) -> list[str]:
    return [spec.models[0] for spec in _serving(setting, task, mode) if spec.preferred]


def _package(spec: Spec[Settings] | type[Spec[Settings]]) -> str:
    return spec.__module__.rpartition(".")[0]


def feature_of(job: Settings) -> "Feature":
    """Loads only the code that this job needs."""
    return resolve_name(f"{_package(job.spec)}.{job.spec.feature()}")(job)


def _module(name: str) -> ModuleType | None:
    return importlib.import_module(name) if find_spec(name) else None


def part_of(spec: Spec[Settings] | type[Spec[Settings]], part: str) -> ModuleType | None:
    """One of the optional modules of a feature: "report", "attacks", "infer", "demo" or "explain"."""
    return _module(f"{_package(spec)}.{part}")


def all_parts(part: str) -> Iterator[ModuleType]:
    """That module of each feature that has it."""
    return filter(None, (_module(f"fedweave.features.{name}.{part}") for name in FEATURES))
