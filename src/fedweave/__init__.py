"""Federated learning on graphs, from each party's own files.

>>> import fedweave
>>> result = fedweave.run("job.toml", out="run", compare=True)  # doctest: +SKIP
>>> result.headline.test["federated"][result.metric]  # doctest: +SKIP

Names are imported on first use, so that the command starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

from fedweave.errors import FedweaveError, InputError
from fedweave.version import __version__

if TYPE_CHECKING:
    from fedweave.job.files import load_job
    from fedweave.job.job import Job
    from fedweave.runs.align import align
    from fedweave.runs.check import check
    from fedweave.runs.demo import demo
    from fedweave.runs.explain import explain
    from fedweave.runs.exporting.export import export
    from fedweave.runs.generate import generate
    from fedweave.runs.init import init
    from fedweave.runs.predict import predict
    from fedweave.runs.predictor import Predictor, load_predictor
    from fedweave.runs.run import run
    from fedweave.runs.split import split
    from fedweave.runs.sweep import sweep
    from fedweave.runs.trackers import MLflow, TensorBoard
    from fedweave.runs.tracking import Tracker, track
    from fedweave.store.result import Result

_HOMES = {
    "Job": "job.job",
    "load_job": "job.files",
    "Result": "store.result",
    "export": "runs.exporting.export",
    "Predictor": "runs.predictor",
    "load_predictor": "runs.predictor",
    "MLflow": "runs.trackers",
    "TensorBoard": "runs.trackers",
    "Tracker": "runs.tracking",
    "track": "runs.tracking",
    **{
        name: f"runs.{name}"
        for name in ("align", "check", "demo", "explain", "generate", "sweep", "init", "predict", "run", "split")
    },
}

__all__ = [
    "FedweaveError",
    "InputError",
    "Job",
    "MLflow",
    "Predictor",
    "Result",
    "TensorBoard",
    "Tracker",
    "__version__",
    "align",
    "check",
    "demo",
    "explain",
    "export",
    "generate",
    "init",
    "load_job",
    "load_predictor",
    "predict",
    "run",
    "split",
    "sweep",
    "track",
]


def __getattr__(name: str) -> Any:
    if name == "nn":
        return importlib.import_module("fedweave.nn")
    if name not in _HOMES:
        raise AttributeError(f"module 'fedweave' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fedweave.{_HOMES[name]}"), name)
