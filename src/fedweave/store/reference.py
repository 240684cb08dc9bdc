"""What a party measured on its own rows when its model was trained. It is kept beside the model, and never sent."""

from fedweave.store.result import Metrics, Record

REFERENCE_FORMAT = 1


class Intervals(Record):
    coverage: float
    half_widths: dict[str, float | None]
    """By column of `predictions.csv`. None where too few rows validated."""
    rows: dict[str, int]
    """Likewise, the validation rows that set the width."""


class ScoreBands(Record):
    edges: list[float]
    """The scores at which the second and each later band starts."""
    rows: list[int]


class Reference(Record):
    format: int = REFERENCE_FORMAT
    intervals: Intervals | None = None
    leaf_rows: list[int] | None = None
    """Of trees: for each node, the party's training rows that end there."""
    test: Metrics = {}
    test_rows: int = 0
    labels: str | None = None
    """A digest of the party's labels in their order, by which a file without ids is known again."""
    bands: ScoreBands | None = None
    """Of the scores of the party's rows."""
