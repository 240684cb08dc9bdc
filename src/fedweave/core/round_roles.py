"""The roles of a job in which the parties train one network in rounds."""

from abc import abstractmethod

import numpy as np
from torch import nn

from fedweave.comm.link import Link
from fedweave.core.roles import Roles
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.store.model import StoredModel
from fedweave.training.batches import BatchTrainer, Examples, outputs
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.loop import curve
from fedweave.training.personal import finish
from fedweave.training.stages import best_weights, coordinate, take_part


class RoundRoles(Roles):
    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        """By default, one stage of the training loop."""
        stage = self.first_stage(config, layout, previous)
        state = coordinate(link, config, stage, callbacks)
        return CoordinatorFit(
            weights=best_weights(config, stage, state),
            rounds=state.best_round,
            curves={"federated": curve(state)},
            missed=state.missed,
        )


class BatchRoles(RoundRoles):
    @abstractmethod
    def examples(self, config: TrainingConfig, data: PartyData) -> Examples: ...

    def local_trainer(
        self, link: Link, config: TrainingConfig, stage: Stage, examples: Examples, data: PartyData
    ) -> BatchTrainer:
        return BatchTrainer(link.name, config, stage, examples, data)

    def prediction(self, config: TrainingConfig, examples: Examples, data: PartyData, model: nn.Module) -> Prediction:
        return Prediction(config.task.scores(outputs(model, examples, np.arange(len(examples)))))

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        stage = self.first_stage(config, layout, previous)
        examples = self.examples(config, data)
        trainer = self.local_trainer(link, config, stage, examples, data)
        rounds = take_part(link, config, stage, trainer)
        return finish(config, trainer, rounds, lambda model: self.prediction(config, examples, data, model))

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        network = config.network(model.schema.features.width, 0, model.all_weights)
        return self.prediction(config, self.examples(config, data), data, network)
