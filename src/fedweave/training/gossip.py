"""Training in which weights travel only between neighbours in a peer graph (Lian et al., 2017).

Each party takes local steps on a model of its own, and then mixes it with its neighbours' models.
A neighbour thus sees a party's own weights: having no aggregator is not itself privacy. Validation
totals are securely summed among all peers, and so, once at the end, is the mean of the best models.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import LoopState
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.coordination import Callbacks
from fedweave.training.strategies import local_optimiser
from fedweave.training.validation import Validation, is_best
from fedweave.training.weights import Weights
from fedweave.training.worker import LocalTrainer, LossGuard, watched

NEIGHBOUR_WEIGHTS = "own model weights"
VERDICT = "whether to keep and to stop"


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


def gossip_party(link: Link, config: TrainingConfig, stage: Stage, learner: LocalTrainer) -> int:
    weights = Weights(learner.model)
    validation = Validation(config, stage.validators)
    optimiser = local_optimiser(weights, config.training)
    size = len(weights.parameters())
    mixing = metropolis_weights(config.training.peer_graph, link.name)
    count = len(link.parties)
    onward = {peer: [(Kind.UPDATE, far) for far in _readers_beyond(config, stage, link.name, peer)] for peer in mixing}
    kept = weights.both()
    kept_round = 0
    guard = LossGuard()
    kept_local = weights.local_state()
    config.shares[stage.number] = stage.share(link.name)
    for number in range(1, stage.rounds + 1):
        with watched(link.name, number):
            learner.begin(number - 1)
            # Without labels a party only mixes. Adam would make full-sized steps of weight decay alone.
            for _ in range(learner.steps if stage.share(link.name) else 0):
                # Times the number of parties, the plain mean of the local losses is the pooled loss.
                guard.check(learner.backward(count))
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
                validation.sum.contribute(link, validation.vector(*learner.validate()))
        verdict = link.recv(COORDINATOR, VERDICT)
        if verdict["keep"]:
            kept = mixed
            kept_round = number
            kept_local = weights.local_state()
        if verdict["stop"]:
            break
    viewers = _singled_out_by(config, stage, link.name)
    if viewers:
        link.disclose([(Kind.UPDATE, viewer) for viewer in viewers], _mean(config, stage).tag, kept.nbytes)
    mean = _mean(config, stage).total(link, kept / count)
    weights.load(mean[:size], mean[size:])
    weights.load_local(kept_local)
    return kept_round


def gossip_coordinator(link: Link, config: TrainingConfig, stage: Stage, callbacks: Callbacks) -> LoopState:
    """Each party's copy of the coordinator only judges the rounds."""
    validation = Validation(config, stage.validators)
    state = LoopState({}, list(stage.sizes), history=[[None] * 3])
    while state.round < stage.rounds and not state.finished:
        callbacks.progress(stage.title, state.round, stage.rounds)
        state.round += 1
        metric, loss = validation.collect(link) if stage.validates(state.round) else (None, None)
        keep = not stage.validators or (loss is not None and is_best(state, config, metric, loss))
        state.kept_round = state.round if keep else state.kept_round
        state.history.append([None, loss, metric])
        state.finished = stage.is_over(state, config.training.patience)
        for party in link.parties:
            link.send(party, Kind.TOTALS, VERDICT, {"keep": keep, "stop": state.finished})
    size = len(Weights(stage.initial_model(config)).parameters())
    state.arrays["kept parameters"], state.arrays["kept buffers"] = np.split(_mean(config, stage).share(link), [size])
    return state
