"""A party's columns from its embeddings: at the server, which gets them, and at the holder, which undoes the server.

The attacker has none of the party's weights. It unmixes the embeddings, which gives columns without their names and
units. Or it knows a few of the party's rows, and fits the way back to those. Guesses are marked by ranks, or
the few largest sums of money would decide the figure.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fedweave.audit.overlaps import common_rows, last_embeddings, plan_in
from fedweave.audit.rebuilding import as_columns, balanced, behind_the_server, from_known_rows, ranks, unmixed
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.core.vertical.members import under
from fedweave.features.split_network.steps import HIDDEN
from fedweave.names import COORDINATOR
from fedweave.store.audit import Finding

TITLE = "Columns from embeddings"
SETTING = "vertical"
MODELS = ("vfgnn", "mlp")

_KNOWN = 50
_FEWEST_ROWS = 20
_MOST_ROWS = 2000
_MOST_COLUMNS = 5000


def _at_the_holder(scene: Scene, holder: str) -> dict[str, np.ndarray]:
    """By party, the embeddings as the holder works them out."""
    providers = plan_in(scene).providers
    trained = scene.trained[holder]
    model = trained.config.model
    assert model.combine and model.embedding
    hidden = scene.recording.latest[holder, COORDINATOR, HIDDEN].payload["values"].astype(float)
    middle = {name: one.cpu().double().numpy() for name, one in under(trained.model.own, "middle/").items()}
    own = [last_embeddings(scene, name)[1] if name == holder else None for name in providers]
    found = behind_the_server(hidden, middle, model.combine, own, model.embedding)
    return dict(zip(providers, found.swapaxes(0, 1), strict=True))


def _holders_own(scene: Scene, holder: str, rows: np.ndarray) -> np.ndarray:
    """What the holder has of these rows with no message: its labels and its columns."""
    blocks = [np.nan_to_num(scene.labels(holder)[rows])]
    if scene.trained[holder].model.schema.features.width <= _MOST_COLUMNS:
        blocks.append(scene.features(holder, rows))
    return np.hstack([balanced(ranks(block)) for block in blocks])


def _half_width(terms: np.ndarray) -> float:
    """Of the 95% interval of their mean."""
    return 1.96 * float(terms.std()) / math.sqrt(len(terms))


def _marks(guess: np.ndarray, blind: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """R² of standardised ranks, with its interval by the delta method."""
    spread = np.square(truth - truth.mean(axis=0)).sum(axis=1)
    errors = np.square(guess - truth).sum(axis=1)
    # An attacker with no messages can always answer with the mean.
    blind_errors = min(np.square(blind - truth).sum(axis=1), spread, key=np.sum)
    left = float(errors.sum() / spread.sum())
    reach = _half_width((errors - left * spread) / spread.mean())
    return {
        "measure": "R² of the columns' ranks",
        "value": 1 - left,
        "interval": (1 - left - reach, min(1 - left + reach, 1.0)),
        "baseline": float(1 - blind_errors.sum() / spread.sum()),
        "margin": _half_width((blind_errors - errors) / spread.mean()),
        "cases": len(truth),
    }


def _findings(
    scene: Scene, role: str, victim: str, embeddings: np.ndarray, own: np.ndarray, truth: np.ndarray
) -> Iterator[Finding]:
    count = min(_KNOWN, len(truth) // 2)
    known, asked = np.split(truth, [count])
    if not asked.var(axis=0).any():
        return
    studied = "the victim's embeddings" if role == COORDINATOR else "the server's hidden vectors"
    about: dict[str, Any] = {"attack": "feature recovery", "role": role, "victim": victim}
    unaided = "the columns' means" if role == COORDINATOR else "its own columns and labels"

    components = np.hstack([ranks(unmixed(embeddings, truth.shape[1], scene.rng)), own])
    marks = _marks(as_columns(components, known), as_columns(own, known), asked)
    yield Finding(**about, **marks, source=f"{studied} alone, up to each column's name and unit", baseline_is=unaided)

    inputs = np.hstack([balanced(embeddings), own])
    marks = _marks(from_known_rows(inputs, known), from_known_rows(own, known), asked)
    yield Finding(**about, **marks, source=f"{studied} and {count} known rows", baseline_is=unaided)


def attack(scene: Scene) -> Iterator[Finding]:
    plan = plan_in(scene)
    holder = plan.holders[-1]
    victims = [name for name in plan.providers if 0 < plan.offers[name].features <= _MOST_COLUMNS]
    if not victims:
        raise NotApplicableError(f"no party brings from 1 to {_MOST_COLUMNS:,} features")
    undone = _at_the_holder(scene, holder)
    count = len(undone[victims[0]])
    if count < _FEWEST_ROWS:
        return
    places = scene.rng.permutation(count)[:_MOST_ROWS]
    own = _holders_own(scene, holder, common_rows(scene, holder, holder)[-count:][places])
    for victim in victims:
        rows, embeddings = last_embeddings(scene, victim)
        truth = ranks(scene.features(victim, rows[places]))
        yield from _findings(scene, COORDINATOR, victim, embeddings[places], np.zeros((len(places), 1)), truth)
        if victim != holder:
            yield from _findings(scene, holder, victim, undone[victim][places], own, truth)
