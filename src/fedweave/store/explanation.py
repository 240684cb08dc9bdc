"""What `explained.json` holds."""

from typing import Literal

from fedweave.store.result import Record

EXPLAINED_FORMAT = 1

Scale = Literal["log-odds", "logit", "label"]
"""Of a probability; of one class among several, before the softmax; and the units of a predicted number."""


class FeatureReason(Record):
    feature: str
    of: str
    """Whose it is: "node", "edge", "source", "target", "row", or "neighbours" for all others in the model's reach."""
    value: float | None
    """Of a number in one row, in the units of the user's file."""
    date: str | None = None
    """Where that number is a date, which `value` gives in days since 1970."""
    text: str | None = None
    """Of a table's row or a molecule: the feature with its value, as in `alerts.csv`."""
    effect: float
    """The score less the score without it, or its part in a `Sum`. Positive where it speaks for the prediction."""


class EdgeReason(Record):
    src: str
    dst: str
    where: str | None = None
    """Its file and row, where single rows are taken away."""
    effect: float


class Sum(Record):
    """`base`, the listed effects and `unlisted` add up to `total`."""

    scale: Scale
    base: float
    """What the model gives a usual row."""
    unlisted: float
    total: float
    """The score on that scale."""


class Explanation(Record):
    """The reasons with the largest effects come first."""

    format: int = EXPLAINED_FORMAT
    model_version: str
    party: str
    subject: str
    basis: Literal["full", "local"]
    """ "local" where the model also uses other parties' data, which this score leaves out."""
    prediction: str
    score: float
    """The predicted class's probability, the predicted value, or the cosine with the cluster's centre."""
    features: list[FeatureReason]
    edges: list[EdgeReason]
    sum: Sum | None = None
    """Where the effects are contributions that add up."""
    warnings: list[str]
