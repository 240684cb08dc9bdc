"""For molecules: a GIN is trained after the trees, and the mean of the two is kept where validation prefers it.

The mean is that of their outputs, before any softmax. The network reads no fingerprint: the weights of a rare bit
would move with one molecule, and so show it in the sum of the updates.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from torch import nn

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.core.graph_inputs import GraphBatchRoles, GraphExamples, input_widths, readout_defaults
from fedweave.core.vertical.members import prefixed, under
from fedweave.core.whole_models import NETWORK
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.splits import VAL
from fedweave.nn.readout import GINEncoder, GraphModel, ReadOut
from fedweave.store.model import StoredModel
from fedweave.training.batches import Examples, outputs
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.sealed.objective import hides_each
from fedweave.training.stages import best_weights, coordinate, take_part
from fedweave.training.weights import Weights

FEWEST_PARTIES = 3
"""With fewer, a sum of the network's updates would show one party's own."""
_LOSSES = "the validation losses of the trees, and of their mean with the network"
_ROUNDS = 2000
_PATIENCE = 10
_LARGEST_LOSS = 1000.0


def is_tried(config: TrainingConfig, layout: Layout) -> bool:
    sizes = layout.sizes
    fewest = FEWEST_PARTIES if len(sizes) > 1 else 1
    return bool(config.model.network) and all(
        sum(map(bool, counts.values())) >= fewest and hides_each(counts, config.job.privacy.min_count)
        for counts in ({party: sizes[party].train for party in sizes}, {party: sizes[party].val for party in sizes})
    )


def _config_of_network(config: TrainingConfig, train_rows: int = 0) -> TrainingConfig:
    """The job's other keys are the trees'."""
    job = config.job
    rounds = job.training.given().get("rounds", _ROUNDS)
    own = {"training.rounds": rounds, "training.patience": _PATIENCE, "model.fingerprint": 0}
    job = job.changed(readout_defaults(job, train_rows) | own)
    model = job.model
    nodes, edges, columns = input_widths(config.schema, model)

    def build(_: int) -> nn.Module:
        encoder = GINEncoder(nodes, edges, model.hidden, model.layers, 0.0)
        body = ReadOut(encoder, model.hidden, columns, 0, model.dropout or 0.0)
        return GraphModel(body, model.hidden, config.task.width, own_head=False)

    return replace(config, job=job, build=build)


def _mean(data: PartyData, of_trees: np.ndarray, examples: Examples, network: nn.Module) -> np.ndarray:
    usable = np.flatnonzero(data.content.graphs.sizes > 0)
    mean = of_trees.copy()
    if len(usable):
        mean[usable] = (of_trees[usable] + outputs(network, examples, usable).cpu().numpy()) / 2
    return mean


def has_network(weights: Mapping[str, np.ndarray]) -> bool:
    return any(name.startswith(NETWORK) for name in weights)


def stored_mean(
    config: TrainingConfig, data: PartyData, of_trees: np.ndarray, weights: Mapping[str, np.ndarray]
) -> np.ndarray:
    config = _config_of_network(config)
    return _mean(data, of_trees, GraphExamples(config, data), config.network(0, 0, under(weights, NETWORK)))


class SecondStage(GraphBatchRoles):
    """Each role's part gives the network's weights if the mean is kept, and else none."""

    def examples(self, config: TrainingConfig, data: PartyData) -> Examples:
        return GraphExamples(config, data)

    def _terms(
        self, config: TrainingConfig, layout: Layout, previous: StoredModel | None
    ) -> tuple[TrainingConfig, Stage, SecureSum]:
        config = _config_of_network(config, sum(sizes.train for sizes in layout.sizes.values()))
        start = under(previous.weights, NETWORK) if previous else None
        stage = replace(self.first_stage(config, layout, None), title="trying a network", number=1, start=start or None)
        return config, stage, SecureSum(_LOSSES, stage.validators)

    def at_party(
        self,
        link: Link,
        config: TrainingConfig,
        layout: Layout,
        data: PartyData,
        previous: StoredModel | None,
        of_trees: np.ndarray,
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Also gives the outputs that are kept."""
        config, stage, sums = self._terms(config, layout, previous)
        examples = self.examples(config, data)
        trainer = self.local_trainer(link, config, stage, examples, data)
        take_part(link, config, stage, trainer)
        mean = _mean(data, of_trees, examples, trainer.model)

        rows = np.flatnonzero(data.rows(VAL)) if link.name in stage.validators else np.zeros(0, int)
        y = config.schema.labels.targets(data)[rows]
        all_rows = sum(sizes.val for sizes in layout.sizes.values())
        losses = [config.margin_task.loss_of(one[rows], y) / all_rows if len(rows) else 0.0 for one in (of_trees, mean)]
        alone, together = sums.total(link, np.fmin(losses, _LARGEST_LOSS))
        if together < alone:
            return prefixed(Weights(trainer.model).shared_state(), NETWORK), mean
        return {}, of_trees

    def at_coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> dict[str, np.ndarray]:
        config, stage, sums = self._terms(config, layout, previous)
        state = coordinate(link, config, stage, callbacks)
        alone, together = sums.share(link)
        config.findings["trees"]["with_network"] = {"trees": alone, "mean": together}
        return prefixed(best_weights(config, stage, state), NETWORK) if together < alone else {}
