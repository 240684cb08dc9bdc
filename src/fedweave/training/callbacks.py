"""What whoever starts a run hands to the role that leads its rounds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedweave.progress import Progress, quiet
from fedweave.store.checkpoint import Checkpoint


@dataclass(frozen=True)
class Callbacks:
    """The coordinator's ties to whoever started it."""

    progress: Progress = quiet
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    has_returned: Callable[[Sequence[str]], bool] = lambda absent: False
    """Whether any of these parties is ready to take part again."""
    on_update: Callable[[int, Sequence[str], Mapping[str, np.ndarray], np.ndarray], None] | None = None
    """Called with each sum or single update of the first stage that the coordinator can read, before the step:
    the round, its senders, the arrays that they started from, and its weighted part for the parameters."""
