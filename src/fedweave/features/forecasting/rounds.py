"""The rounds: each client takes local steps with an Adam of its own, and then the weights are averaged or mixed.

The same code plays an organisation and a batch of simulated sensors. The latter add up their terms of a sum before
sending it, in place of masking each.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.features.forecasting.clients import Clients, by_sensor
from fedweave.features.forecasting.model import by_client, set_by_client
from fedweave.features.forecasting.server import GraphServer
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import LoopState
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.coordination import Callbacks
from fedweave.training.gossip import VERDICT
from fedweave.training.plan import WEIGHTS
from fedweave.training.validation import Validation, is_best
from fedweave.training.worker import LossGuard, watched

Mix = Callable[[Tensor, float], Tensor]
"""From the clients' weights after their local steps, and their loss, the weights that they go on from."""


def staged(stage: Stage, config: TrainingConfig) -> Stage:
    return replace(stage, spacing=config.training.validate_every or 1)


def weight_sum(config: TrainingConfig, stage: Stage) -> SecureSum:
    return SecureSum(WEIGHTS, stage.trainers, masked=config.privacy.secure_aggregation)


def averaging(link: Link, config: TrainingConfig, stage: Stage, readings: np.ndarray) -> Mix:
    """FedAvg. `readings` has the count of each client's training readings."""
    shares = torch.from_numpy(readings / stage.train_rows)
    total = weight_sum(config, stage)

    def mix(weights: Tensor, loss: float) -> Tensor:
        mean = total.total(link, np.append(shares @ weights.cpu().double(), loss * stage.share(link.name)))
        return torch.from_numpy(mean[:-1]).expand_as(weights)

    return mix


def is_overseen(link: Link, config: TrainingConfig) -> bool:
    """Whether validation totals are summed. Among peers that would take a message to each, and not just neighbours."""
    return config.job.topology != "peers" or len(link.parties) == 1


def train_clients(
    link: Link, config: TrainingConfig, stage: Stage, clients: Clients, own: nn.Module, mix: Mix, slack: float | None
) -> int:
    """Leaves the weights that are kept in `own`, and returns the last round that any are from.

    Args:
        slack: None if the coordinator picks one round for all. Else each client keeps its latest weights whose
            validation error is within this share of its least.
    """
    training = config.training
    validation = Validation(config, stage.validators)
    guard = LossGuard()
    optimiser = torch.optim.Adam(own.parameters(), fused=True)
    batches = clients.batches()
    (origins, truth) = clients.validation()
    kept = by_client(own)
    kept_round = 0
    least = np.full(len(kept), np.inf)
    for number in range(1, stage.rounds + 1):
        with watched(link.name, number):
            optimiser.param_groups[0]["lr"] = training.rate_at((number - 1) / stage.rounds)
            losses = []
            for _ in range(training.local_steps or 1):
                optimiser.zero_grad()
                losses.append(clients.backward(next(batches)))
                optimiser.step()
            loss = float(np.mean(losses))
            guard.check(loss)
            set_by_client(own, mix(by_client(own), loss))
            keeps = np.full(len(kept), not stage.validators)
            if stage.validates(number):
                scores = by_sensor(clients.forecasts(origins))
                errors = np.nansum(np.square(scores - truth).reshape(len(kept), -1), axis=1)
                least = np.minimum(least, errors)
                keeps = errors <= least * (1 + (slack or 0)) ** 2
            stops = False
            if is_overseen(link, config):
                if stage.validates(number):
                    totals = validation.vector(scores, truth, errors.sum() / clients.windows.scale**2)
                    totals[0] = np.isfinite(truth).sum()
                    validation.sum.contribute(link, totals)
                verdict = link.recv(COORDINATOR, VERDICT)
                keeps = keeps if slack is not None else np.full(len(kept), verdict["keep"])
                stops = verdict["stop"]
        clients.work.update(rounds=1, validations=stage.validates(number))
        if keeps.any():
            kept[keeps] = by_client(own)[keeps]
            kept_round = number
        if stops:
            break
    set_by_client(own, kept)
    return kept_round


def oversee(
    link: Link,
    config: TrainingConfig,
    stage: Stage,
    callbacks: Callbacks,
    server: GraphServer | None,
    *,
    averages: bool,
) -> LoopState:
    """Coordinator: leaves the best round's weights in the server's network, and the sensors' in `state.arrays`."""
    validation = Validation(config, stage.validators)
    state = LoopState({}, list(stage.sizes), history=[[None] * 3])
    kept = None
    while not state.finished:
        callbacks.progress(stage.title, state.round, stage.rounds)
        if server and server.optimiser:
            server.optimiser.param_groups[0]["lr"] = config.training.rate_at(state.round / stage.rounds)
        if averages:
            mean = weight_sum(config, stage).share(link)
            state.history[-1][0] = float(mean[-1])
        state.round += 1
        metric, loss = validation.collect(link) if stage.validates(state.round) else (None, None)
        keep = not stage.validators or (loss is not None and is_best(state, config, metric, loss))
        state.history.append([None, loss, metric])
        if keep or not averages:
            state.kept_round = state.round
            state.arrays = {"sensor": mean[:-1]} if averages else {}
            kept = by_client(server.network) if server else None
        state.finished = stage.is_over(state, config.training.patience)
        if state.finished and server and kept is not None:
            set_by_client(server.network, kept)
        for party in link.parties:
            link.send(party, Kind.TOTALS, VERDICT, {"keep": keep, "stop": state.finished})
    return state
