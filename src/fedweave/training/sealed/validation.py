"""The finished model's validation metric, by which it is compared with another's. The loss alone chose its round."""

import numpy as np

from fedweave.data.layout import Layout
from fedweave.mpc import Mpc, decode, encode
from fedweave.store.checkpoint import LoopState
from fedweave.training.config import TrainingConfig

METRIC = "the mean of the parties' validation metrics"
_BITS = 16


def note_mean_metric(
    mpc: Mpc, config: TrainingConfig, layout: Layout, state: LoopState, scores: np.ndarray | None, y: np.ndarray | None
) -> None:
    """Each party gives its validation rows, and counts by their number if those are enough to measure.

    Of two such parties, each could take its own part away, so then nothing is opened.
    """
    train_loss, loss, _ = state.history[state.best_round]
    measuring = sum(sizes.val >= config.privacy.min_count for sizes in layout.sizes.values())
    if loss is None or (measuring < 3 and len(mpc.parties) > 1):
        return
    task = config.task
    scalings = config.schema.labels.scalings or ()
    unit = max((one.deviation for one in scalings), default=0) if task.sign < 0 else 0
    own = np.zeros(2)
    if scores is not None and y is not None and len(y) >= config.privacy.min_count:
        metric = task.metrics(scores, y)[task.metric]
        own = own if metric is None else len(y) * np.array([np.clip(metric / (unit or 1), -1000, 1000), 1])
    summed, rows = decode(mpc.publish(mpc.total((2,), encode(own, _BITS)), METRIC), _BITS)
    state.history[state.best_round] = [train_loss, loss, float(summed / rows * (unit or 1)) if rows else None]
