"""One of each thing that a package can add to fedweave. `pyproject.toml` registers them."""

import numpy as np
import torch
from torch import nn

from fedweave.extend import COORDINATOR, FedAvg, Finding, Kind, NotApplicableError, Protocol, Regression, Tally


class Gated(nn.Module):
    """A model: it takes the widths of its input and output."""

    def __init__(self, in_channels, out_channels, width=16):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(in_channels, 2 * width), nn.GLU(), nn.Linear(width, out_channels))

    def forward(self, x):
        return self.layers(x)


class UpperQuantile(Regression):
    """A task: predict the value that nine labels in ten stay under."""

    LEVEL = 0.9
    metric_names = ("pinball", "coverage")
    sign = -1

    def __init__(self, labels, training):
        super().__init__(labels, training)
        self.metric = "pinball"

    def loss(self, outputs, y):
        targets = ((y - y.new_tensor(self.means)) / y.new_tensor(self.deviations)).to(outputs)
        over = (targets - outputs)[~y.isnan()]
        return torch.maximum(self.LEVEL * over, (self.LEVEL - 1) * over).sum()

    def tallies(self, scores, y, *, exact):
        """Sums over rows, which the parties can add up securely."""
        over = (y - scores)[:, 0]
        values = np.stack([np.ones(len(y)), np.maximum(self.LEVEL * over, (self.LEVEL - 1) * over), over <= 0], axis=1)
        return {"sums": Tally(np.broadcast_to(np.arange(3), values.shape), np.nan_to_num(values), (3,))}

    def measure(self, totals):
        rows, pinball, covered = totals["sums"].tolist()
        return {"pinball": pinball / rows, "coverage": covered / rows} if rows else dict.fromkeys(self.metric_names)


class Momentum(FedAvg):
    """A strategy: FedAvg, with momentum at the coordinator."""

    def __init__(self, training, beta=0.5):
        super().__init__(training)
        self.beta = beta

    def step(self, state, mean, share):
        state["velocity"] = self.beta * state.get("velocity", 0.0) + mean
        state["parameters"] += state["velocity"]


class Relay(Protocol):
    """A protocol: a running sum passes from party to party, so that the coordinator gets one message a round.

    Nothing is masked. A party can work out the update of the one before it, and the job has to declare that.
    """

    TAG = "running sum of updates"

    def party(self, link, this, update):
        chain = [*link.parties, COORDINATOR]
        place = chain.index(link.name)
        so_far = link.recv(chain[place - 1], self.TAG)["sum"] if place else 0.0
        link.send(chain[place + 1], Kind.UPDATE, self.TAG, {"sum": so_far + update})

    def coordinator(self, link, this):
        return link.recv(link.parties[-1], self.TAG)["sum"]


def small_errors(scene):
    """An attack: take a row for a training row if the model's error on it is small."""
    if not scene.job.is_regression:
        raise NotApplicableError("it needs a numeric label")
    for attacker, victim in scene.pairs():
        errors = np.abs(scene.scores(victim) - scene.labels(victim))[:, 0]
        members, others = (errors[scene.rows(victim, split)] for split in ("train", "test"))
        yield Finding(
            attack="membership inference",
            source="the size of each error",
            role=attacker,
            victim=victim,
            measure="AUC",
            value=float((members[:, None] < others).mean()),
            baseline=0.5,
            baseline_is="a coin",
            margin=float(np.sqrt((1 / len(members) + 1 / len(others)) / 3)),
            cases=len(members) + len(others),
        )
