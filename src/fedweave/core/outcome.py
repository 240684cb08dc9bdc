"""What one machine holds when training has ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fedweave.core.alerts import Queue
from fedweave.core.play import Trained
from fedweave.data.party import PartyData
from fedweave.data.weights import in_unit
from fedweave.settings.base import Settings
from fedweave.store.result import Arm, Candidate, Curve, Traffic
from fedweave.training.fit import PartyFit


@dataclass(frozen=True)
class AloneChoice:
    """The fields are those of the result's `AloneModel`, with scores in the place of its test metrics."""

    model: str
    standard: str
    validation: dict[str, float | None]
    scores: dict[Candidate, np.ndarray]

    @property
    def chosen_scores(self) -> np.ndarray:
        return self.scores["standard" if self.model == self.standard else "job"]


@dataclass
class RunOutcome:
    """All of a local run, or one site's part."""

    job: Settings
    parties: Mapping[str, PartyData]
    trained: Mapping[str, Trained]
    traffic: Mapping[str, Traffic]
    warnings: list[str]
    seconds: dict[Arm, float]
    curves: dict[str, Curve] = field(default_factory=dict)
    scores: dict[Arm, dict[str, np.ndarray]] = field(default_factory=dict)
    baselines: dict[Arm, dict[str, PartyFit]] = field(default_factory=dict)
    """Under "alone" by party, and under "pooled" by that word. All are the job's own model."""
    alone_choices: dict[str, AloneChoice] = field(default_factory=dict)
    """By party that also trained standard models."""
    queues: dict[str, Queue] = field(default_factory=dict)
    """By party, its alerts, once the run has been reviewed."""

    def __post_init__(self) -> None:
        self.scores["federated"] = {name: one.fit.prediction.scores for name, one in self.trained.items()}
        if self.ending.fit.curve:
            self.curves["federated"] = self.ending.fit.curve
        previous = {
            name: one.fit.previous_scores for name, one in self.trained.items() if one.fit.previous_scores is not None
        }
        if previous:
            self.scores["previous"] = previous

    def variant(self, title: str) -> "RunOutcome":
        """With another model of the run in the place of the federated one, and no baseline."""
        other = replace(self, scores={})
        other.scores = {"federated": {name: one.fit.variants[title] for name, one in self.trained.items()}}
        return other

    def candidate(self, which: Candidate) -> "RunOutcome":
        """Likewise with one of the models that were tried alone, in the rows that the federated one scores."""
        scores = self.scores["alone"] | {name: choice.scores[which] for name, choice in self.alone_choices.items()}
        federated = self.scores["federated"]
        other = replace(self, scores={})
        other.scores = {
            "federated": federated
            | {name: np.where(np.isnan(federated[name]), np.nan, scores[name]) for name in scores}
        }
        return other

    def as_trained(self) -> dict[str, PartyData]:
        """The parties, with edge weights in the unit of their model."""
        return {name: in_unit(data, self.trained[name].model.schema.weight_unit) for name, data in self.parties.items()}

    @property
    def ending(self) -> Trained:
        """For what all share: that of the first party with labels."""
        names = sorted(self.trained, key=lambda name: not self.parties[name].labels)
        return self.trained[names[0]]
