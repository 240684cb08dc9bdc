"""Each party's Shapley value in a vertical job, from the trained model.

A coalition is worth the validation metric of the model when only its parties' inputs are known, and the others' are
taken to be average (Covert et al., 2020). The holder works it out, and tells each party its own value.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.errors import RefusalError
from fedweave.tasks.shapley import Coalition, is_exact, share_out, worths
from fedweave.training.config import TrainingConfig

VALUES = "own contribution"

Outputs = Callable[[Sequence[str]], Tensor]
"""The model's, for the validation rows, when only these parties are present."""


def require_validation(config: TrainingConfig, val: np.ndarray) -> None:
    if config.job.report.contributions and not len(val):
        raise RefusalError("report.contributions: the parties are valued on validation rows; set training.validation")


def _note(config: TrainingConfig, found: dict[str, Any]) -> None:
    config.findings[
        f"contributions to {found['holder']}" if "contributions" in config.findings else "contributions"
    ] = found


def value_parties(link: Link, config: TrainingConfig, players: Sequence[str], outputs: Outputs, y: np.ndarray) -> None:
    """The holder's side."""
    task = config.task
    budget = config.job.report.coalitions
    found = dict[str, Any]()

    def worth(coalitions: Sequence[Coalition]) -> list[float]:
        metrics = []
        losses = []
        for coalition in coalitions:
            own = outputs([players[player] for player in sorted(coalition)]).cpu()
            metrics.append(task.metrics(task.scores(own), y)[task.metric])
            losses.append(task.loss(own, torch.from_numpy(y)).item() / len(y))
        values, ends = worths(task, coalitions, metrics, losses)
        found.update(ends)
        return values

    parties = share_out(len(players), worth, budget, np.random.default_rng(config.seed)).by_name(players)
    found |= {"holder": link.name, "exact": is_exact(len(players), budget)}
    _note(config, found | {"parties": parties})
    for party in (party for party in players if party != link.name):
        # The holder's metrics stay with it.
        link.send(party, Kind.UPDATE, VALUES, found | {"start": None, "end": None, "parties": {party: parties[party]}})


def be_valued(link: Link, config: TrainingConfig, holder: str) -> None:
    _note(config, link.recv(holder, VALUES))
