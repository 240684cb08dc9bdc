"""The trackers for TensorBoard and MLflow."""

import json
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedweave.errors import InputError
from fedweave.extras import require_extra
from fedweave.runs.tracking import Tracker
from fedweave.store.result import Result

_SECONDS_BETWEEN_BATCHES = 2.0
_LONGEST_PARAMETER = 500
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",  # Or it reports to its makers once it is loaded.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # Or a server that is down holds the rounds up for minutes.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


class TensorBoard(Tracker):
    """Writes event files into a folder of the run's name under `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        require_extra("TensorBoard", "tensorboard", "tensorboard")
        self._folder = Path(folder).absolute()

    def open(self, name: str) -> None:
        from tensorboard.summary import Writer

        try:
            (self._folder / name).mkdir(parents=True, exist_ok=True)
            self._writer = Writer(str(self._folder / name))
        except OSError as error:
            raise InputError(f"{self._folder}: cannot hold TensorBoard's files ({error}); name another") from None

    def log(self, step: int, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def close(self, result: Result | None) -> None:
        self._writer.close()


def _parameters(result: Result) -> dict[str, str]:
    """Without `[data]`, which names columns."""
    keys = {key: result.settings.get(key) for key in ("task", "setting", "seed")}
    for table in ("model", "training", "privacy"):
        keys |= {f"{table}.{key}": value for key, value in result.settings.get(table, {}).items()}
    keys |= {"model_version": result.model_version}
    texts = {key: one if isinstance(one, str) else json.dumps(one) for key, one in keys.items() if one is not None}
    return {key: text[:_LONGEST_PARAMETER] for key, text in texts.items()}


class MLflow(Tracker):
    """Makes a run of the run's name at a tracking server, or in a database such as `sqlite:///mlflow.db`.

    Args:
        experiment: by default `MLFLOW_EXPERIMENT_NAME`, or else "fedweave".
    """

    def __init__(self, uri: str, experiment: str | None = None) -> None:
        require_extra("MLflow", "mlflow", "mlflow")
        self._uri = uri
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "fedweave"

    def open(self, name: str) -> None:
        for variable, value in _MLFLOW_DEFAULTS.items():
            os.environ.setdefault(variable, value)
        from mlflow import MlflowClient

        try:
            self._client = MlflowClient(self._uri)
            found = self._client.get_experiment_by_name(self._experiment)
            experiment = found.experiment_id if found else self._client.create_experiment(self._experiment)
            self._run = self._client.create_run(experiment, run_name=name).info.run_id
        except Exception as error:  # Those of its database drivers too.
            raise InputError(
                f"MLflow cannot begin a run ({error!s:.200}); name a tracking server that is up, "
                "or a database such as sqlite:///mlflow.db"
            ) from None
        self._waiting: list[Any] = []
        self._sent = time.monotonic()

    def _send(self) -> None:
        self._client.log_batch(self._run, self._waiting)
        self._waiting = []
        self._sent = time.monotonic()

    def log(self, step: int, figures: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = round(time.time() * 1000)
        self._waiting += [Metric(re.sub(r"[^\w/. -]", "", name), one, now, step) for name, one in figures.items()]
        if time.monotonic() - self._sent > _SECONDS_BETWEEN_BATCHES:
            self._send()

    def close(self, result: Result | None) -> None:
        from mlflow.entities import Param

        self._send()
        if result:
            self._client.log_batch(self._run, params=[Param(*pair) for pair in _parameters(result).items()])
        self._client.set_terminated(self._run, "FINISHED" if result else "FAILED")
