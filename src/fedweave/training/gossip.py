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
from fedweave.training.config import Recipe, Stage
from fedweave.training.coordination import Oversight
from fedweave.training.strategies import local_optimiser
from fedweave.training.validation import Validation, is_best
from fedweave.training.weights import Weights
from fedweave.training.worker import Learner, LossGuard, watched

NEIGHBOUR_WEIGHTS = "own model weights"
VERDICT = "whether to keep and to stop"


def metropolis_weights(pairs: Iterable[Sequence[str]], name: str) -> dict[str, float]:
    """By neighbour. With the rest on oneself the matrix is doubly stochastic, so mixing keeps the mean."""
    edges = {frozenset(pair) for pair in pairs}

    def neighbours(party: str) -> list[str]:
        return sorted(other for edge in edges if party in edge for other in edge - {party})

    own = neighbours(name)
    return {peer: 1 / (1 + max(len(own), len(neighbours(peer)))) for peer in own}


def _mean(recipe: Recipe, stage: Stage) -> SecureSum:
    return SecureSum("the mean of the models", list(stage.sizes), masked=recipe.privacy.secure_aggregation)


def _singled_out_by(recipe: Recipe, stage: Stage, name: str) -> list[str]:
    """The peers to whom the mean shows this party's model: they have seen all the others, or no other has learned."""

    def is_the_rest(viewer: str) -> bool:
        unseen = set(stage.sizes) - {viewer, *metropolis_weights(recipe.training.peer_graph, viewer)}
        return {name} in (unseen, set(stage.trainers) - {viewer})

    return list(filter(is_the_rest, stage.sizes))


def _readers_beyond(recipe: Recipe, stage: Stage, name: str, peer: str) -> set[str]:
    """A peer without labels only mixes, so its neighbours can take the rest away from what it hands on."""
    reached = {name, peer}
    waiting = [peer]
    while waiting:
        party = waiting.pop()
        if not stage.share(party):
            further = metropolis_weights(recipe.training.peer_graph, party).keys() - reached
            reached |= further
            waiting += further
    return reached - {name, peer}


def gossip_party(link: Link, recipe: Recipe, stage: Stage, learner: Learner) -> int:
    weights, validation = Weights(learner.model), Validation(recipe, stage.validators)
    optimiser, size = local_optimiser(weights, recipe.training), len(weights.parameters())
    mixing, count = metropolis_weights(recipe.training.peer_graph, link.name), len(link.parties)
    onward = {peer: [(Kind.UPDATE, far) for far in _readers_beyond(recipe, stage, link.name, peer)] for peer in mixing}
    kept, kept_round, guard = weights.both(), 0, LossGuard()
    kept_local, recipe.shares[stage.number] = weights.local_state(), stage.share(link.name)
    for number in range(1, stage.rounds + 1):
        with watched(link.name, number):
            learner.begin(number - 1)
            # Without labels a party only mixes. Adam would make full-sized steps of weight decay alone.
            for _ in range(learner.steps if stage.share(link.name) else 0):
                # Times the number of parties, the plain mean of the local losses is the pooled loss.
                guard.check(learner.backward(count))
                optimiser.step(recipe.training.rate_at((number - 1) / recipe.training.rounds))
            own = weights.both()
            _mean(recipe, stage).encode(link, own)  # Stops diverged weights here, before a neighbour gets them.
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
            kept, kept_round, kept_local = mixed, number, weights.local_state()
        if verdict["stop"]:
            break
    if viewers := _singled_out_by(recipe, stage, link.name):
        link.disclose([(Kind.UPDATE, viewer) for viewer in viewers], _mean(recipe, stage).tag, kept.nbytes)
    mean = _mean(recipe, stage).total(link, kept / count)
    weights.load(mean[:size], mean[size:])
    weights.load_local(kept_local)
    return kept_round


def gossip_coordinator(link: Link, recipe: Recipe, stage: Stage, oversight: Oversight) -> LoopState:
    """Each party's copy of the coordinator only judges the rounds."""
    validation, state = Validation(recipe, stage.validators), LoopState({}, list(stage.sizes), history=[[None] * 3])
    while state.round < stage.rounds and not state.finished:
        oversight.progress(stage.title, state.round, stage.rounds)
        state.round += 1
        metric, loss = validation.collect(link) if stage.validates(state.round) else (None, None)
        keep = not stage.validators or (loss is not None and is_best(state, recipe, metric, loss))
        state.kept_round = state.round if keep else state.kept_round
        state.history.append([None, loss, metric])
        state.finished = stage.is_over(state, recipe.training.patience)
        for party in link.parties:
            link.send(party, Kind.TOTALS, VERDICT, {"keep": keep, "stop": state.finished})
    size = len(Weights(stage.initial_model(recipe)).parameters())
    state.arrays["kept parameters"], state.arrays["kept buffers"] = np.split(_mean(recipe, stage).share(link), [size])
    return state
