"""What the roles of the tasks on a graph's nodes share."""

import math
from abc import abstractmethod
from dataclasses import replace

import numpy as np

from fedweave.comm.link import Link
from fedweave.core.round_roles import RoundRoles
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.protocols.cross_edges import agree_borders
from fedweave.store.model import StoredModel
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.subgraph import Subgraph, SubgraphTrainer, sampled_epoch


class SubgraphRoles(RoundRoles):
    def first_stage(self, config: TrainingConfig, layout: Layout, previous: StoredModel | None) -> Stage:
        largest = max(sizes.nodes for sizes in layout.sizes.values())
        batches = math.ceil(largest / (config.training.batch_size or largest))
        if config.model.fanout:
            in_an_epoch, in_a_round = sampled_epoch(config.training, layout.sizes)
            batches = math.ceil(in_an_epoch / in_a_round)
        return replace(super().first_stage(config, layout, previous), batches=batches)

    @abstractmethod
    def predicted(self, trainer: SubgraphTrainer, model: StoredModel) -> np.ndarray:
        """A stored model's scores for the nodes of the trainer's graph."""

    def trainer_for(
        self, link: Link, config: TrainingConfig, data: PartyData, *, with_borders: bool
    ) -> SubgraphTrainer:
        borders = agree_borders(link, data.edges.cross, data.ids) if with_borders else {}
        subgraph = Subgraph.encode(data, config.schema, config.training.dtype).with_neighbours(config.model.knn)
        return SubgraphTrainer(link, config, replace(subgraph, borders=borders))
