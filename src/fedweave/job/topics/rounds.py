"""The rounds of training: strategies, who takes part, and what is sent."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fedweave.job.section import Count, Effect, Names, Section

if TYPE_CHECKING:
    from fedweave.job.job import Job


class Training(Section):
    strategy: Literal["gradient", "fedavg", "gossip"] | None = None
    local_steps: Count | None = None
    peer_graph: list[Annotated[Names, Field(min_length=2, max_length=2)]] = []

    @property
    def strategy_name(self) -> str:
        """A peer graph implies gossip, and local steps without one imply FedAvg."""
        return self.strategy or (
            "gossip" if self.peer_graph else "fedavg" if (self.local_steps or 1) > 1 else "gradient"
        )


class Privacy(Section):
    pass


class Simulation(Section):
    """The conditions that a local run imitates."""


def _peers(job: "Job") -> Iterator[str]:
    pairs, gossips = job.training.peer_graph, job.training.strategy_name == "gossip"
    if gossips != bool(pairs) or (gossips and job.topology != "peers"):
        yield 'gossip needs topology = "peers", no other strategy, and training.peer_graph, as in [["a", "b"]]'
    elif odd := [pair for pair in pairs if len(set(pair) & job.parties.keys()) < 2]:
        yield f"training.peer_graph: {odd[0]} must name two different parties of the job"
    elif gossips:
        reached = set(pairs[0])
        while more := {name for pair in pairs if reached & set(pair) for name in pair} - reached:
            reached |= more
        if apart := [name for name in job.parties if name not in reached]:
            yield f"training.peer_graph: no path leads from {pairs[0][0]} to {', '.join(apart)}; add a pair"


def conflicts(job: "Job") -> Iterator[str]:
    if job.training.strategy_name == "gradient" and (job.training.local_steps or 1) > 1:
        yield 'training.local_steps: the "gradient" strategy takes none; set training.strategy = "fedavg"'
    yield from _peers(job)


def effects(job: "Job") -> Iterator[Effect]:
    if job.topology == "peers":
        yield Effect('topology = "peers"', needs_everyone=True)
    if not job.privacy.secure_aggregation:
        yield Effect("privacy.secure_aggregation = false", needs_everyone=True)


def baseline(job: "Job") -> dict[str, Any]:
    """With no one to gossip with, local steps are FedAvg's."""
    return {"training.strategy": "fedavg"} if job.training.strategy_name == "gossip" else {}
