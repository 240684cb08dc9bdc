"""Differential privacy."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fedweave.job.section import Count, Section

if TYPE_CHECKING:
    from fedweave.job.job import Job

Unit = Literal["record", "party", "edge", "node", "label", "scores"]

KEPT = ("privacy.unit", "privacy.epsilon", "privacy.delta")


class DataKeys(Section):
    pass


class Model(Section):
    pass


class Training(Section):
    pass


class Privacy(Section):
    unit: Unit | None = None
    epsilon: Annotated[float, Field(ge=0.01, le=1000)] | None = None
    """None in a baseline, which keeps the `unit` and so the model, but adds no noise."""
    delta: Annotated[float, Field(ge=1e-12, le=0.1)] = 1e-5
    clip: Annotated[float, Field(ge=1e-6, le=1e4)] = 1.0
    max_degree: Count = 100
    bounds: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]] = {}


def conflicts(job: "Job") -> Iterator[str]:
    if (job.privacy.unit is None) != (job.privacy.epsilon is None):
        yield "privacy.epsilon and privacy.unit go together; set both"


def baseline(job: "Job") -> dict[str, Any]:
    """A baseline sends nothing, so it needs no noise."""
    return {"privacy.epsilon": None}
