"""What the roles of both models share."""

from typing import Any

from fedweave.core.sealed_roles import SealedRoles
from fedweave.data.layout import Summary
from fedweave.data.node_views import present
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.features.sealed.graph import Graph
from fedweave.settings.base import Settings
from fedweave.training.config import TrainingConfig

_TIMED = "table that has the times"
_EDGES = "that of the edges"


def notes_of(config: TrainingConfig) -> dict[str, Any]:
    keys = config.job.party(next(iter(config.job.parties)))
    return {"directed": keys.directed, "timed": bool(keys.time)}


def later_view(schema: Schema, graph: Graph, data: PartyData | None) -> tuple[bool, PartyData | None]:
    """Where only edges have times, rows are scored from all edges. Returns whether that is so, and the data for it."""
    if schema.facts.get(_TIMED) != _EDGES:
        return False, data
    later = data and present(data)
    graph.seen_as(later)
    return True, later


class GraphRoles(SealedRoles):
    def summarise(self, job: Settings, data: PartyData) -> Summary:
        summary = super().summarise(job, data)
        if not data.keys.time:
            return summary
        timed = "that of the nodes" if data.content.latest is None else _EDGES
        return summary.model_copy(update={"facts": summary.facts | {_TIMED: timed}})
