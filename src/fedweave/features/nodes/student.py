"""Self-training, for few labels: a model that learns from the surer half of the spread scores.

It picks up features that no labelled node has. It sees no training label, only scores that were
safe to send, so its own scores are safe to send too.
"""

from dataclasses import replace

import numpy as np
from torch import nn

from fedweave.tasks.classification import Classification
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.subgraph_trainer import SubgraphTrainer

_FEW_LABELS = 0.2
"""The share of nodes that train, below which a student is tried."""


def student_stage(config: TrainingConfig, stage: Stage) -> Stage | None:
    """None where it would not pay, or could not be validated."""
    if config.privacy.unit == "scores":  # Its scores would be a second release of each node's features.
        return None
    nodes = sum(sizes.nodes for sizes in stage.sizes.values())
    if not (isinstance(config.task, Classification) and stage.validators and stage.train_rows < _FEW_LABELS * nodes):
        return None
    halves = {party: own.model_copy(update={"train": (own.nodes + 1) // 2}) for party, own in stage.sizes.items()}
    return replace(stage, title="self-training", number=2, sizes=halves, start=None)


def train_student(trainer: SubgraphTrainer, stage: Stage, spread_scores: np.ndarray) -> nn.Module:
    """Party: take part, with the nodes of each predicted class that are surest of it."""
    guess = spread_scores.argmax(axis=1)
    sureness = spread_scores.max(axis=1)
    order = np.lexsort((-sureness, guess))
    sizes = np.bincount(guess)
    place = (np.arange(len(guess)) - np.repeat(sizes.cumsum() - sizes, sizes) + 0.5) / np.repeat(sizes, sizes)
    rows = order[np.argsort(place, kind="stable")[: stage.sizes[trainer.link.name].train]]
    return trainer.train(stage, rows, guess[:, None].astype(float))[0]
