"""Training in which weights travel only between neighbours in a peer graph (Lian et al., 2017).

Each party takes local steps on a model of its own, and then mixes it with its neighbours' models.
A neighbour thus sees a party's own weights: having no aggregator is not itself privacy. Validation
totals are securely summed among all peers, and so, once at the end, is the mean of the best models.
"""

from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import LoopState
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.coordination import Callbacks
from fedweave.training.loop import Algorithm, EarlyStopping, Validation, run_rounds
from fedweave.training.plan import DECISION
from fedweave.training.strategies.base import local_optimiser
from fedweave.training.trainer import LocalTrainer, LossGuard, watched
from fedweave.training.validation import ValidationTotals
from fedweave.training.weights import Weights

NEIGHBOUR_WEIGHTS = "own model weights"


def metropolis_weights(pairs: Iterable[Sequence[str]], name: str) -> dict[str, float]:
    """By neighbour. With the rest on oneself the matrix is doubly stochastic, so mixing keeps the mean."""
    edges = {frozenset(pair) for pair in pairs}

    def neighbours(party: str) -> list[str]:
        return sorted(other for edge in edges if party in edge for other in edge - {party})

    own = neighbours(name)
    return {peer: 1 / (1 + max(len(own), len(neighbours(peer)))) for peer in own}


def _mean(config: TrainingConfig, stage: Stage) -> SecureSum:
    return SecureSum("the mean of the models", list(stage.sizes), masked=config.privacy.secure_aggregation)


def _singled_out_by(config: TrainingConfig, stage: Stage, name: str) -> list[str]:
    """The peers to whom the mean shows this party's model: they have seen all the others, or no other has learned."""

    def is_the_rest(viewer: str) -> bool:
        unseen = set(stage.sizes) - {viewer, *metropolis_weights(config.training.peer_graph, viewer)}
        return {name} in (unseen, set(stage.trainers) - {viewer})

    return list(filter(is_the_rest, stage.sizes))


def _readers_beyond(config: TrainingConfig, stage: Stage, name: str, peer: str) -> set[str]:
    """A peer without labels only mixes, so its neighbours can take the rest away from what it hands on."""
    reached = {name, peer}
    waiting = [peer]
    while waiting:
        party = waiting.pop()
        if not stage.share(party):
            further = metropolis_weights(config.training.peer_graph, party).keys() - reached
            reached |= further
            waiting += further
    return reached - {name, peer}


def gossip_party(link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> int:
    weights = Weights(trainer.model)
    validation = ValidationTotals(config, stage.validators)
    optimiser = local_optimiser(weights, config.training)
    size = len(weights.parameters())
    mixing = metropolis_weights(config.training.peer_graph, link.name)
    onward = {peer: [(Kind.UPDATE, far) for far in _readers_beyond(config, stage, link.name, peer)] for peer in mixing}
    best = weights.both()
    best_round = 0
    guard = LossGuard()
    best_local = weights.local_state()
    config.shares[stage.number] = stage.share(link.name)
    for number in count(1):
        with watched(link.name, number):
            trainer.begin(number - 1)
            # Without labels a party only mixes. Adam would make full-sized steps of weight decay alone.
            for _ in range(trainer.steps if stage.share(link.name) else 0):
                # Times the number of parties, the plain mean of the local losses is the pooled loss.
                guard.check(trainer.backward(len(link.parties)))
                optimiser.step(config.training.rate_at((number - 1) / config.training.rounds))
            own = weights.both()
            _mean(config, stage).encode(link, own)  # Stops diverged weights here, before a neighbour gets them.
            for peer in mixing:
                link.send(peer, Kind.UPDATE, NEIGHBOUR_WEIGHTS, {"weights": own}, onward=onward[peer])
            mixed = own + sum(
                share * (link.recv(peer, NEIGHBOUR_WEIGHTS)["weights"] - own) for peer, share in mixing.items()
            )
            weights.load(mixed[:size], mixed[size:])
            if stage.validates(number):
                validation.sum.contribute(link, validation.vector(*trainer.validate()))
        decision = link.recv(COORDINATOR, DECISION)
        if decision["keep"]:
            best = mixed
            best_round = number
            best_local = weights.local_state()
        if decision["stop"]:
            break
    viewers = _singled_out_by(config, stage, link.name)
    if viewers:
        link.disclose([(Kind.UPDATE, viewer) for viewer in viewers], _mean(config, stage).tag, best.nbytes)
    mean = _mean(config, stage).total(link, best / len(link.parties))
    weights.load(mean[:size], mean[size:])
    weights.load_local(best_local)
    return best_round


class Referee(Algorithm):
    """The leader of parties that train and mix by themselves. It only sums their tallies, and tells its decision."""

    def __init__(self, link: Link, config: TrainingConfig, stage: Stage) -> None:
        self.link = link
        self.config = config
        self.stage = stage
        self._totals = ValidationTotals(config, stage.validators)

    def run(self, callbacks: Callbacks) -> LoopState:
        return run_rounds(self, EarlyStopping.of_stage(self.config, self.stage), callbacks.progress, self.stage.title)

    def validate(self, number: int) -> Validation | None:
        return self._totals.collect(self.link) if number and self.stage.validates(number) else None

    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        if number:  # The parties begin their first round unasked.
            for party in self.link.parties:
                self.link.send(party, Kind.TOTALS, DECISION, {"keep": best, "stop": stop})
        return None


def gossip_coordinator(link: Link, config: TrainingConfig, stage: Stage, callbacks: Callbacks) -> LoopState:
    """Each party has a copy of it."""
    state = Referee(link, config, stage).run(callbacks)
    size = len(Weights(stage.initial_model(config)).parameters())
    state.arrays["kept parameters"], state.arrays["kept buffers"] = np.split(_mean(config, stage).share(link), [size])
    return state
