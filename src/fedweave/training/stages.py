"""Trains one stage of a horizontal network or of its baselines, by the algorithm that the job asks for.

In each round the coordinator sends the weights. Each party answers with two masked vectors: how
those weights do on its validation rows, and its update. The coordinator learns only their sums. The
parties learn the next weights, and so the sum of the updates. Some settings ask only a few parties, or
have the updates sent singly: see `plan`.
"""

from collections.abc import Callable

import numpy as np

from fedweave.comm.link import Link
from fedweave.errors import RefusalError
from fedweave.settings.rounds import in_use
from fedweave.store.checkpoint import LoopState
from fedweave.training.buffered import BufferedRounds
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.contributions import ValuedRounds, valued_party
from fedweave.training.coordination import Coordination
from fedweave.training.gossip import gossip_coordinator, gossip_party
from fedweave.training.own_protocol import OwnRounds, OwnWorker
from fedweave.training.paillier import EncryptedRounds, encrypted_party, without_weights
from fedweave.training.rounds import Rounds
from fedweave.training.sfl import GraphRounds, sfl_party
from fedweave.training.trainer import LocalTrainer
from fedweave.training.weights import Weights
from fedweave.training.worker import Worker


def train_party(link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> int:
    """Leaves the best round's weights in the trainer's model, and returns that round."""
    return Worker(link, config, stage, trainer).serve()


def _refuse_lost_state(algorithm: Coordination, *, resumed: bool) -> None:
    """What only the model or the strategy shows, and the job could not."""
    local = algorithm.server.weights.local_names
    if local and algorithm.config.privacy.cross_edges == "scores":
        raise RefusalError(
            'privacy.cross_edges = "scores" stores models that are shared whole; use no local_parameters'
        )
    if resumed and not algorithm.resumable:
        raise RefusalError("--resume: no checkpoint holds what the parties keep between rounds; start the run afresh")


def train_coordinator(
    link: Link,
    config: TrainingConfig,
    stage: Stage,
    callbacks: Callbacks,
    rounds: Callable[..., Coordination] | None = None,
) -> LoopState:
    """Train, or go on from the checkpoint. Without validation rows, every round is run and the last kept."""
    stages = callbacks.checkpoint.stages
    resumed = stage.number in stages
    state = stages.get(stage.number) or LoopState({}, list(stage.sizes))
    rounds = rounds or (BufferedRounds if config.training.strategy == "fedbuff" else Rounds)
    algorithm = rounds(link, config, stage, state, callbacks)
    _refuse_lost_state(algorithm, resumed=resumed)
    if not algorithm.resumable:
        callbacks.checkpoint.give_up()
    if not resumed:
        stages[stage.number] = state
        state.arrays = algorithm.server.initial()
    if not state.finished:
        algorithm.run()
        state.arrays = {name: array for name, array in state.arrays.items() if name.startswith("kept")}
        callbacks.checkpoint.save()
    algorithm.send_final()
    if in_use(config.job):
        config.findings.setdefault("rounds", algorithm.stats.findings(stage.sizes))
    return state


def best_weights(config: TrainingConfig, stage: Stage, state: LoopState) -> dict[str, np.ndarray]:
    """The coordinator's copy of the model that the parties end with. Empty if it never sees one."""
    if "kept parameters" not in state.arrays:
        return {}
    weights = Weights(stage.initial_model(config))
    weights.load(state.arrays["kept parameters"], state.arrays["kept buffers"])
    return weights.shared_state()


def take_part(link: Link, config: TrainingConfig, stage: Stage, trainer: LocalTrainer) -> int:
    """Party: leaves the best weights in the trainer's model, and returns their round."""
    stage, trainer = config.protection.join(link, config, stage, trainer)
    if config.job.extensions.protocol:
        return OwnWorker(link, config, stage, trainer).serve()
    if config.training.strategy == "gossip":
        return gossip_party(link, config, stage, trainer)
    if config.training.strategy == "sfl":
        return sfl_party(link, config, stage, trainer)
    if config.privacy.encryption == "paillier":
        return encrypted_party(link, config, stage, trainer)
    return (valued_party if config.job.report.contributions else train_party)(link, config, stage, trainer)


def coordinate(link: Link, config: TrainingConfig, stage: Stage, callbacks: Callbacks) -> LoopState:
    if config.training.strategy == "gossip":
        return gossip_coordinator(link, config, stage, callbacks)
    if config.privacy.encryption == "paillier":
        callbacks = without_weights(link, config, stage, callbacks)
    stage = config.protection.limit(link, stage, callbacks.checkpoint)
    if config.job.extensions.protocol:
        return train_coordinator(link, config, stage, callbacks, OwnRounds)
    if config.training.strategy == "sfl":
        return train_coordinator(link, config, stage, callbacks, GraphRounds)
    if config.privacy.encryption == "paillier":
        return train_coordinator(link, config, stage, callbacks, EncryptedRounds)
    return train_coordinator(link, config, stage, callbacks, ValuedRounds if config.job.report.contributions else None)
