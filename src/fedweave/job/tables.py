"""The tables of a job file, with the shared keys and those of every feature."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from pydantic import field_validator

from fedweave.job.registry import MODELS, SPECS, TASKS
from fedweave.own_code import code_of
from fedweave.settings import tables
from fedweave.settings.choice import AUTO
from fedweave.settings.section import Section
from fedweave.settings.spec import CLASS_METRICS, NUMBER_METRICS

METRICS = tuple(
    dict.fromkeys([*CLASS_METRICS, *NUMBER_METRICS, *(one for spec in SPECS for one in spec.metrics or ())])
)

if TYPE_CHECKING:
    Task = str
    Metric = str
else:
    Task = Literal[TASKS]
    Metric = Literal[METRICS]


def _added(table: str) -> list[Any]:
    sections: list[type[Section]] = [spec.tables[table] for spec in SPECS if table in spec.tables]
    return list(dict.fromkeys(reversed(sections)))


class DataKeys(*_added("data"), tables.DataKeys):  # type: ignore[misc]
    """How to read the tables."""


class Party(*_added("files"), DataKeys, tables.Party):  # type: ignore[misc]
    """One party's tables, and the `[data]` keys that it overrides."""


class Model(*_added("model"), tables.Model):  # type: ignore[misc]
    @field_validator("name")
    @classmethod
    def _known_name(cls, name: Any) -> str | Callable[..., Any]:
        return name if callable(name) else code_of(str(name), "models", (AUTO, *MODELS))


class Training(*_added("training"), tables.Training):  # type: ignore[misc]
    metric: Metric | None = None


class Privacy(*_added("privacy"), tables.Privacy):  # type: ignore[misc]
    pass
