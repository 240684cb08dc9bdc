"""The messages of a step, and what all roles work out alike from the job."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from fedweave.errors import RefusalError
from fedweave.features.split_network.releasing import RowMechanism
from fedweave.features.split_network.settings import has_noise
from fedweave.names import COORDINATOR
from fedweave.privacy.accounting import noise_for
from fedweave.privacy.noise import own_key
from fedweave.protocols.alignment import Plan
from fedweave.settings.base import Settings
from fedweave.settings.tables import Training
from fedweave.training.networks import key_torch
from fedweave.training.resuming import Resumption, SavedLoop

ORDERS = "which rows train, validate or are scored"
EMBEDDINGS = "embeddings"
EMBEDDING_GRADIENTS = "gradients of embeddings"
HIDDEN = "the server's hidden vectors"
HIDDEN_GRADIENTS = "gradients of the server's hidden vectors"
MIDDLE = "the server's layers"
SPENT = "the rounds that have spent noise"

SERVER, HEAD, BATCHES, FIRST_BOTTOM = range(4)
"""Each part has draws of its own, so that on one machine they do not depend on who runs it."""

Action = Literal["train", "score", "value", "keep", "save", "restore", "end"]


def joint_rows(plan: Plan, order: Mapping[str, Any]) -> Any:
    """The rows for which the secret-shared layer runs in one step."""
    return slice(None) if plan.has_edges or order["all"] else order["rows"]


def joint_widths(plan: Plan, job: Settings) -> dict[str, int] | None:
    """The members of the secret-shared layer, if there is one."""
    if job.model.initial != "joint":
        return None
    widths = {name: plan.offers[name].features for name in plan.providers}
    if len(widths) < 2 or not any(widths.values()):
        raise RefusalError('model.initial = "joint" needs two parties with columns or edges; use "own"')
    return widths


def saved_rounds(role: str, job: Settings, plan: Plan, holder: str, resumption: Resumption) -> SavedLoop:
    """The holder orders each save. A lost round with noise stays spent, so then every round is saved."""
    every = 1 if has_noise(job) else job.training.checkpoint_every
    return resumption.loop(role, f"model of {holder}", [*plan.members(holder), COORDINATOR], every)


def optimiser_for(parameters: Iterable[Tensor], training: Training) -> torch.optim.Optimizer:
    assert training.learning_rate is not None and training.weight_decay is not None
    kind = torch.optim.Adam if training.optimizer == "adam" else torch.optim.SGD
    # A network may have no weights at all, such as a server that only concatenates.
    return kind([{"params": list(parameters)}], lr=training.learning_rate, weight_decay=training.weight_decay)


def mechanism_for(job: Settings, what: str, rows: int, most: int, noise: float | None = None) -> RowMechanism | None:
    """For "embeddings" or "gradients", if the job puts noise on them.

    Args:
        most: how often one row can be released.
        noise: that of training, which prediction keeps to.
    """
    privacy = job.privacy
    epsilon = privacy.total_epsilon or privacy.release_epsilon
    if not epsilon or privacy.noise_on not in ("both", what):
        return None
    noise = noise or noise_for(epsilon, privacy.delta, steps=most if privacy.total_epsilon else 1)
    return RowMechanism(rows, privacy.clip, noise, most, shrink=privacy.mechanism == "james-stein")


def returns_gradients(job: Settings) -> bool:
    """Not where no other role has a weight to train."""
    return not job.privacy.release_once or bool(job.model.middle_layers) or job.model.combine == "regression"


def seed_for(job: Settings, part: int, step: int = -1) -> int:
    """Every role can work this out. It is for what they are told anyway, as the batches are."""
    return int(np.random.SeedSequence([job.seed, part, step + 1]).generate_state(1)[0])


def draw_privately(job: Settings, part: int, step: int = -1) -> None:
    """Set torch's random state for a step's dropout or, without a step, for the initial weights.

    A role that knew another's weights could undo its network, and read the input from the output.
    """
    key_torch(own_key("split network", job.seed, part, step))
