"""`fedweave track`, and the options that name trackers."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedweave
from fedweave.cli.terminal import say
from fedweave.errors import InputError

if TYPE_CHECKING:
    from fedweave.runs.tracking import Tracker

TensorBoard = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write the rounds' figures for TensorBoard under this folder.")
]
MLflow = Annotated[
    str | None, typer.Option(metavar="URI", help="Send them to MLflow: a server, or as in sqlite:///mlflow.db.")
]


def trackers(tensorboard: Path | None, mlflow: str | None) -> list["Tracker"]:
    found: list[Tracker] = [fedweave.TensorBoard(tensorboard)] if tensorboard else []
    return [*found, fedweave.MLflow(mlflow)] if mlflow else found


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run's folder, also one across machines.")],
    tensorboard: TensorBoard = None,
    mlflow: MLflow = None,
) -> None:
    """Send a finished run's curves and test figures to TensorBoard or MLflow."""
    chosen = trackers(tensorboard, mlflow)
    if not chosen:
        raise InputError("there is nowhere to send the figures; add --tensorboard DIR or --mlflow URI")
    fedweave.track(run, chosen)
    say(f"Sent the figures of {run}.")
