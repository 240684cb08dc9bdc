"""`model.missing_neighbours`: FedSage+ (Zhang et al., 2021), for links that nobody knows.

1. The plain model is trained, as under `drop`, to compare with.
2. A generator learns to give back neighbours that each party hides from itself.
3. Each party adds the generated neighbours to its graph, and the model is trained on that.

In the paper each party has its own generator, and its peers return gradients from which their
features can be read. Here there is one generator, trained by the same secure sums as any model. It
sees no label, where the paper adds the classifier's loss.
"""

from dataclasses import replace

from torch import nn

from fedweave.comm.link import Link
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.features.nodes.generator import (
    GeneratorTrainer,
    generator_config,
    generator_stage,
    mended,
    together,
)
from fedweave.features.nodes.roles import NodeRoles
from fedweave.store.model import StoredModel
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.loop import curve
from fedweave.training.personal import finish
from fedweave.training.stages import best_weights, coordinate, take_part
from fedweave.training.subgraph import SubgraphTrainer
from fedweave.training.weights import as_arrays

PLAIN = "Without generated neighbours (drop)"


class GeneratedNeighbourRoles(NodeRoles):
    def _plain_stage(self, config: TrainingConfig, layout: Layout) -> Stage:
        """From nothing, since an earlier model may have learnt on a mended graph."""
        return replace(super().first_stage(config, layout, None), title="without generated neighbours")

    def first_stage(self, config: TrainingConfig, layout: Layout, previous: StoredModel | None) -> Stage:
        return replace(super().first_stage(config, layout, previous), number=2)

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        trainer = self.trainer_for(link, config, data, with_borders=False)
        stage = self.first_stage(config, layout, previous)
        previous_scores = self.predicted(trainer, previous) if previous else None

        def fitted(on: SubgraphTrainer, one: Stage) -> PartyFit:
            def predict(network: nn.Module) -> Prediction:
                return Prediction(on.scores(network)[: len(data.ids)])

            local_trainer = on.local_trainer(one)
            return finish(config, local_trainer, take_part(link, config, one, local_trainer), predict)

        plain = fitted(trainer, self._plain_stage(config, layout))
        generating = generator_config(config, config.model.hidden, config.model.missing_neighbours)
        generation = generator_stage(stage, previous)
        local_trainer = GeneratorTrainer(trainer, generating, generation)
        take_part(link, generating, generation, local_trainer)
        larger = mended(trainer, local_trainer.model)
        config.findings["missing_neighbours"] = {"generated": len(larger.subgraph.ids) - len(data.ids)}
        fit = fitted(larger, stage)
        return replace(
            fit,
            weights=together(fit.weights, as_arrays(local_trainer.model.state_dict())),
            variants={**fit.variants, PLAIN: plain.prediction.scores},
            previous_scores=previous_scores,
        )

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        plain = curve(coordinate(link, config, self._plain_stage(config, layout), callbacks))
        generating = generator_config(config, config.model.hidden, config.model.missing_neighbours)
        generation = generator_stage(self.first_stage(config, layout, previous), previous)
        generator = best_weights(generating, generation, coordinate(link, generating, generation, callbacks))
        fit = super().coordinator(link, config, layout, callbacks, previous)
        curves = {"drop": plain, "mended": fit.curves["federated"]}
        validation = {name: one.validation_metric[one.best_round] for name, one in curves.items()}
        config.findings["missing_neighbours"] = {"validation": validation}
        return replace(fit, weights=together(fit.weights, generator))
