"""FedSSL on the one training loop: who counts how much in a round, and under differential privacy, the turns."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from fedweave.comm.link import Link
from fedweave.core.row_inputs import FeatureRows, RowRoles
from fedweave.data.layout import Layout, Sizes, Summary
from fedweave.data.party import PartyData
from fedweave.data.splits import NONE, VAL
from fedweave.errors import RefusalError
from fedweave.features.few_labels.settings import takes_turns
from fedweave.features.few_labels.trainer import FewLabelTrainer, TurnRounds, TurnWorker, TwoBudgets, Weighing
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.batches import Examples
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit
from fedweave.training.loop import curve
from fedweave.training.personal import finish
from fedweave.training.stages import best_weights, take_part, train_coordinator

_WHOLE = 10**9
"""A stage weighs parties by their training rows, so all parties together are given this many."""


def weighings(job: Settings, layout: Layout) -> dict[str, Weighing]:
    """Weighed by rows, the labelled ones would count for nothing, so they get a fixed share together."""
    labelled = sum(one.train for one in layout.sizes.values())
    unlabelled = sum(one.unlabelled for one in layout.sizes.values()) if job.model.pseudo_labels else 0
    share = 0.0 if takes_turns(job) else (job.training.labelled_share or 0.0) if unlabelled else 1.0
    return {
        name: Weighing(share * one.train / labelled, (1 - share) * one.unlabelled / unlabelled if unlabelled else 0.0)
        for name, one in layout.sizes.items()
    }


class FewLabelRoles(RowRoles):
    budget = TwoBudgets

    def summarise(self, job: Settings, data: PartyData) -> Summary:
        """No label of a validation row is used, not even to name a class."""
        summary = super().summarise(job, replace(data, split=np.where(data.split == VAL, NONE, data.split)))
        sizes = summary.sizes.model_copy(update={"unlabelled": int(data.unlabelled().sum())})
        return summary.model_copy(update={"sizes": sizes})

    def merge(self, job: Settings, summaries: Mapping[str, Summary]) -> Layout:
        learns = job.model.pseudo_labels != 0 and any(one.sizes.unlabelled for one in summaries.values())
        if takes_turns(job) and not learns:
            raise RefusalError(
                'privacy.epsilon: under it, "fedssl" needs unlabelled rows and their pseudo labels; '
                'add such rows, or use model.name = "cnn", "mlp" or "linear"'
            )
        return super().merge(job, summaries)

    def examples(self, config: TrainingConfig, data: PartyData) -> Examples:
        examples = super().examples(config, data)
        return replace(examples, stays_sparse=False) if isinstance(examples, FeatureRows) else examples

    def first_stage(self, config: TrainingConfig, layout: Layout, previous: StoredModel | None) -> Stage:
        sizes = {
            name: Sizes(nodes=layout.sizes[name].nodes, train=int(np.ceil(sum(weighing) * _WHOLE)), val=0)
            for name, weighing in weighings(config.job, layout).items()
        }
        # Until a pseudo label is trusted, the unlabelled parties add nothing to the classifier's part of a sum.
        hiders = None if takes_turns(config.job) else layout.trainers
        return replace(super().first_stage(config, layout, previous), sizes=sizes, hiders=hiders)

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        stage = self.first_stage(config, layout, previous)
        examples = self.examples(config, data)
        trainer = FewLabelTrainer(link.name, config, stage, examples, data, weighings(config.job, layout)[link.name])
        if takes_turns(config.job):
            rounds = TurnWorker(link, config, stage, trainer, layout).serve()
        else:
            rounds = take_part(link, config, stage, trainer)
        return finish(config, trainer, rounds, lambda model: self.prediction(config, examples, data, model))

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        if not takes_turns(config.job):
            return super().coordinator(link, config, layout, callbacks, previous)
        stage = self.first_stage(config, layout, previous)
        state = train_coordinator(link, config, stage, callbacks, partial(TurnRounds, labelled=layout.trainers))
        weights = best_weights(config, stage, state)
        return CoordinatorFit(weights=weights, rounds=state.best_round, curves={"federated": curve(state)})
