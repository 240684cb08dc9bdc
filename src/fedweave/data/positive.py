"""The positive class of two must not depend on a privacy key, nor on an earlier model."""

from collections.abc import Iterator, Sequence

from fedweave.data.labels import class_key, class_value
from fedweave.settings.base import Settings
from fedweave.settings.dp import WHOLE_UNITS
from fedweave.settings.tables import DataKeys


def hides_class_counts(job: Settings) -> bool:
    """Whether the schema's counts of classes are left out, or are those of randomised labels."""
    unit = job.privacy.unit
    if unit == "label":
        return not job.spec.announces_split
    return unit in WHOLE_UNITS and job.training.class_weight != "balanced"


def unknown_positive(job: Settings, keys: DataKeys, classes: Sequence[Sequence[str]]) -> Iterator[str]:
    """An error for each label whose positive class would be the rarer word, where nobody may know which that is."""
    if keys.positive is not None or job.privacy.epsilon is None or not hides_class_counts(job):
        return
    for label, names in zip(keys.label, classes, strict=False):
        if len(names) == 2 and None in map(class_value, names):
            yield (
                f"data.positive: privacy.epsilon hides whether {names[0]!r} or {names[1]!r} is the rarer class of "
                f"{label!r}, and so the positive one; set data.positive to the class of interest, or write the "
                "classes as 0 and 1"
            )


def other_positive(positive: str | None, earlier: Sequence[Sequence[str]]) -> Iterator[str]:
    """A run that goes on from an earlier model keeps the order of that model's classes."""
    for names in earlier:
        if positive is not None and len(names) == 2 and class_key(names[1]) != class_key(positive):
            yield f"data.positive: the positive class of the earlier model is {names[1]!r}; set that, or train afresh"
