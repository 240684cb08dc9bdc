"""The figures of a run and the findings of its audit, as `result.json` holds them."""

import math
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, computed_field

from fedweave.settings.choice import Choice
from fedweave.store.card import ModelCard

RESULT_FORMAT = 1
PREDICTED_FORMAT = 1

Arm = Literal["alone", "previous", "federated", "pooled"]
"""What is measured: each party alone, the model that `--from` named, this run's, and all data pooled."""
ARMS: tuple[Arm, ...] = get_args(Arm)
Candidate = Literal["job", "standard"]
"""What a party tries alone: the job's own model, and the best of the standard ones."""
JOB_MODEL = "the job's model"
Method = Literal["none", "spread", "student", "refit"]
Metrics = dict[str, float | None]
"""By metric name. None where a metric is undefined: no labelled rows, or one class only."""
ACROSS_ROWS = ("auc", "average_precision", "ks", "precision_at_budget", "recall_at_budget", "map50")
"""The metrics that rank rows against each other."""

AUDIT_FORMAT = 1

Aim = Literal["membership inference", "link stealing", "feature recovery", "label inference"]
_NOTABLE = 0.1
TOGETHER = "the parties together"
"""The victim, where the attacker studies a sum and cannot tell whose row it has found."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Difference(Record):
    """Federated minus a baseline in the headline metric, on the same test rows.

    `low` and `high` bound a paired bootstrap interval. `outcome` is "better" or "worse" where
    that interval leaves out zero, taking account of whether the metric is an error.
    """

    value: float
    low: float
    high: float
    outcome: Literal["better", "worse", "unclear"]
    level: float = 0.95
    """Of the interval."""


class Comparison(Record):
    """Each difference is None where the metric is undefined, or the run has no such baseline."""

    against_alone: Difference | None = None
    against_pooled: Difference | None = None
    against_previous: Difference | None = None


class Tolerance(Record):
    """How far federated may fall short of pooled, in the headline metric's own units."""

    value: float
    declared: bool
    """Whether the job set it."""
    met: bool
    """Whether the measured gap is within it."""
    certain: bool
    """Whether the whole interval of the gap lies on that same side."""


class PartyHeadline(Record):
    rows: int
    """Its test rows that are no copies, on which it is measured here."""
    copies: int
    test: dict[Arm, Metrics]
    comparison: Comparison | None = None


class Headline(Record):
    """The figures that the verdict rests on. The fields of `Result` with the same names take all test rows as one."""

    within_parties: bool
    """Whether each metric of `ACROSS_ROWS` is the mean of the parties' own, weighed by their test rows."""
    copies: int = 0
    """The test rows that are copies of training rows. They are left out, except from the coordinator's sums."""
    test: dict[Arm, Metrics]
    comparison: Comparison | None = None
    tolerance: Tolerance | None = None
    variants: dict[str, Metrics] = Field(default_factory=dict)
    parties: dict[str, PartyHeadline] = Field(default_factory=dict)
    """Empty unless copies are left out."""
    mostly_copies: bool = False
    """Whether too few test rows are left to measure, so that there is no figure."""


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
    by_loss: bool = False
    """Training on shares opens no metric, so that the validation loss alone chose the round."""


class Spreading(Record):
    """What validation chose under `cross_edges = "scores"`."""

    method: Method
    own_share: float = 1.0
    """For "spread" and "student": the weight a of a node's own score in h <- (1 - a) Â h + a s."""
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
    computed: bool = False
    """Worked out for simulated devices, and not written by a gate."""


class AloneModel(Record):
    """Which model stands for a party alone."""

    model: str
    """`JOB_MODEL`, or the name in `standard`."""
    standard: str
    """The standard model that validated best, such as "random forest"."""
    validation: dict[str, float | None]
    """The headline metric of each model that was tried. None where the validation rows do not define it."""
    test: dict[Candidate, Metrics]


class PartyVerdict(Record):
    """Whether joining was worth it for one party, on the rows of the headline."""

    outcome: Literal["worth it", "no clear gain", "worse"]
    difference: Difference
    """From the party alone. The intervals of all parties together have a level of 95%."""


class PartyResult(Traffic):
    counts: Counts
    test: dict[Arm, Metrics]
    comparison: Comparison | None = None
    trained_alone: bool | None = None
    """False where the party has no training labels, so that "alone" is a guess that ignores the data."""
    alone: AloneModel | None = None
    """None where no standard model was tried."""
    verdict: PartyVerdict | None = None
    edges_left_out: float | None = None
    """Under `cross_edges = "drop"`, the share of its edges that lead to others, and so pass no message."""
    dp: list[dict[str, Any]] = Field(default_factory=list)
    details: dict[str, Any] = Field(default_factory=dict)
    """By topic, what this party's role found."""


