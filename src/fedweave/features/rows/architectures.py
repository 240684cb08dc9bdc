"""Parties whose networks differ. They train one hypernetwork, and each runs the network that it makes for them.

The baselines train the networks directly: alone, a party's own; pooled, every one on all rows.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.comm.link import Link
from fedweave.core.row_inputs import RowRoles
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.features.rows.settings import architectures
from fedweave.settings.tables import Model
from fedweave.store.model import StoredModel
from fedweave.training.batches import BatchTrainer, Examples, outputs
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import Prediction

OWNERS = "rows of each party"
"""A fact of the pooled data."""


@dataclass(frozen=True)
class Routed:
    """Examples for one of the networks."""

    examples: Examples
    network: int
    scored_at_once: int = 128

    def __len__(self) -> int:
        return len(self.examples)

    def inputs(self, rows: np.ndarray) -> tuple[Any, ...]:
        return self.network, *self.examples.inputs(rows)


def network_of(model: Model, party: str) -> int:
    return architectures(model).index(model.architectures[party])


def _by_owner(network: nn.Module, model: Model, examples: Routed, data: PartyData, rows: np.ndarray) -> Tensor:
    """The outputs for pooled rows, in ascending order, each from its owner's network."""
    held = data.facts[OWNERS]
    parts = np.split(rows, np.searchsorted(rows, np.cumsum(list(held.values()))[:-1]))
    routes = (replace(examples, network=network_of(model, party)) for party in held)
    return torch.cat([outputs(network, route, part) for route, part in zip(routes, parts, strict=True) if len(part)])


class _EveryNetwork(BatchTrainer):
    examples: Routed

    def __init__(self, party: str, config: TrainingConfig, stage: Stage, examples: Examples, data: PartyData) -> None:
        super().__init__(party, config, stage, examples, data)
        self.data = data

    def loss(self, rows: np.ndarray) -> Tensor:
        losses = []
        for network in range(len(architectures(self.config.model))):
            self.examples = replace(self.examples, network=network)
            losses.append(super().loss(rows))
        return torch.stack(losses).sum()

    def outputs(self, rows: np.ndarray) -> Tensor:
        return _by_owner(self.model, self.config.model, self.examples, self.data, rows)


class ArchitectureRoles(RowRoles):
    def first_stage(self, config: TrainingConfig, layout: Layout, previous: StoredModel | None) -> Stage:
        return super().first_stage(config, layout, previous if config.model.decoder_rank else None)

    def examples(self, config: TrainingConfig, data: PartyData) -> Examples:
        network = 0 if OWNERS in data.facts else network_of(config.model, data.name)
        return Routed(super().examples(config, data), network)

    def local_trainer(
        self, link: Link, config: TrainingConfig, stage: Stage, examples: Examples, data: PartyData
    ) -> BatchTrainer:
        if OWNERS in data.facts:
            return _EveryNetwork(link.name, config, stage, examples, data)
        return super().local_trainer(link, config, stage, examples, data)

    def prediction(self, config: TrainingConfig, examples: Examples, data: PartyData, model: nn.Module) -> Prediction:
        if OWNERS not in data.facts:
            return super().prediction(config, examples, data, model)
        assert isinstance(examples, Routed)
        return Prediction(config.task.scores(_by_owner(model, config.model, examples, data, np.arange(len(examples)))))
