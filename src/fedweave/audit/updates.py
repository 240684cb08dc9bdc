"""Training rows and their labels from a model update: one party's, or the sum that the coordinator opens."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from fedweave.audit.inversion import Matching, from_first_layer
from fedweave.audit.marks import best_cosines, recovered
from fedweave.audit.recording import SeenUpdate
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.core.batch_roles import BatchRoles
from fedweave.core.graph_inputs import GraphBatchRoles
from fedweave.data.splits import TEST, TRAIN
from fedweave.names import COORDINATOR
from fedweave.nn import SparseMatrix
from fedweave.store.audit import TOGETHER, Finding
from fedweave.tasks.classification import Classification
from fedweave.training.weights import Weights

TITLE = "Rows and labels from model updates"
_MOST_TRUE = 20_000
_MOST_GUESSES = 32
_MOST_PICTURES = 4
_BLIND_GUESSES = 64
_NOT_FLAT = "it has no attack on a model whose input is a graph or a sequence of words"


@dataclass(frozen=True)
class _Rows:
    matrix: Any
    """Flat, dense or sparse."""
    shape: tuple[int, ...]
    """Of one row, as the model takes it."""


def _inputs(scene: Scene, parties: list[str], split: int, most: int) -> _Rows | None:
    parts = []
    shape = (scene.schema.features.width,)
    for name in parties:
        data = scene.parties[name]
        rows = scene.sample(np.flatnonzero(data.rows(split)), max(1, most // len(parties)))
        if not len(rows):
            continue
        if not isinstance(scene.roles, BatchRoles):
            parts.append(scipy.sparse.csr_array(scene.schema.features.encode(data.columns, "float64")[rows]))
            continue
        first, *others = scene.roles.examples(scene.config, data).inputs(rows)
        if others or not (isinstance(first, SparseMatrix) or (isinstance(first, Tensor) and first.is_floating_point())):
            raise NotApplicableError(_NOT_FLAT)
        flat = first.to_scipy() if isinstance(first, SparseMatrix) else first.flatten(1).cpu().numpy()
        parts.append(scipy.sparse.csr_array(flat, dtype=float))
        shape = tuple(first.shape[1:])  # type: ignore[assignment]
    return _Rows(scipy.sparse.vstack(parts, "csr"), shape) if parts else None


def _gradients(scene: Scene, update: SeenUpdate, weights: Weights) -> list[Tensor]:
    """A change of the weights runs against the gradient."""
    values = torch.from_numpy(update.values * (1 if scene.job.training.strategy_name == "gradient" else -1))
    parts = values.split([parameter.numel() for parameter in weights.trainable])
    return [part.view(one.shape).to(one) for part, one in zip(parts, weights.trainable, strict=True)]


def _class_shares(scene: Scene, gradients: list[Tensor]) -> np.ndarray | None:
    """The last bias is pulled towards the classes that the rows have."""
    task = scene.config.task
    biases = [one for one in gradients if one.shape == (task.width,)]
    if not (isinstance(task, Classification) and biases):
        return None
    pull = (-biases[-1]).clamp(min=0)
    return (pull / pull.sum()).cpu().double().numpy() if pull.sum() > 0 else None


def _guesses(scene: Scene, update: SeenUpdate, truth: _Rows) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Of rows, and of the share of each class."""
    model = scene.model_at(update.start)
    training = scene.job.training
    weights = Weights(model)
    gradients = _gradients(scene, update, weights)
    shares = _class_shares(scene, gradients)
    if len(truth.shape) == 3:
        count = min(truth.matrix.shape[0], _MOST_PICTURES)
        start = torch.from_numpy(scene.rng.uniform(0.2, 0.4, (count, *truth.shape))).to(gradients[0])
        likeliest = None if shares is None else np.resize(np.argsort(-shares)[: np.count_nonzero(shares)], count)
        classes = None if likeliest is None else torch.from_numpy(likeliest).to(start.device)
        signs = training.strategy_name != "gradient" and training.optimizer == "adam"
        pictures = Matching(model, weights.trainable, gradients, signs, scene.rng).pictures(start, classes)
        return pictures.flatten(1).cpu().double().numpy(), shares
    weight = next((one for one in gradients if one.shape[1:] == truth.shape), None)
    bias = next((one for one in gradients if weight is not None and one.shape == weight.shape[:1]), None)
    if weight is None or bias is None:
        return None, shares
    return from_first_layer(weight.cpu().double().numpy(), bias.cpu().double().numpy(), _MOST_GUESSES), shares


def _attack_one(scene: Scene, update: SeenUpdate, blind: _Rows | None) -> Iterator[Finding]:
    senders = [name for name in update.senders if scene.parties[name].rows(TRAIN).any()]
    truth = _inputs(scene, senders, TRAIN, _MOST_TRUE)
    if not truth:
        return
    victim = senders[0] if len(senders) == 1 else TOGETHER
    source = "its own update" if len(senders) == 1 else "the sum of the updates"
    guesses, shares = _guesses(scene, update, truth)
    if blind and guesses is not None and len(guesses):
        centre = blind.matrix.mean(axis=0)
        unaided = blind.matrix[:_BLIND_GUESSES].toarray()
        yield Finding(
            attack="feature recovery",
            source=source,
            role=COORDINATOR,
            victim=victim,
            baseline_is="rows that never trained, offered as guesses",
            **recovered(*(best_cosines(rows, truth.matrix, centre) for rows in (guesses, unaided))),
        )
    if shares is not None and len(senders) == 1 and scene.schema.labels.counts:
        labels = scene.labels(victim)[scene.parties[victim].rows(TRAIN), 0].astype(int)
        true = np.bincount(labels, minlength=len(shares)) / len(labels)
        overall = np.array(scene.schema.labels.counts[0])
        yield Finding(
            attack="label inference",
            source=source,
            role=COORDINATOR,
            victim=victim,
            measure="overlap with its true mix of classes",
            value=float(np.minimum(shares, true).sum()),
            baseline=float(np.minimum(overall / max(overall.sum(), 1), true).sum()),
            baseline_is="the mix of classes over all parties",
            margin=0.0,
            cases=len(labels),
        )


def require_updates(scene: Scene) -> None:
    scene.require_coordinator()
    if not scene.recording.updates:
        raise NotApplicableError("no coordinator opened an update of a network's weights")


def invert_updates(scene: Scene) -> Iterator[Finding]:
    """For a network that trained on its rows as they are."""
    blind = _inputs(scene, list(scene.parties), TEST, 1000)
    if blind:
        blind = _Rows(blind.matrix[scene.rng.permutation(blind.matrix.shape[0])], blind.shape)
    for update in scene.recording.updates:
        yield from _attack_one(scene, update, blind)


def attack(scene: Scene) -> Iterator[Finding]:
    require_updates(scene)
    if not isinstance(scene.roles, BatchRoles):
        raise NotApplicableError(f"it has no attack on the updates of {scene.job.task}")
    if isinstance(scene.roles, GraphBatchRoles):
        raise NotApplicableError(_NOT_FLAT)
    return invert_updates(scene)


def attack_on_augmented_rows(scene: Scene) -> Iterator[Finding]:
    require_updates(scene)
    raise NotApplicableError(f"it cannot retrace the augmented rows and local steps of {scene.job.model.name}")
