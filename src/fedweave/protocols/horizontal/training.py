"""The one training loop of every horizontal task, and of its baselines.

In each round the coordinator sends the weights. Each party answers with two masked vectors: how
those weights do on its validation rows, and its update. The coordinator learns only their sums. The
parties learn the next weights, and so the sum of the updates. Some settings ask only a few parties, or
have the updates sent singly: see `loop.plan`.
"""

from collections.abc import Callable

import torch

from fedweave.comm.link import Link
from fedweave.errors import RefusalError
from fedweave.job.topics.rounds import in_use
from fedweave.protocols.horizontal.loop.buffered import BufferedRounds
from fedweave.protocols.horizontal.loop.coordination import Coordination, Oversight, RegroupError
from fedweave.protocols.horizontal.loop.plan import UPDATES, WEIGHTS, update_sum
from fedweave.protocols.horizontal.loop.rounds import Rounds
from fedweave.protocols.horizontal.loop.worker import Learner, LossGuard, Worker, watched
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.weights import Weights
from fedweave.store.checkpoint import LoopState

__all__ = [
    "UPDATES",
    "WEIGHTS",
    "Learner",
    "LossGuard",
    "Oversight",
    "RegroupError",
    "kept_weights",
    "train_coordinator",
    "train_party",
    "update_sum",
    "watched",
]


def train_party(link: Link, recipe: Recipe, stage: Stage, learner: Learner) -> int:
    """Leaves the best round's weights in the learner's model, and returns that round."""
    return Worker(link, recipe, stage, learner).serve()


def _refuse_lost_state(loop: Coordination, *, resumed: bool) -> None:
    """What only the model or the strategy shows, and the job could not."""
    local = loop.server.weights.local_names
    if local and loop.recipe.privacy.cross_edges == "scores":
        raise RefusalError(
            'privacy.cross_edges = "scores" stores models that are shared whole; use no local_parameters'
        )
    if resumed and not loop.resumable:
        lost = "the model's local_parameters" if local else "what the parties keep between rounds"
        raise RefusalError(f"--resume: no checkpoint holds {lost}; start the run afresh")


def train_coordinator(
    link: Link, recipe: Recipe, stage: Stage, oversight: Oversight, rounds: Callable[..., Coordination] | None = None
) -> LoopState:
    """Train, or go on from the checkpoint. Without validation rows, every round is run and the last kept."""
    stages = oversight.checkpoint.stages
    resumed, state = stage.number in stages, stages.get(stage.number) or LoopState({}, list(stage.sizes))
    rounds = rounds or (BufferedRounds if recipe.training.strategy == "fedbuff" else Rounds)
    loop = rounds(link, recipe, stage, state, oversight)
    _refuse_lost_state(loop, resumed=resumed)
    if not loop.resumable:
        oversight.checkpoint.give_up()
    if not resumed:
        stages[stage.number], state.arrays = state, loop.server.initial()
    if not state.finished:
        loop.run()
        state.arrays = {name: array for name, array in state.arrays.items() if name.startswith("kept")}
        oversight.checkpoint.save()
    loop.send_final()
    if in_use(recipe.job):
        recipe.findings.setdefault("rounds", loop.course.findings(stage.sizes))
    return state


def kept_weights(recipe: Recipe, stage: Stage, state: LoopState) -> dict[str, torch.Tensor]:
    """The coordinator's copy of the model that the parties end with. Empty if it never sees one."""
    if "kept parameters" not in state.arrays:
        return {}
    weights = Weights(stage.initial_model(recipe))
    weights.load(state.arrays["kept parameters"], state.arrays["kept buffers"])
    return weights.shared_state()
