"""The labels of the shared rows, from the probabilities that the learner of a transfer job is sent.

Up to a factor and an offset, their logarithms are a linear map of the holder's targets, and the learner made that map.
"""

from collections.abc import Iterator

import numpy as np

from fedweave.audit.marks import auc, auc_margin, compared
from fedweave.audit.overlaps import common_rows, plan_in
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.nn import ridge
from fedweave.protocols.transfer.method import encoded, holder_and_learner, training_classes
from fedweave.store.audit import Finding

TITLE = "Labels from the learner's scores"
SETTING = "transfer"
_MOST_SHARED, _MOST_OTHERS = 2000, 5000


def _solved(scene: Scene, learner: str, shared: np.ndarray) -> np.ndarray:
    """The targets, by least squares on the scores of the shared rows, which are left out, and of some others."""
    trained = scene.trained[learner]
    stored = {name: tensor.numpy() for name, tensor in trained.model.own.items()}
    smoother, penalty = ridge.part_from(ridge.Smoother, stored), float(stored["penalty"][0])
    encoder = ridge.part_from(ridge.Encoder, stored)
    codes = encoded(scene.job, trained.model.schema.features, scene.parties[learner], encoder)[1]
    others = scene.sample(np.setdiff1d(np.arange(len(codes)), shared), _MOST_OTHERS)
    (weights, own), basis = smoother.left_out(codes[shared], penalty), smoother.basis(codes[shared])
    equations = np.vstack([weights @ basis.T + np.diag(own[:, 0]), smoother.weights(codes[others], penalty) @ basis.T])
    scores, step = (
        trained.fit.prediction.scores[np.concatenate([shared, others])],
        10.0**-scene.job.privacy.score_digits,
    )
    logs = np.log(np.maximum(scores, step / 4))
    logs -= logs.mean(axis=1, keepdims=True)
    equations -= equations.mean(axis=0)
    gram = equations.T @ equations
    gram += np.eye(len(gram)) * (1e-12 + 0.1 * step * np.trace(gram) / len(gram))
    return np.linalg.solve(gram, equations.T @ logs)


def attack(scene: Scene) -> Iterator[Finding]:
    holder, learner = holder_and_learner(plan_in(scene))
    if holder == learner:
        raise NotApplicableError("one party teaches no other")
    if len(shared := common_rows(scene, holder, learner)) > _MOST_SHARED:
        raise NotApplicableError(f"it solves for {_MOST_SHARED:,} shared rows at most")
    y = training_classes(scene.trained[holder].model.schema.labels, scene.parties[holder])
    y = y[common_rows(scene, holder, holder)]
    guesses = {"its scores, solved for the targets": _solved(scene, learner, shared)}
    guesses["its scores as they are"] = scene.trained[learner].fit.prediction.scores[shared]
    for source, guess in guesses.items() if len(set(y[y >= 0])) > 1 else ():
        who = {"attack": "label inference", "source": source, "role": learner, "victim": holder}
        if guess.shape[1] == 2:
            positives, negatives = (guess[y == one, 1] for one in (1, 0))
            margin, cases = auc_margin(len(positives), len(negatives)), len(positives) + len(negatives)
            marks = {"value": auc(positives, negatives), "baseline": 0.5, "margin": margin, "cases": cases}
            yield Finding.model_validate(who | marks | {"measure": "AUC", "baseline_is": "a coin"})
        else:
            marks = compared((guess.argmax(axis=1) == y)[y >= 0], y[y >= 0] == np.bincount(y[y >= 0]).argmax())
            words = {"measure": "share of shared labels guessed", "baseline_is": "the most common class"}
            yield Finding.model_validate(who | marks | words)
