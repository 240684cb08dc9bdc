"""The labels of the shared rows, from the probabilities that the learner of a transfer job is sent.

Their logarithms are linear in a row's code, so by having made-up rows scored the learner can copy its last layer to any
precision. The attack starts from that copy. The layer is a linear map of the holder's targets, which the learner made.
"""

from collections.abc import Iterator

import numpy as np
import scipy.special

from fedweave.audit.marks import class_marks
from fedweave.audit.runner import Attacks
from fedweave.audit.scene import NotApplicableError, Scene, common_rows, plan_in
from fedweave.crypto import paillier
from fedweave.data.splits import TEST
from fedweave.features.transfer import model
from fedweave.features.transfer.holder import private_key, unpacked
from fedweave.features.transfer.learner import PENALTY, Lesson, row_weights
from fedweave.features.transfer.messages import BITS, SETS, TEACHING
from fedweave.features.transfer.roles import encoded, holder_and_learner, training_classes
from fedweave.features.transfer.sealed_roles import SHARE, rows_on_shares
from fedweave.mpc import decode
from fedweave.mpc.functions import FRACTION
from fedweave.settings.base import Settings
from fedweave.store.result import Finding

_SMOOTHINGS = (0.1, 1.0, 10.0)
_NOISES = (0.02, 0.1, 0.5)


def _stored(scene: Scene, party: str) -> dict[str, np.ndarray]:
    return dict(scene.trained[party].model.own)


def _copied_layer(scene: Scene, holder: str, learner: str) -> tuple[np.ndarray, np.ndarray]:
    """Its weights and offsets. The holder's key stands in for the many predictions that would give them."""
    held = _stored(scene, holder)
    learnt = _stored(scene, learner)
    key = private_key(held)
    calibration = model.part_from(model.Calibration, held)
    classes = len(calibration.offsets)
    plaintexts = paillier.decrypt_all(key, key.public.from_array(learnt["summary"]))
    sums = np.ldexp(unpacked(key.public, plaintexts, SETS * classes), -2 * BITS).reshape(-1, SETS, classes)
    return learnt["reader"] @ np.einsum("rsc,s->rc", sums, calibration.slopes), calibration.offsets


def _shared_layer(scene: Scene, holder: str, learner: str) -> tuple[np.ndarray, np.ndarray]:
    """The same, of a sealed job. The holder's share stands in for the predictions."""
    layer = decode(_stored(scene, holder)[SHARE][0] + _stored(scene, learner)[SHARE][0], FRACTION)
    return layer[:, :-1].T, layer[:, -1]


def solved_targets(codes: np.ndarray, lesson: Lesson, layer: np.ndarray) -> Iterator[np.ndarray]:
    """Guesses at the targets: the least that fit the layer, and those likeliest if like rows have like targets."""
    sums = np.linalg.lstsq(lesson.reader, layer)[0]
    yield lesson.basis @ sums
    for smoothing in _SMOOTHINGS:
        spread = lesson.basis + smoothing * codes @ (codes.T @ lesson.basis)
        yield spread @ np.linalg.solve(lesson.basis.T @ spread, sums)


def filtered_targets(codes: np.ndarray, layer: np.ndarray) -> Iterator[np.ndarray]:
    """The best linear guesses where the sums of targets have noise, as on shares. Takes the lesson's components."""
    weighed = codes * row_weights(codes)[:, None]
    gram = weighed.T @ codes + PENALTY * np.eye(codes.shape[1])
    for noise in _NOISES:
        yield weighed @ np.linalg.solve(weighed.T @ weighed + noise * gram, gram @ layer)


def _solved(scene: Scene, holder: str, learner: str, rows: np.ndarray) -> list[np.ndarray]:
    trained = scene.trained[learner]
    on_shares = scene.job.on_shares
    width = scene.trained[holder if on_shares else learner].config.findings["components"]
    if not width:
        return [scene.scores(learner)[rows]]
    encoder = model.part_from(model.Encoder, _stored(scene, learner))
    codes = encoded(scene.job, trained.model.schema.features, scene.parties[learner], encoder)[1][rows]
    layer, offsets = (_shared_layer if on_shares else _copied_layer)(scene, holder, learner)
    guesses = [*solved_targets(codes, Lesson.fitted(codes, width), layer)]
    guesses += filtered_targets(codes[:, :width], layer[:width])
    return [scipy.special.softmax(guess + offsets, axis=1) for guess in guesses]


def _teaching(scene: Scene, holder: str, learner: str) -> np.ndarray:
    """On shares the learner is not told these rows, and the attack takes it to have guessed them."""
    if not scene.job.on_shares:
        return scene.recording.payloads(learner, TEACHING)[0]["rows"]
    tested = scene.parties[holder].rows(TEST)[common_rows(scene, holder, holder)]
    places = rows_on_shares(len(tested))
    return places[~tested[places]]


def _attack(scene: Scene) -> Iterator[Finding]:
    holder, learner = holder_and_learner(plan_in(scene))
    if holder == learner:
        raise NotApplicableError("one party teaches no other")
    teaching = _teaching(scene, holder, learner)
    rows = common_rows(scene, holder, learner)[teaching]
    y = training_classes(scene.trained[holder].model.schema.labels, scene.parties[holder])
    y = y[common_rows(scene, holder, holder)[teaching]]
    known = y >= 0
    if len(set(y[known])) < 2:
        raise NotApplicableError("the shared training rows have fewer than two classes")
    guesses = {
        "its scores, solved for the targets": _solved(scene, holder, learner, rows),
        "its scores as they are": [scene.scores(learner)[rows]],
    }
    for source, ways in guesses.items():
        best = max((class_marks(guess[known], y[known]) for guess in ways), key=lambda marks: marks["value"])
        yield Finding(
            attack="label inference", source=source, role=learner, victim=holder, baseline_is="a coin", **best
        )


def attacks(job: Settings) -> Attacks:
    return {"Labels from the learner's scores": _attack}
