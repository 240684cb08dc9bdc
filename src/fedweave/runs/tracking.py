"""Hands a run's figures to trackers: each round's as it ends, and the rest with the result."""

import logging
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from fedweave.errors import InputError
from fedweave.progress import Progress, RoundProgress, quiet
from fedweave.report.scope import judged
from fedweave.store.result import RESULT_FORMAT, Result

_FIGURES = ("train_loss", "validation_loss", "validation_metric")
_log = logging.getLogger("fedweave")


class Tracker(ABC):
    """A place for figures. It gets nothing that `result.json` lacks, apart from the curves of further stages."""

    def open(self, name: str) -> None:  # noqa: B027
        """Before a run's first round. `name` is that of its folder."""

    @abstractmethod
    def log(self, step: int, figures: Mapping[str, float]) -> None:
        """By names such as "training/validation_loss" and "test/federated/auc". The step is the round."""

    def close(self, result: Result | None) -> None:  # noqa: B027
        """There is no result if the run failed or was stopped."""


class Tracking(RoundProgress):
    """Opens the trackers. One that fails later is dropped with a warning, so that it costs no run.

    Args:
        strict: raise `InputError` in place of that warning.
    """

    def __init__(
        self,
        trackers: Sequence[Tracker],
        out: Path | None,
        progress: Progress = quiet,
        warn: Callable[[str], None] | None = None,
        *,
        strict: bool = False,
    ) -> None:
        self._strict = strict
        self._trackers: list[Tracker] = []
        self._progress = progress
        self._warn = warn or _log.warning
        self._has_seen_rounds = False
        name = out.resolve().name if out else f"{datetime.now():%Y%m%d-%H%M%S-%f}"
        with self.closed_on_failure():
            for tracker in trackers:
                tracker.open(name)
                self._trackers.append(tracker)

    def __call__(self, stage: str, done: int, total: int) -> None:
        self._progress(stage, done, total)

    def _tell(self, call: Callable[[Tracker], None]) -> None:
        for tracker in list(self._trackers):
            try:
                call(tracker)
            except Exception as error:
                self._trackers.remove(tracker)
                problem = f"{type(tracker).__name__} failed ({error!s:.200})"
                if self._strict:
                    raise InputError(problem) from error
                self._warn(f"{problem}, and gets no more figures; send them afterwards with fedweave track")

    def _log(self, title: str, step: int, figures: Mapping[str, Any]) -> None:
        known = {name: one for name, one in figures.items() if one is not None and math.isfinite(one)}
        if known:
            self._tell(lambda tracker: tracker.log(step, {f"{title}/{name}": float(known[name]) for name in known}))

    def note_round(self, stage: str, number: int, figures: Sequence[float | None]) -> None:
        self._has_seen_rounds = True
        self._log(stage, number, dict(zip(_FIGURES, figures, strict=True)))

    @contextmanager
    def closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._tell(lambda tracker: tracker.close(None))
            raise

    def finish(self, result: Result) -> None:
        """Adds the baselines' curves, and the job's own where a party led the rounds."""
        for title, curve in result.curves.items():
            if self._has_seen_rounds and title in ("federated", "refit"):
                continue
            for number, figures in enumerate(zip(*(getattr(curve, name) for name in _FIGURES), strict=False)):
                self._log(
                    "training" if title == "federated" else title, number, dict(zip(_FIGURES, figures, strict=True))
                )
        best = result.curves["federated"].best_round if "federated" in result.curves else 0
        for arm, metrics in judged(result).test.items():
            self._log(f"test/{arm}", best, metrics)
        self._tell(lambda tracker: tracker.close(result))


def track(run: str | os.PathLike[str], trackers: Sequence[Tracker]) -> None:
    """Send the figures of a finished run, also of one across machines.

    Raises:
        InputError: if `run` has no result, or a tracker fails.
    """
    path = Path(run) / "result.json"
    try:
        result = Result.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{path}: is missing or damaged; name the folder of a finished run") from None
    if result.format > RESULT_FORMAT:
        raise InputError(f"{path}: is of format {result.format}, which needs a later fedweave; upgrade")
    tracking = Tracking(trackers, Path(run), strict=True)
    with tracking.closed_on_failure():
        tracking.finish(result)
