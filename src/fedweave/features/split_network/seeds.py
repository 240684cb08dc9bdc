"""Each part of a split network has draws of its own, so that on one machine they do not depend on who runs it."""

import numpy as np

from fedweave.privacy.own_secret import key_torch, own_key
from fedweave.settings.base import Settings

SERVER, HEAD, BATCHES, FIRST_BOTTOM = range(4)


def seed_for(job: Settings, part: int, step: int = -1) -> int:
    """Every role can work this out. It is for what they are told anyway, as the batches are."""
    return int(np.random.SeedSequence([job.seed, part, step + 1]).generate_state(1)[0])


def draw_privately(job: Settings, part: int, step: int = -1) -> None:
    """Set torch's random state for a step's dropout or, without a step, for the initial weights.

    A role that knew another's weights could undo its network, and read the input from the output.
    """
    key_torch(own_key("split network", job.seed, part, step))
