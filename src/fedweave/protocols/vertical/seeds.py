"""Each part of a split network draws from a seed of its own, so that its draws do not depend on who runs it."""

import numpy as np

from fedweave.job import Job

SERVER, HEAD, BATCHES, FIRST_BOTTOM = range(4)


def seed_for(job: Job, part: int, step: int = -1) -> int:
    """Without a step, for the initial weights."""
    return int(np.random.SeedSequence([job.seed, part, step + 1]).generate_state(1)[0])
