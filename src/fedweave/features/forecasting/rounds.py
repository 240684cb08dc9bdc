"""The rounds: each client takes local steps with an Adam of its own, and then the weights are averaged or mixed.

The same code plays an organisation and a batch of simulated sensors. The latter add up their terms of a sum before
sending it, in place of masking each.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.data.splits import VAL
from fedweave.errors import RangeError
from fedweave.features.forecasting.model import Forecaster, SensorNet, by_client, set_by_client
from fedweave.features.forecasting.server import GraphServer
from fedweave.features.forecasting.windows import Windows
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import LoopState
from fedweave.store.snapshots import State
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.gossip import Referee, saved_rounds
from fedweave.training.loop import Algorithm, EarlyStopping, run_rounds
from fedweave.training.plan import DECISION, WEIGHTS
from fedweave.training.resuming import attributes, set_attributes
from fedweave.training.trainer import LossGuard, watched
from fedweave.training.validation import ValidationTotals

SCORED_AT_ONCE = 64
"""Windows in a message. Every party must cut them alike."""

Mix = Callable[[Tensor, float], Tensor]
"""From the clients' weights after their local steps, and their loss, the weights that they go on from."""


class Clients:
    """`graph` turns the sensors' states into their embeddings, wherever that happens."""

    def __init__(
        self, config: TrainingConfig, windows: Windows, network: SensorNet, graph: Callable[[Tensor], Tensor] | None
    ) -> None:
        self._config = config
        self.windows = windows
        self._network = network
        self._graph = graph
        self._series = windows.series
        self.work = Counter(dict.fromkeys(("rounds", "validations", "steps", "chunks"), 0))
        """Also counts the `trained_windows` in the steps, and the `scored_windows` in the chunks."""

    def _changes(self, origins: np.ndarray, *, training: bool) -> Tensor:
        windows, extras = self.windows.inputs(origins, training=training)
        states = self._network.encode(windows)
        embeddings = [self._graph(states)] if self._graph else []
        return self.windows.in_common_units(self._network.decode(states, extras, *embeddings))

    def batches(self) -> Iterator[np.ndarray]:
        """Shuffled passes over the training steps. All clients draw the same, since a state needs its neighbours'."""
        origins = self._series.origins[self._series.origins < self._series.span.val_from - 1]
        rng = np.random.default_rng(self._config.seed_for(0, 0))
        size = min(self._config.training.batch_size or 1, len(origins))
        while True:
            yield from rng.permutation(origins)[: len(origins) // size * size].reshape(-1, size)

    def backward(self, origins: np.ndarray) -> float:
        """Add the gradients of all sensors' losses, the neighbours' included. Returns the own sensors' mean loss."""
        targets = self.windows.changes(origins, self._series.span.val_from)
        loss = self._config.task.loss(self._changes(origins, training=True), targets)
        if not loss.isfinite():
            raise RangeError("its loss is not a finite number")
        self.work.update(steps=1, trained_windows=len(origins))
        (loss / targets[0].numel()).backward()
        return loss.item() / max(int(targets.isfinite().sum()), 1)

    def forecasts(self, origins: np.ndarray) -> np.ndarray:
        """`[origins, sensors, horizon]`."""
        with torch.no_grad():
            chunks = np.split(origins, range(SCORED_AT_ONCE, len(origins), SCORED_AT_ONCE))
            changes = torch.cat([self._changes(chunk, training=False) for chunk in chunks], 2)
        self.work.update(chunks=len(chunks), scored_windows=len(origins))
        return self.windows.forecasts(origins, self._config.task.scores(changes))

    def validation(self) -> tuple[np.ndarray, np.ndarray]:
        """The origins with a forecast for a validation step, and their readings with a row for each sensor."""
        series = self._series
        chosen = (series.span.splits(series.predicted) == VAL).any(axis=1)
        return series.origins[chosen], by_sensor(series.truth(VAL)[chosen])


def by_sensor(forecasts: np.ndarray) -> np.ndarray:
    return forecasts.transpose(1, 0, 2).reshape(forecasts.shape[1], -1)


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


def has_referee(link: Link, config: TrainingConfig) -> bool:
    """Whether validation totals are summed. Among peers that would take a message to each, and not just neighbours."""
    return config.job.topology != "peers" or len(link.parties) == 1


class ClientRounds(Algorithm):
    """A party's side. It follows the coordinator's decisions, and leads itself where there are none.

    Args:
        slack: None if the coordinator picks one round for all. Else each client keeps its latest weights whose
            validation error is within this share of its least.
    """

    def __init__(
        self,
        link: Link,
        config: TrainingConfig,
        stage: Stage,
        clients: Clients,
        own: nn.Module,
        mix: Mix,
        slack: float | None,
    ) -> None:
        self._link = link
        self._config = config
        self._stage = stage
        self._clients = clients
        self._own = own
        self._mix = mix
        self._slack = slack
        self._totals = ValidationTotals(config, stage.validators)
        self._guard = LossGuard()
        self._optimiser = torch.optim.Adam(own.parameters(), fused=True)
        self._batches = clients.batches()
        self._origins, self._truth = clients.validation()
        self._best = by_client(own)
        self._best_round = 0
        self._least_errors = np.full(len(self._best), np.inf)
        self._saved = saved_rounds(link, config, stage, refereed=has_referee(link, config))

    def _state(self) -> State:
        best = attributes(self, ("_best", "_best_round", "_least_errors"))
        training = {"weights": by_client(self._own), "optimiser": self._optimiser.state_dict()}
        return training | {"best": best, "work": self._clients.work}

    def _restore(self, state: State) -> None:
        set_attributes(self, state["best"])
        self._best = self._best.to(self._config.device)
        set_by_client(self._own, state["weights"])
        self._optimiser.load_state_dict(state["optimiser"])
        self._clients.work = Counter(state["work"])
        self._batches = islice(self._batches, self._clients.work["steps"], None)

    def run(self) -> int:
        """Leaves each client's best weights in `own`, and returns the last round that any are from."""
        state = self._saved.restored()
        if state:
            self._restore(state)
        first = self._saved.first_round or 1
        if has_referee(self._link, self._config):
            self._follow(first)
        else:
            stopping = EarlyStopping.of(self._config, has_validation=False)
            run_rounds(self, stopping, state=LoopState({}, [], round=first - 1))
        set_by_client(self._own, self._best)
        return self._best_round

    def validate(self, number: int) -> None:
        """Nobody knows the error over all clients."""

    def advance(self, number: int, *, best: bool, stop: bool) -> None:
        if not stop:
            self._keep(number + 1, self._play(number + 1))

    def _follow(self, first: int) -> None:
        for number in count(first):
            near_least = self._play(number)
            decision = self._link.recv(COORDINATOR, DECISION)
            self._keep(number, np.full_like(near_least, decision["keep"]) if self._slack is None else near_least)
            if decision["stop"]:
                return

    def _play(self, number: int) -> np.ndarray:
        """One round. Returns a mask of the clients that would keep its weights, going by their own errors."""
        validates = self._stage.validates(number)
        with watched(self._link.name, number):
            if number > self._saved.first_round:
                self._clients.work.update(rounds=1, validations=int(validates))
                self._train(number)
                self._saved.save_if_due(number, self._state)
            if not validates:
                return np.full(len(self._best), not self._stage.validators)
            errors = self._errors()
        self._least_errors = np.minimum(self._least_errors, errors)
        return errors <= self._least_errors * (1 + (self._slack or 0)) ** 2

    def _train(self, number: int) -> None:
        training = self._config.training
        self._optimiser.param_groups[0]["lr"] = training.rate_at((number - 1) / self._stage.rounds)
        losses = []
        for _ in range(training.local_steps or 1):
            self._optimiser.zero_grad()
            losses.append(self._clients.backward(next(self._batches)))
            self._optimiser.step()
        loss = float(np.mean(losses))
        self._guard.check(loss)
        set_by_client(self._own, self._mix(by_client(self._own), loss))

    def _errors(self) -> np.ndarray:
        """Each client's summed squared validation error. Any referee gets the party's tallies."""
        scores = by_sensor(self._clients.forecasts(self._origins))
        errors = np.nansum(np.square(scores - self._truth).reshape(len(self._best), -1), axis=1)
        if has_referee(self._link, self._config):
            totals = self._totals.vector(scores, self._truth, errors.sum() / self._clients.windows.scale**2)
            totals[0] = np.isfinite(self._truth).sum()
            self._totals.sum.contribute(self._link, totals)
        return errors

    def _keep(self, number: int, clients: np.ndarray) -> None:
        if clients.any():
            self._best[clients] = by_client(self._own)[clients]
            self._best_round = number


class Averaging(Referee):
    """The coordinator under FedAvg. It leaves the best round's weights in `network`."""

    def __init__(
        self, link: Link, config: TrainingConfig, stage: Stage, network: Forecaster, server: GraphServer | None
    ) -> None:
        super().__init__(link, config, stage)
        self._network = network
        self._server = server
        self._mean = np.zeros(0)
        """Of the sensors' weights after the last round."""
        self._best_graph: Tensor | None = None

    def kept(self) -> State:
        optimiser = self._server and self._server.optimiser
        state = {"network": self._network.state_dict(), "optimiser": optimiser and optimiser.state_dict()}
        return state | {"own": attributes(self, ("_mean", "_best_graph"))}

    def restore(self, kept: State) -> None:
        set_attributes(self, kept["own"])
        self._network.load_state_dict(kept["network"])
        if self._server and self._server.optimiser:
            self._server.optimiser.load_state_dict(kept["optimiser"])

    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        server = self._server
        if best and number:
            set_by_client(self._network.sensor, torch.from_numpy(self._mean)[None])
            self._best_graph = by_client(server.network) if server else None
        if stop and server and self._best_graph is not None:
            set_by_client(server.network, self._best_graph)
        super().advance(number, best=best, stop=stop)
        if stop:
            return None
        if server and server.optimiser:
            server.optimiser.param_groups[0]["lr"] = self.config.training.rate_at(number / self.stage.rounds)
        mean = weight_sum(self.config, self.stage).share(self.link)
        self._mean = mean[:-1]
        return float(mean[-1])
