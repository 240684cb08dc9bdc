"""Sensors' readings from the states that the server gets. It knows the encoder, so it can learn to undo it."""

from collections.abc import Iterator

import numpy as np
import torch

from fedweave.audit.runner import Attacks
from fedweave.audit.scene import NotApplicableError, Scene
from fedweave.features.forecasting.model import Forecaster
from fedweave.features.forecasting.roles import network_of
from fedweave.features.forecasting.server import STATES
from fedweave.features.forecasting.windows import encoder_inputs
from fedweave.names import COORDINATOR
from fedweave.settings.base import Settings
from fedweave.store.result import Finding

_MADE_UP = 20_000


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


def _attack(scene: Scene) -> Iterator[Finding]:
    if not scene.job.model.graph:
        raise NotApplicableError("it is for forecasting with a graph")
    if scene.job.topology == "peers":
        raise NotApplicableError("it has no attack on neighbours' states, which are as raw as those that a server gets")
    decoder = _decoder(scene, network_of(scene.config, next(iter(scene.trained.values())).model))
    for victim in scene.victims:
        # The last message is for the last windows, under the weights that were kept.
        states = scene.recording.latest[COORDINATOR, victim, STATES].payload["values"]
        series = scene.parties[victim].content
        train = np.ma.masked_invalid(series.readings[: series.span.val_from])
        standard = ((series.readings - train.mean(axis=0)) / train.std(axis=0, ddof=1)).filled(np.nan)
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
    return {"Readings from sensor states": _attack}
