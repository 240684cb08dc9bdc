"""A trained model, loaded to score rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from fedweave.comm.link import Link
from fedweave.core.play import say_done
from fedweave.core.roles import Roles
from fedweave.data.party import PartyData
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import Prediction


@dataclass(frozen=True)
class Predictor:
    """One party's part of a model of any feature. `Feature.load` makes it once, and it scores any number of times."""

    model: StoredModel
    config: TrainingConfig
    roles: Roles

    @property
    def needs(self) -> Sequence[str]:
        """The other parties that must take part in a prediction. None do if the model scores offline."""
        return [name for name in self.model.parties if self.model.joint and name != self.model.party]

    def predict(self, link: Link, data: PartyData) -> Prediction:
        """For known rows and new ones. The coordinator answers in `Feature.serve`."""
        prediction = self.roles.score(link, self.config, data, self.model)
        say_done(link)
        return prediction
