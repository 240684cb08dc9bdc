"""Training rows and their labels from a model update: one party's, or the sum that the coordinator opens."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from fedweave.audit.marks import best_cosines, recovered
from fedweave.audit.scene import NotApplicableError, Scene, SeenUpdate
from fedweave.core.graph_inputs import GraphBatchRoles
from fedweave.core.round_roles import BatchRoles
from fedweave.data.splits import TEST, TRAIN
from fedweave.names import COORDINATOR
from fedweave.nn import SparseMatrix
from fedweave.store.result import TOGETHER, Finding
from fedweave.tasks.classification import Classification
from fedweave.training.weights import Weights

_STEPS = 250
_RATE = 0.1
_SMOOTHING = {False: 0.2, True: 0.4}
"""By whether only signs are known, which leave more to the prior."""
_SHAKE = 0.1
"""Noise on the pixels, which fades. Without it the search sticks at the first kinks of ReLU and pooling."""

TITLE = "Rows and labels from model updates"
_MOST_TRUE = 20_000
_MOST_GUESSES = 32
_MOST_PICTURES = 4
_BLIND_GUESSES = 64
_NOT_FLAT = "it has no attack on a model whose input is a graph or a sequence of words"


def from_first_layer(weight: np.ndarray, bias: np.ndarray, most: int) -> np.ndarray:
    """A linear layer's gradient, row by row, is a weighted sum of its inputs, and the bias's the sum of the weights.

    So their ratio is the very input wherever a unit was active for one example only (Phong et al., 2018).
    """
    units = np.argsort(-np.abs(bias), kind="stable")[:most]
    units = units[bias[units] != 0]
    return weight[units] / bias[units, None]


def _roughness(pictures: Tensor) -> Tensor:
    return sum(
        (pictures.diff(dim=side).abs().mean() for side in (2, 3) if pictures.shape[side] > 1), pictures.new_zeros(())
    )


def _at_first_linear(model: nn.Module, pictures: Tensor) -> tuple[nn.Linear, Tensor, Tensor, Tensor] | None:
    """That layer, its input and output, and the input before any ReLU that has just cut it."""
    linear = []
    uncut = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hook = layer.register_forward_hook(lambda one, args, out: linear.append((one, args[0], out.clone())))
                hooks.enter_context(hook)
            elif isinstance(layer, nn.ReLU):
                hook = layer.register_forward_pre_hook(
                    lambda _, args: None if linear else uncut.append(args[0].clone())
                )
                hooks.enter_context(hook)
        model(pictures)
    if not linear or linear[0][1].dim() != 2:
        return None
    features = linear[0][1]
    before = uncut[-1].flatten(1) if uncut else None
    return *linear[0], before if before is not None and torch.equal(before.relu(), features) else features


@dataclass(frozen=True)
class Matching:
    """Searches for pictures whose gradient points the same way (Geiping et al., 2020).

    Args:
        observed: the gradient for each of `parameters`.
        signs: whether little more than the gradient's signs is known, as after a step of Adam.
    """

    model: nn.Module
    parameters: Sequence[Tensor]
    observed: Sequence[Tensor]
    signs: bool
    rng: np.random.Generator

    def _apart(self, found: Tensor, wanted: Tensor) -> Tensor:
        if self.signs:
            return 1 - (found * wanted.sign()).sum() / (found.abs().sum() + 1e-12)
        return 1 - torch.cosine_similarity(found.flatten(), wanted.flatten(), 0, 1e-20)

    def _gradients_apart(self, loss: Tensor, but: nn.Module | None = None) -> Tensor | float:
        found = torch.autograd.grad(loss, list(self.parameters), create_graph=True, allow_unused=True)
        left_out = set(map(id, but.parameters())) if but else set()
        pairs = zip(self.parameters, found, self.observed, strict=True)
        terms = [
            (own.numel() ** 0.5, self._apart(one, wanted))
            for own, one, wanted in pairs
            if one is not None and id(own) not in left_out
        ]
        return sum(weight * apart for weight, apart in terms) / max(sum(weight for weight, _ in terms), 1)

    def _search(self, start: Tensor, free: Tensor, distance: Callable[[Tensor], Tensor | float]) -> Tensor:
        """`free` is a further unknown of the distance."""
        pictures = start.clone().requires_grad_()
        search = torch.optim.Adam([pictures, free], lr=_RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(search, _STEPS)
        for step in range(_STEPS):
            shake = torch.from_numpy(self.rng.normal(0, _SHAKE * (1 - step / _STEPS), start.shape)).to(start)
            total = distance(pictures + shake) + _SMOOTHING[self.signs] * _roughness(pictures)
            by_pictures, by_free = torch.autograd.grad(total, [pictures, free], materialize_grads=True)
            pictures.grad = by_pictures.nan_to_num()
            free.grad = by_free.nan_to_num()
            search.step()
            schedule.step()
            with torch.no_grad():
                pictures.clamp_(0, 1)
        return pictures.detach()

    def _single(self, start: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """For one picture, these gradients of the first linear layer give its input and the slope at its output.

        So nothing after that layer matters, neither the label nor dropout.
        """
        seen = (bias @ weight / (bias @ bias))[None]
        active = seen > (0.5 if self.signs else 0)
        sizes = torch.zeros_like(bias).requires_grad_()
        wanted = torch.where(active, 1.0, -1.0) if self.signs else seen

        def distance(pictures: Tensor) -> Tensor:
            found = _at_first_linear(self.model, pictures)
            assert found is not None
            layer, features, outputs, uncut = found
            slope = bias / bias.abs().max() * (sizes.exp() if self.signs else 1)
            features = uncut if self.signs else torch.where(active, uncut, features)
            return self._apart(features, wanted) + self._gradients_apart((outputs * slope).sum(), but=layer)

        return self._search(start, sizes, distance)

    def pictures(self, start: Tensor, classes: Tensor | None) -> Tensor:
        """`classes` has a guess for each picture. Without, the loss's gradient at the output is searched for too."""
        found = _at_first_linear(self.model, start) if len(start) == 1 else None
        if found:
            observed = dict(zip(map(id, self.parameters), self.observed, strict=True))
            weight = observed.get(id(found[0].weight))
            bias = observed.get(id(found[0].bias))
            if weight is not None and bias is not None and bias.any():
                return self._single(start, weight, bias)
        slope = torch.ones_like(self.model(start)).requires_grad_()

        def distance(pictures: Tensor) -> Tensor | float:
            outputs = self.model(pictures)
            loss = (outputs * slope).sum() if classes is None else nn.functional.cross_entropy(outputs, classes)
            return self._gradients_apart(loss)

        return self._search(start, slope, distance)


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
