"""What training and scoring end with, at a party and at the coordinator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.settings.choice import Choice
from fedweave.store.model import ScoreStage
from fedweave.store.result import Curve, Spreading


@dataclass(frozen=True)
class Prediction:
    scores: np.ndarray
    """`[num_rows, width]`. NaN for a row that cannot be scored."""
    tables: Mapping[str, pa.Table] = field(default_factory=dict)
    """Further CSV files to write beside `predictions.csv`, by name."""
    reasons: Mapping[int, Sequence[str]] | None = None
    """By row of the alerts, the names of its leading inputs, where those were found on shares."""


@dataclass(frozen=True, kw_only=True)
class Fit:
    """The fields are those of a `StoredModel`, but `rounds` counts this run's only."""

    weights: Mapping[str, np.ndarray]
    rounds: int
    notes: Mapping[str, Any] = field(default_factory=dict)
    score_stage: ScoreStage | None = None
    choice: Choice | None = None
    """Where the roles picked the model themselves. It becomes the stored `model.name`, and the report says why."""


@dataclass(frozen=True, kw_only=True)
class PartyFit(Fit):
    prediction: Prediction
    own: Mapping[str, np.ndarray] = field(default_factory=dict)
    own_notes: Mapping[str, Any] = field(default_factory=dict)
    variants: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The scores of other models worth measuring, by a readable name. All parties give the same names."""
    curve: Curve | None = None
    """Where the party, and not the coordinator, follows the course of training."""
    previous_scores: np.ndarray | None = None
    """Of the model that the run started from. Left out, they are found by `Roles.score`."""


@dataclass(frozen=True, kw_only=True)
class CoordinatorFit(Fit):
    curves: Mapping[str, Curve]
    spreading: Spreading | None = None
    missed: Mapping[str, int] = field(default_factory=dict)
    """By party, the rounds that went without it."""
