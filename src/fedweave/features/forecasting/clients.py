"""The clients that one role plays: itself, as an organisation with many sensors, or each sensor of a simulation."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from fedweave.data.splits import VAL
from fedweave.errors import RangeError
from fedweave.features.forecasting.model import SensorNet
from fedweave.features.forecasting.windows import Windows
from fedweave.training.config import TrainingConfig

SCORED_AT_ONCE = 64
"""Windows in a message. Every party must cut them alike."""


class Clients:
    """`graph` turns the sensors' states into their embeddings, wherever that happens."""

    def __init__(
        self, config: TrainingConfig, windows: Windows, network: SensorNet, graph: Callable[[Tensor], Tensor] | None
    ) -> None:
        self._config = config
        self.windows = windows
        self._network = network
        self._graph = graph
        self._series = windows.series
        self.work = Counter(dict.fromkeys(("rounds", "validations", "steps", "chunks"), 0))
        """Also counts the `trained_windows` in the steps, and the `scored_windows` in the chunks."""

    def _changes(self, origins: np.ndarray, *, training: bool) -> Tensor:
        windows, extras = self.windows.inputs(origins, training=training)
        states = self._network.encode(windows)
        embeddings = [self._graph(states)] if self._graph else []
        return self.windows.in_common_units(self._network.decode(states, extras, *embeddings))

    def batches(self) -> Iterator[np.ndarray]:
        """Shuffled passes over the training steps. All clients draw the same, since a state needs its neighbours'."""
        origins = self._series.origins[self._series.origins < self._series.span.val_from - 1]
        rng = np.random.default_rng(self._config.seed_for(0, 0))
        size = min(self._config.training.batch_size or 1, len(origins))
        while True:
            yield from rng.permutation(origins)[: len(origins) // size * size].reshape(-1, size)

    def backward(self, origins: np.ndarray) -> float:
        """Add the gradients of all sensors' losses, the neighbours' included. Returns the own sensors' mean loss."""
        targets = self.windows.changes(origins, self._series.span.val_from)
        loss = self._config.task.loss(self._changes(origins, training=True), targets)
        if not loss.isfinite():
            raise RangeError("its loss is not a finite number")
        self.work.update(steps=1, trained_windows=len(origins))
        (loss / targets[0].numel()).backward()
        return loss.item() / max(int(targets.isfinite().sum()), 1)

    def forecasts(self, origins: np.ndarray) -> np.ndarray:
        """`[origins, sensors, horizon]`."""
        with torch.no_grad():
            chunks = np.split(origins, range(SCORED_AT_ONCE, len(origins), SCORED_AT_ONCE))
            changes = torch.cat([self._changes(chunk, training=False) for chunk in chunks], 2)
        self.work.update(chunks=len(chunks), scored_windows=len(origins))
        return self.windows.forecasts(origins, self._config.task.scores(changes))

    def validation(self) -> tuple[np.ndarray, np.ndarray]:
        """The origins with a forecast for a validation step, and their readings with a row for each sensor."""
        series = self._series
        chosen = (series.span.splits(series.predicted) == VAL).any(axis=1)
        return series.origins[chosen], by_sensor(series.truth(VAL)[chosen])


def by_sensor(forecasts: np.ndarray) -> np.ndarray:
    return forecasts.transpose(1, 0, 2).reshape(forecasts.shape[1], -1)
