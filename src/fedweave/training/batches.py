"""Training in mini-batches, for rows that do not depend on each other: tables, pictures, texts and whole graphs."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.data.digests import id_order
from fedweave.data.party import PartyData
from fedweave.data.splits import TRAIN, VAL
from fedweave.nn.adapter import RowAdapter
from fedweave.nn.hypernetwork import Networks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.networks import seed_torch

_SCORED_AT_ONCE = 512


class Examples(Protocol):
    """A party's rows, encoded for a model. It may say in `scored_at_once` how many suit a batch in evaluation."""

    def __len__(self) -> int: ...

    def inputs(self, rows: np.ndarray) -> tuple[Any, ...]:
        """The model's arguments for these rows, on its device. It gives one row of output for each."""


def outputs(model: nn.Module, examples: Examples, rows: np.ndarray) -> Tensor:
    """In evaluation. `rows` must not be empty."""
    model.eval()
    with torch.no_grad():
        size = getattr(examples, "scored_at_once", _SCORED_AT_ONCE)
        return torch.cat([model(*examples.inputs(rows[start : start + size])) for start in range(0, len(rows), size)])


class BatchTrainer:
    """Each call of `backward` takes the next batch of a shuffled pass over the training rows."""

    def __init__(self, party: str, config: TrainingConfig, stage: Stage, examples: Examples, data: PartyData) -> None:
        self.model = stage.initial_model(config)
        self.config = config
        self.stage = stage
        self.examples = examples
        self.share = stage.share(party)
        self._share_of_rows = stage.sizes[party].train / stage.train_rows
        order = id_order(data.ids)  # So that the batches are the same in any order of the file.
        self.train = order[data.rows(TRAIN)[order]]
        self.val = np.flatnonzero(data.rows(VAL))
        self.y = torch.from_numpy(self.targets(data)).to(config.device)
        self.batch_size = config.training.batch_size or max(len(self.train), 1)
        self._party = list(stage.sizes).index(party)
        self._batches = iter(np.zeros((0, 0), int))

    def targets(self, data: PartyData) -> np.ndarray:
        known = (data.rows(TRAIN) | data.rows(VAL))[:, None]
        return np.where(known, self.config.schema.labels.targets(data), np.nan)

    @property
    def steps(self) -> int:
        training = self.config.training
        if training.local_epochs:
            return math.ceil(training.local_epochs * math.ceil(len(self.train) / self.batch_size))
        return training.local_steps or 1

    def _passes(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        while True:
            # Even sizes, since a last batch of one row would break BatchNorm.
            yield from np.array_split(rng.permutation(self.train), math.ceil(len(self.train) / self.batch_size))

    def begin(self, number: int) -> None:
        seed = self.config.seed_for(self.stage.number, self._party, number)
        seed_torch(seed)
        self._batches = self._passes(np.random.default_rng(seed))

    def loss(self, rows: np.ndarray) -> Tensor:
        """Summed over these rows. A user's extra loss is a mean over them."""
        loss = self.config.task.loss(self.model(*self.examples.inputs(rows)), self.y[rows])
        extra = self.model.extra_loss if isinstance(self.model, RowAdapter | Networks) else None
        return loss if extra is None else loss + extra * len(rows)

    def backward(self, factor: float) -> float:
        self.model.zero_grad()
        if not len(self.train):
            return 0.0
        if not self.model.training:
            self.model.train()
        rows = next(self._batches)
        if len(rows) == 1 and any(isinstance(layer, nn.BatchNorm1d) for layer in self.model.modules()):
            rows = rows.repeat(2)  # It refuses a single row, which may be all that a party has.
        loss = self.loss(rows) * (self._share_of_rows / len(rows))
        (loss * factor).backward()
        return loss.item()

    def outputs(self, rows: np.ndarray) -> Tensor:
        return outputs(self.model, self.examples, rows)

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        task = self.config.task
        y = self.y[self.val]
        if not len(self.val):
            return np.zeros((0, task.width)), y.cpu().numpy(), 0.0
        result = self.outputs(self.val)
        return task.scores(result), y.cpu().numpy(), task.loss(result, y).item()
