"""The figures of a run, as `result.json` holds them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

RESULT_FORMAT = 1

Arm = Literal["alone", "federated", "pooled"]
Metrics = dict[str, float | None]
"""By metric name. None where a metric is undefined: no labelled rows, or one class only."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Difference(Record):
    """Federated minus a baseline in the headline metric, on the same test rows.

    `low` and `high` bound a 95% paired bootstrap interval. `outcome` is "better" or "worse" where
    that interval leaves out zero, taking account of whether the metric is an error.
    """

    value: float
    low: float
    high: float
    outcome: Literal["better", "worse", "unclear"]


class Comparison(Record):
    """Each difference is None where the metric is undefined."""

    against_alone: Difference | None
    against_pooled: Difference | None


class Tolerance(Record):
    """How far federated may fall short of pooled, in the headline metric's own units."""

    value: float
    declared: bool
    """Whether the job set it."""
    met: bool
    """Whether the measured gap is within it."""
    certain: bool
    """Whether the whole interval of the gap lies on that same side."""


class Disclosure(Record):
    """All that one role told another under one kind."""

    kind: str
    to: str
    bytes: int
    messages: int
    topics: list[str]
    """What the messages were about, such as "model updates"."""


class Curve(Record):
    """One training, round by round. Entry i describes the model after i rounds."""

    train_loss: list[float | None]
    validation_loss: list[float | None]
    validation_metric: list[float | None]
    best_round: int


class Spreading(Record):
    """What validation chose under `cross_edges = "scores"`."""

    method: Literal["none", "spread", "refit"]
    own_share: float = 1.0
    """For "spread": the weight a of a node's own score in h <- (1 - a) Â h + a s."""
    validation: dict[str, float | None] = Field(default_factory=dict)
    """The headline metric of each candidate, by a readable name."""


class Counts(Record):
    nodes: int
    train: int
    val: int
    test: int
    """Labelled rows only, like `train` and `val`."""
    edges: int
    """Between the party's own nodes."""
    cross_edges: int
    """Listed by this party, with one end outside its node table."""


class Traffic(Record):
    bytes_sent: int
    """On the wire. Less than the sum of `disclosed`, which enters a masked value once as `sealed`
    and again for each role that sees the opened result."""
    disclosed: list[Disclosure]


class PartyResult(Traffic):
    counts: Counts
    test: dict[Arm, Metrics]
    comparison: Comparison | None = None
    trained_alone: bool | None = None
    """False where the party has no training labels, so that "alone" is a guess that ignores the data."""
    dp: list[dict[str, Any]] = Field(default_factory=list)


class Result(Record):
    """What a run gained and what it revealed. Baselines appear only in a run with `compare`."""

    format: int = RESULT_FORMAT
    version: str
    """Of fedweave."""
    task: str
    model: str
    cross_edges: str
    metric: str
    """The headline metric, which also picked the best round."""
    higher_is_better: bool
    positive: str | None = None
    """The class that `average_precision` looks for, with two classes."""
    synthetic: bool = False
    """Whether the data is generated."""
    test: dict[Arm, Metrics]
    seconds: dict[Arm, float]
    parties: dict[str, PartyResult]
    coordinator: Traffic
    comparison: Comparison | None = None
    tolerance: Tolerance | None = None
    curves: dict[str, Curve]
    """Keys: "federated", "refit" (the second model under `scores`), "pooled", and "alone/NAME"."""
    spreading: Spreading | None = None
    warnings: list[str] = Field(default_factory=list)
    settings: dict[str, Any] = Field(default_factory=dict)
    """The job's keys with their defaults filled in, without the parties."""

    def __getitem__(self, key: str) -> Any:
        """Read the result as its JSON is read: `result["test"]["federated"]["accuracy"]`."""
        return self.model_dump(include={key})[key]
