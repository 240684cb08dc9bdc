"""Sensors' readings, from the sums that a client gets or from the states that a server gets.

The server knows the encoder, so it can learn to undo it. A client is granted its victims' training readings.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import torch

from fedweave.audit.runner import Attacks
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.features.forecasting.data import Series
from fedweave.features.forecasting.model import Forecaster
from fedweave.features.forecasting.roles import network_of
from fedweave.features.forecasting.server import STATES
from fedweave.features.forecasting.settings import reads_sums
from fedweave.features.forecasting.sums import ROUTES, SUMS, Routes, member_matrix, opened
from fedweave.features.forecasting.windows import encoder_inputs
from fedweave.names import COORDINATOR
from fedweave.settings.base import Settings
from fedweave.store.result import Finding

_MADE_UP = 20_000
_MOST_READERS = 200


def _with_constant(states: np.ndarray) -> np.ndarray:
    return np.pad(states, ((0, 0), (0, 1)), constant_values=1)


def _decoder(scene: Scene, network: Forecaster) -> np.ndarray:
    """A linear map from states to windows, fitted to standardised random walks. It needs no party's data."""
    walks = scene.rng.normal(size=(scene.job.model.history, _MADE_UP))
    roughness = scene.rng.random(_MADE_UP)
    for step in range(1, len(walks)):
        walks[step] = np.sqrt(1 - roughness**2) * walks[step - 1] + roughness * walks[step]
    values = torch.from_numpy(walks[:, None]).to(scene.config.device, scene.config.dtype)
    with torch.no_grad():
        states = network.sensor.encode(encoder_inputs(values, torch.zeros_like(values)))
    return np.linalg.lstsq(_with_constant(states[0].T.cpu().double().numpy()), walks.T, rcond=None)[0]


def _standard(series: Series, readings: np.ndarray | None = None) -> np.ndarray:
    train = np.ma.masked_invalid(series.readings[: series.span.val_from])
    values = series.readings if readings is None else readings
    return ((values - train.mean(axis=0)) / train.std(axis=0, ddof=1)).filled(np.nan)


def _routes(scene: Scene, party: str) -> Routes:
    return Routes.model_validate(scene.trained[party].model.own_notes[ROUTES])


def _views(scene: Scene, victim: str) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Each reader, its own readings, the sums that it got, and the victim's readings that are in those."""
    series = scene.parties[victim].content
    truth = _standard(series)
    routes = _routes(scene, victim)
    for reader, groups in routes.members.items():
        members = member_matrix(groups, np.arange(truth.shape[1]))
        if reader != victim:
            sums = opened([message["vector"] for message in scene.recording.payloads(reader, SUMS)])
            own = _standard(scene.parties[reader].content)
            yield reader, own, sums.reshape(len(groups), -1).T, truth[:, members.sum(axis=0) > 0]
            continue
        latest = np.nan_to_num(_standard(series, series.latest()))
        sensors, read = np.array([one[:2] for one in routes.reads]).T
        for sensor in scene.rng.permutation(np.unique(sensors))[:_MOST_READERS]:
            taken = members[read[sensors == sensor]]
            yield reader, truth[:, [sensor]], latest @ taken.T, truth[:, taken.sum(axis=0) > 0]


def _squared_errors(inputs: np.ndarray, truth: np.ndarray, train: int) -> np.ndarray:
    """For each later step, of a ridge regression that is fitted to the training steps."""
    x = _with_constant(np.nan_to_num(inputs))
    gram = x[:train].T @ x[:train] + np.eye(x.shape[1])
    weights = np.linalg.solve(gram, x[:train].T @ np.nan_to_num(truth[:train]))
    return np.nansum(np.square(x[train:] @ weights - truth[train:]), axis=1)


def _from_sums(scene: Scene) -> Iterator[Finding]:
    for victim in scene.victims:
        train = scene.parties[victim].content.span.val_from
        by_reader: defaultdict[str, list[list[np.ndarray]]] = defaultdict(list)
        for reader, own, sums, truth in _views(scene, victim):
            errors = [_squared_errors(inputs, truth, train) for inputs in (np.hstack([own, sums]), own, own[:, :0])]
            by_reader[reader].append(errors)
        for reader, found in by_reader.items():
            with_sums, without, whole = np.sum(found, axis=0)
            if whole.sum() > 0:
                yield Finding(
                    attack="feature recovery",
                    source="the sums over groups of sensors",
                    role=reader,
                    victim=victim,
                    measure="share of the readings' variance",
                    value=float(1 - with_sums.sum() / whole.sum()),
                    baseline=float(1 - without.sum() / whole.sum()),
                    baseline_is="its own sensors' readings",
                    margin=float(2 * np.std(without - with_sums) * np.sqrt(len(whole)) / whole.sum()),
                    cases=len(whole),
                )


def _from_states(scene: Scene) -> Iterator[Finding]:
    if not scene.job.model.graph:
        raise NotApplicableError("it is for forecasting with a graph")
    if scene.job.topology == "peers":
        raise NotApplicableError("it has no attack on neighbours' states, which are as raw as those that a server gets")
    decoder = _decoder(scene, network_of(scene.config, next(iter(scene.trained.values())).model))
    for victim in scene.victims:
        # The last message is for the last windows, under the weights that were kept.
        states = scene.recording.latest[COORDINATOR, victim, STATES].payload["values"]
        series = scene.parties[victim].content
        standard = _standard(series)
        truth = standard[series.origins[-states.shape[2] :, None] + np.arange(1 - series.history, 1)].transpose(2, 0, 1)
        guesses = _with_constant(states.transpose(0, 2, 1).reshape(-1, states.shape[1])) @ decoder
        errors = guesses.reshape(truth.shape) - truth
        known = np.isfinite(truth)
        sizes = np.square(truth[known])
        if sizes.sum() > 0:
            yield Finding(
                attack="feature recovery",
                source="the sensors' states",
                role=COORDINATOR,
                victim=victim,
                measure="share of the readings' variance",
                value=float(1 - np.square(errors[known]).sum() / sizes.sum()),
                baseline=0.0,
                baseline_is="each sensor's mean",
                margin=2 / np.sqrt(len(guesses)),
                cases=len(guesses),
            )


def attacks(job: Settings) -> Attacks:
    if reads_sums(job):
        return {"Readings from the sums over groups": _from_sums}
    return {"Readings from sensor states": _from_states}
