"""Training in which weights travel only between neighbours in a peer graph (Lian et al., 2017).

Each party takes local steps on a model of its own, and then mixes it with its neighbours' models.
A neighbour thus sees a party's own weights: having no aggregator is not itself privacy. Validation
totals are securely summed among all peers, and so, once at the end, is the mean of the best models.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.names import COORDINATOR
from fedweave.store.checkpoint import Checkpoint, LoopState
from fedweave.store.snapshots import State
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.loop import Algorithm, EarlyStopping, Validation, run_rounds
from fedweave.training.plan import DECISION
from fedweave.training.resuming import Resumption, SavedLoop, attributes, set_attributes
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


def saved_rounds(link: Link, config: TrainingConfig, stage: Stage, *, refereed: bool = True) -> SavedLoop:
    """A round is saved between its training and its validation.

    The stages after the first under `scores` are not saved: they follow from folds that a resumed run draws again.
    """
    resumption = Resumption() if stage.number and config.privacy.cross_edges == "scores" else config.resumption
    roles = [*link.parties, *[COORDINATOR] * refereed]
    loop = resumption.loop(link.name, f"stage {stage.number}", roles, config.training.checkpoint_every, stage.rounds)
    return replace(loop, link=link) if refereed else loop


class _Gossip:
    """A party's side."""

    _BEST = ("_best", "_best_round", "_best_local")

    def __init__(self, link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> None:
        self._link = link
        self._config = config
        self._stage = stage
        self._trainer = trainer
        self._weights = Weights(trainer.model)
        self._optimiser = local_optimiser(self._weights, config.training)
        self._mixing = metropolis_weights(config.training.peer_graph, link.name)
        self._onward = {
            peer: [(Kind.UPDATE, far) for far in _readers_beyond(config, stage, link.name, peer)]
            for peer in self._mixing
        }
        self._guard = LossGuard()
        self._mixed = self._weights.both()
        self._keep(0)

    def _keep(self, number: int) -> None:
        self._best = self._mixed
        self._best_round = number
        self._best_local = self._weights.local_state()

    def _load(self, vector: np.ndarray) -> None:
        self._weights.load(*np.split(vector, [len(self._weights.parameters())]))

    def _state(self) -> State:
        adam = self._optimiser.adam
        own = {"local": self._weights.local_state(), "adam": adam and adam.state_dict()}
        kept = attributes(self._trainer, getattr(self._trainer, "keeps", ()))
        return own | {"vectors": attributes(self, ("_mixed", *self._BEST)), "trainer": kept}

    def _restore(self, state: State) -> None:
        set_attributes(self, state["vectors"])
        set_attributes(self._trainer, state["trainer"])
        self._load(self._mixed)
        self._weights.load_local(state["local"])
        if self._optimiser.adam:
            self._optimiser.adam.load_state_dict(state["adam"])

    def _train_and_mix(self, number: int) -> None:
        link = self._link
        training = self._config.training
        self._trainer.begin(number - 1)
        # Without labels a party only mixes. Adam would make full-sized steps of weight decay alone.
        for _ in range(self._trainer.steps if self._stage.share(link.name) else 0):
            # Times the number of parties, the plain mean of the local losses is the pooled loss.
            self._guard.check(self._trainer.backward(len(link.parties)))
            self._optimiser.step(training.rate_at((number - 1) / training.rounds))
        own = self._weights.both()
        _mean(self._config, self._stage).encode(link, own)  # Stops diverged weights before a neighbour gets them.
        for peer in self._mixing:
            link.send(peer, Kind.UPDATE, NEIGHBOUR_WEIGHTS, {"weights": own}, onward=self._onward[peer])
        self._mixed = own + sum(
            share * (link.recv(peer, NEIGHBOUR_WEIGHTS)["weights"] - own) for peer, share in self._mixing.items()
        )
        self._load(self._mixed)

    def _play_rounds(self) -> None:
        link = self._link
        validation = ValidationTotals(self._config, self._stage.validators)
        saved = saved_rounds(link, self._config, self._stage)
        state = saved.restored()
        if state:
            self._restore(state)
        for number in count(saved.first_round or 1):
            with watched(link.name, number):
                if number > saved.first_round:
                    self._train_and_mix(number)
                    saved.save_if_due(number, self._state)
                if self._stage.validates(number):
                    validation.sum.contribute(link, validation.vector(*self._trainer.validate()))
            decision = link.recv(COORDINATOR, DECISION)
            if decision["keep"]:
                self._keep(number)
            if decision["stop"]:
                return

    def run(self) -> int:
        link = self._link
        self._play_rounds()
        mean = _mean(self._config, self._stage)
        viewers = _singled_out_by(self._config, self._stage, link.name)
        if viewers:
            link.disclose([(Kind.UPDATE, viewer) for viewer in viewers], mean.tag, self._best.nbytes)
        self._load(mean.total(link, self._best / len(link.parties)))
        self._weights.load_local(self._best_local)
        return self._best_round


def gossip_party(link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> int:
    config.shares[stage.number] = stage.share(link.name)
    return _Gossip(link, config, stage, trainer).run()


class Referee(Algorithm):
    """The leader of parties that train and mix by themselves. It only sums their tallies, and tells its decision."""

    def __init__(self, link: Link, config: TrainingConfig, stage: Stage) -> None:
        self.link = link
        self.config = config
        self.stage = stage
        self._totals = ValidationTotals(config, stage.validators)

    def kept(self) -> State:
        """What it has to remember beside the loop's state."""
        return {}

    def restore(self, kept: State) -> None:
        pass

    def run(self, callbacks: Callbacks) -> LoopState:
        saved = saved_rounds(self.link, self.config, self.stage)
        restored = saved.restored()
        if restored:
            self.restore(restored["kept"])

        def save(state: LoopState) -> None:
            saved.save_if_due(state.round, lambda: {"loop": state, "kept": self.kept()})

        stopping = EarlyStopping.of_stage(self.config, self.stage)
        state = restored["loop"] if restored else None
        return run_rounds(self, stopping, callbacks.progress, self.stage.title, state, save)

    def validate(self, number: int) -> Validation | None:
        return self._totals.collect(self.link) if number and self.stage.validates(number) else None

    def advance(self, number: int, *, best: bool, stop: bool) -> float | None:
        if number:  # The parties begin their first round unasked.
            for party in self.link.parties:
                self.link.send(party, Kind.TOTALS, DECISION, {"keep": best, "stop": stop})
        return None


def gossip_coordinator(link: Link, config: TrainingConfig, stage: Stage, callbacks: Callbacks) -> LoopState:
    """Each party has a copy of it."""
    so_far = Checkpoint()
    so_far.stages[stage.number] = LoopState({}, [], round=saved_rounds(link, config, stage).first_round)
    stage = config.protection.limit(link, stage, so_far)
    state = Referee(link, config, stage).run(callbacks)
    size = len(Weights(stage.initial_model(config)).parameters())
    state.arrays["kept parameters"], state.arrays["kept buffers"] = np.split(_mean(config, stage).share(link), [size])
    return state