class Result(Record):
    """What a run gained and what it revealed. Baselines appear only in a run with `compare`."""

    format: int = RESULT_FORMAT
    version: str
    """Of fedweave."""
    task: str
    scope: Literal["local", "site", "coordinator"] = "local"
    """Whose view this is. Across machines there is no `pooled`. A site has its own rows and ledger
    only, and no curve but its own alone. The coordinator has no `parties`, and `test` is approximate."""
    approximate: bool = False
    """Whether the rank metrics in `test` come from securely summed histograms."""
    members: list[str] = Field(default_factory=list)
    """All parties of the job, also those of which `parties` says nothing."""
    missed_rounds: dict[str, int] = Field(default_factory=dict)
    """By party that dropped out, the rounds that went without it."""
    model: str
    choice: Choice | None = None
    """Why it is that model, if the job named none."""
    model_version: str = ""
    cross_edges: str
    metric: str
    """The headline metric, which also picked the best round."""
    higher_is_better: bool
    positive: str | None = None
    """The class that `average_precision` looks for, with two classes."""
    synthetic: bool = False
    """Whether the data is generated."""
    test: dict[Arm, Metrics]
    """Over all parties' test rows in one list."""
    alone_models: dict[Candidate, Metrics] = Field(default_factory=dict)
    """As `test["alone"]`, had every party kept the job's model, or its standard one."""
    headline: Headline | None = None
    """None in a result of 0.2.0."""
    seconds: dict[Arm, float]
    parties: dict[str, PartyResult]
    coordinator: Traffic = Traffic(bytes_sent=0, disclosed=[])
    comparison: Comparison | None = None
    tolerance: Tolerance | None = None
    curves: dict[str, Curve]
    """Keys: "federated", "refit" (the second model under `scores`), "pooled", and "alone/NAME"."""
    spreading: Spreading | None = None
    unit: str = "nodes"
    """What `Counts.nodes` counts."""
    variants: dict[str, Metrics] = Field(default_factory=dict)
    """The test metrics of other models that the run came by, by a readable name."""
    details: dict[str, Any] = Field(default_factory=dict)
    """By topic, the figures that only some jobs have."""
    card: ModelCard | None = None
    """Of a model that predicts the labels of rows."""
    statement: str = ""
    """What the job showed to others, in one sentence."""
    warnings: list[str] = Field(default_factory=list)
    settings: dict[str, Any] = Field(default_factory=dict)
    """The job's keys with their defaults filled in, without the parties."""

    def __getitem__(self, key: str) -> Any:
        """Read the result as its JSON is read: `result["test"]["federated"]["accuracy"]`."""
        return self.model_dump(include={key})[key]


class Measurement(Record):
    """Of the labelled rows of one party's files to score."""

    metric: str
    """The headline metric."""
    rows: int
    trained_on: int
    """The labelled rows that are known to have trained or validated."""
    are_new: bool
    """Whether `rows` leaves those out. It does unless there are no others."""
    metrics: Metrics
    at_training: Metrics
    """On the party's test rows, when the model was trained. Empty if it is another party's model."""
    change: Metrics
    """`metrics` less `at_training`."""
    all_rows: Metrics
    """On all labelled rows."""
    covered: float | None = None
    """The share of the labels that lie in their intervals."""
    unknown_classes: list[str] = Field(default_factory=list)
    """Those of the labels that the model lacks. Their rows count as misses."""


class PredictedParty(Traffic):
    drift: dict[str, float]
    """By input, its population stability index against the party's rows in training."""
    score_drift: float | None = None
    """The same for its scores."""
    unscored: int = 0
    """The rows that have no score. A warning says why."""
    measured: Measurement | None = None
    """None for files without labels."""
    alerts: int | None = None


class Predicted(Record):
    """What `predicted.json` holds, beside the predictions."""

    format: int = PREDICTED_FORMAT
    version: str
    model_version: str
    basis: Literal["full", "local"]
    """ "local" where the model needed the parties in `absent`, and scores were made without any peer."""
    absent: list[str]
    parties: dict[str, PredictedParty]
    warnings: list[str]


class Finding(Record):
    """One attack by one role on one party. Higher is worse for that party, and 1 is the most."""

    attack: Aim
    source: str
    """What the attacker studied."""
    role: str
    victim: str
    measure: str
    value: float
    interval: tuple[float, float] | None = None
    """The value's 95% interval, where the attack gives one."""
    baseline: float
    """The same measure for the same attacker with no messages."""
    baseline_is: str
    margin: float
    """Half the width of a 95% interval of the difference, roughly."""
    cases: int = Field(ge=1)
    whole: tuple[float, float] | None = None
    """For features: the share of guesses that match a row all but exactly, with the messages and without."""
    more: dict[str, float] = {}
    """Further figures, by a readable name."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def succeeded(self) -> bool:
        """Whether it beat its baseline beyond chance, and by a tenth of what was left to gain, or in whole rows."""
        found, by_luck = self.whole or (0, 0)
        finds_rows = found - by_luck > max(_NOTABLE / 2, 2 * math.sqrt((found + by_luck) / self.cases))
        return finds_rows or (self.is_notable and self.value - self.baseline > self.margin)

    @property
    def is_notable(self) -> bool:
        """Whether the measured gain would matter, be it chance or not."""
        return self.value - self.baseline > _NOTABLE * (1 - self.baseline)


class Audit(Record):
    format: int = AUDIT_FORMAT
    attacks: list[Finding]
    not_run: dict[str, str]
    """By the title of an attack, why."""
    messages: int
    recorded: int
    """Of those messages."""
