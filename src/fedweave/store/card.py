"""The figures of the model card. Each is of a group of rows that is large enough to show none of them."""

from typing import Literal

from pydantic import BaseModel


class Group(BaseModel, frozen=True):
    title: str
    split: str = "test"
    rows: int
    observed: float | None = None
    predicted: float | None = None
    """The share of the positive class and its mean score; or the mean label and prediction; or, among more classes, the
    share of right predictions and the mean score of the predicted class. None where there are several labels."""
    metrics: dict[str, float | None] = {}
    stability: float | None = None
    """The population stability index of its scores against the training rows'."""
    covered: float | None = None
    """The share of its labels that lie in their intervals."""


class Input(BaseModel, frozen=True):
    title: str
    weight: float


class PartyCard(BaseModel, frozen=True):
    unlabelled: int
    unscored: int
    alerts: int | None = None
    half_widths: dict[str, float | None] = {}
    """Of its intervals, to two digits."""


class ModelCard(BaseModel, frozen=True):
    """The coordinator's has no figure, since each site's rows stay with it."""

    parties: dict[str, PartyCard] = {}
    measured_at: list[str] = []
    """The parties whose rows the figures are of."""
    outcome: Literal["rate", "number", "accuracy"] | None = None
    """What `Group.observed` is."""
    splits: list[Group] = []
    periods: list[Group] = []
    groups: list[Group] = []
    """The test rows by `report.by`."""
    calibration: list[Group] = []
    drift: list[Input] = []
    """From the training rows to the test rows, at the party where it is largest."""
    inputs: list[Input] = []
    inputs_by: Literal["contribution", "alerts"] | None = None
    """An input's weight is its share of the contributions' sizes, or the share of alerts that it is a reason for."""
    inputs_of: str | None = None
    """What the contributions are to, if not to the whole model."""
