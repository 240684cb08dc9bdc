"""Labelled rows from FedSSL's generator, which every party ends up with."""

from collections.abc import Iterator

import numpy as np
import torch

from fedweave.audit import membership, updates
from fedweave.audit.marks import auc, auc_marks, best_cosines, recovered
from fedweave.audit.runner import Attacks
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.core.round_roles import BatchRoles
from fedweave.data.splits import TEST, TRAIN
from fedweave.features.few_labels.model import NOISE, FedSSL
from fedweave.settings.base import Settings
from fedweave.store.result import Finding

_SAMPLES = 1000
_MOST_ROWS = 500
_FEWEST = 5


def _rows(scene: Scene, parties: list[str], split: int, classes: np.ndarray) -> torch.Tensor:
    """Of these classes alone, since some classes are easier to draw than others."""
    assert isinstance(scene.roles, BatchRoles)
    parts: list[torch.Tensor] = []
    for data in (scene.parties[name] for name in parties):
        rows = np.flatnonzero(data.rows(split) & np.isin(scene.labels(data.name)[:, 0], classes))
        parts += scene.roles.examples(scene.config, data).inputs(scene.sample(rows, _MOST_ROWS // len(parties) + 1))
    return torch.cat(parts)


def _flat(rows: torch.Tensor) -> np.ndarray:
    return rows.detach().flatten(1).cpu().double().numpy()


def _attack_generator(scene: Scene) -> Iterator[Finding]:
    model = scene.config.network(scene.schema.features.width, 0, next(iter(scene.trained.values())).model.weights)
    assert isinstance(model, FedSSL)
    generator = model.generator
    if not generator:
        raise NotApplicableError("with model.blend = 0 there is no generator")
    for attacker, victim in scene.pairs():
        classes = np.unique(scene.labels(victim)[scene.parties[victim].rows(TRAIN), 0])
        groups = _rows(scene, [victim], TRAIN, classes), _rows(scene, list(scene.parties), TEST, classes)
        if min(map(len, groups)) < _FEWEST:
            continue
        wanted = torch.from_numpy(scene.rng.choice(classes, _SAMPLES)).to(groups[0].device, torch.long)
        with torch.no_grad():
            samples = _flat(generator.generate(torch.randn(_SAMPLES, NOISE).to(groups[0]), wanted))
            members, others = (-np.square(_flat(generator.reconstruct(one) - one)).sum(axis=1) for one in groups)
        centre = _flat(groups[1]).mean(axis=0)
        yield Finding(
            attack="feature recovery",
            source="samples of the generator",
            role=attacker,
            victim=victim,
            baseline_is="the samples nearest to rows that never trained",
            **recovered(*(best_cosines(_flat(one), samples, centre) for one in groups)),
        )
        yield Finding(
            attack="membership inference",
            source="the generator's reconstructions",
            role=attacker,
            victim=victim,
            baseline_is="a coin",
            **auc_marks(auc(members, others), len(members), len(others)),
        )


def attacks(job: Settings) -> Attacks:
    return {
        "Labelled rows from the generator": _attack_generator,
        membership.TITLE: membership.attack,
        updates.TITLE: updates.attack_on_augmented_rows,
    }
