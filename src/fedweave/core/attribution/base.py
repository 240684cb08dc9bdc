"""A score taken apart by input."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedweave.comm.link import Link
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema
from fedweave.store.explanation import Scale
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig

NEIGHBOURS = "(its neighbours)"
OTHER_PARTIES = "(other parties' data)"
_TINY = 1e-300


@dataclass(frozen=True)
class Attribution:
    """Of one score of some rows."""

    names: Sequence[str]
    parts: np.ndarray
    """`[num_rows, len(names)]`."""
    base: float | None
    """With a row's parts it adds up to the score on its `scale`. None where the parts do not add up."""
    scale: Scale
    values: Mapping[str, np.ndarray] = field(default_factory=dict)
    """For all the party's rows, the inputs that the model derives itself."""
    rest: str | None = None
    """What the score also draws on, if these parts are not of all of it."""
    only: str | None = None
    """What the parts are of, where the `rest` is more of the model and no input. Reasons must then say so."""

    def with_rest(self, margins: np.ndarray) -> "Attribution":
        """Given the rows' whole scores on its scale, with what the parts leave of them as one more."""
        if self.rest is None or self.base is None:
            return self
        parts = np.column_stack([self.parts, margins - self.base - self.parts.sum(axis=1)])
        return replace(self, names=[*self.names, self.rest], parts=parts, rest=None)


class Attributing(ABC):
    """Roles that can take a score apart at one party, with no message."""

    @abstractmethod
    def attribution(
        self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel, rows: np.ndarray, column: int
    ) -> Attribution | None:
        """Of the score in `column`. `link` reaches nobody."""


def on_scale(config: TrainingConfig, scores: np.ndarray, column: int) -> np.ndarray:
    """A probability's log-odds, or a predicted number."""
    if not config.task.has_classes:
        return scores[:, column]
    others = np.delete(scores, column, axis=1).sum(axis=1) if config.task.label_count == 1 else 1 - scores[:, column]
    return np.log(np.maximum(scores[:, column], _TINY)) - np.log(np.maximum(others, _TINY))


@dataclass(frozen=True)
class Output:
    """How one margin of trees or of a linear model gives a score: as `offset + factor * margin` on its `scale`."""

    number: int
    factor: float
    offset: float
    scale: Scale

    @classmethod
    def of(cls, config: TrainingConfig, outputs: int, column: int) -> "Output":
        scalings = config.schema.labels.scalings
        if scalings:
            return cls(column, scalings[column].deviation or 1.0, scalings[column].mean, "label")
        if outputs < config.task.width:
            return cls(0, 1 if column else -1, 0, "log-odds")
        return cls(column, 1, 0, "log-odds" if config.task.label_count > 1 else "logit")

    def attribution(self, names: Sequence[str], parts: np.ndarray, base: float) -> Attribution:
        return Attribution(names, self.factor * parts, self.offset + self.factor * base, self.scale)


def own_columns(features: FeatureSchema) -> dict[str, str]:
    """By the name of each input that is one of a row's own cells, its column. A category is an input of its own."""
    flags = {f"{name} = {word}": name for name, words in features.categories.items() for word in words}
    listed = {f"feature {name}": f"feature {name}" for name in features.listed}
    return flags | listed | {name: name for name in (*features.numbers, *features.sparse, *features.categories)}


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of them, at even steps."""
    return rows if len(rows) <= most else rows[(2 * np.arange(most) + 1) * len(rows) // (2 * most)]
