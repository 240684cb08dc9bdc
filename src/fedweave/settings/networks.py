"""How a party's graph is read: types, derived features, counterparties and time."""

import datetime
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, Field

from fedweave.settings.section import Count, Names, Section, Text

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

MODEL_NAMES = ("rgcn",)

_NODE_TASKS = ("node-classification", "node-regression")
_EDGE_TASKS = ("edge-classification", "link-prediction")

Moment = Annotated[
    Text, BeforeValidator(lambda value: value.isoformat() if isinstance(value, datetime.date) else value)
]


class DataKeys(Section):
    node_type: str | None = None
    edge_type: str | None = None
    label_type: Text | None = None
    ends: dict[str, Annotated[Names, Field(min_length=2, max_length=2)]] = {}
    derive: bool | None = None
    counterparties: bool = False
    time: str | None = None
    val_from: Moment | None = None
    test_from: Moment | None = None


class Model(Section):
    bases: Count | None = None


def _maps_types(source: Any) -> bool:
    """As opposed to a dict of columns, whose lists name no files."""

    def is_table(part: Any) -> bool:
        if isinstance(part, list | tuple):
            return bool(part) and isinstance(part[0], str | os.PathLike) and _names_a_table(os.fspath(part[0]))
        return isinstance(part, str | os.PathLike) or hasattr(part, "columns")

    return isinstance(source, Mapping) and bool(source) and all(map(is_table, source.values()))


def _names_a_table(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq", "*"))


def is_typed(job: "Settings") -> bool:
    """Whether some party's nodes or edges have types."""
    return any(
        party.node_type or party.edge_type or _maps_types(party.nodes) or _maps_types(party.edges)
        for party in map(job.party, job.parties)
    )


def _is_set(job: "Settings", key: str) -> bool:
    return any(getattr(job.party(name), key) for name in job.parties)


def beyond_plain(job: "Settings") -> str | None:
    """For messages: why a node task's graph is more than its rows and one matrix of edges, if it is."""
    reasons = {
        "a typed graph": is_typed(job),
        "data.counterparties": _is_set(job, "counterparties"),
        "data.time": _is_set(job, "time"),
        'model.name = "rgcn"': job.model.name == "rgcn",
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def hides_edges(job: "Settings") -> bool:
    """Whether a guarantee of privacy covers the edges, which derived features would give away."""
    return job.privacy.unit in ("edge", "node", "record")


def defaults(job: "Settings") -> dict[str, Any]:
    if job.task in _NODE_TASKS and (is_typed(job) or _is_set(job, "counterparties")):
        return {"model.name": "rgcn"}
    return {}


def _misplaced(job: "Settings") -> Iterator[str]:
    keys = ("node_type", "edge_type", "ends", "counterparties", "time", "val_from", "test_from")
    tasks: dict[str, tuple[str, ...]] = dict.fromkeys(keys, (*_NODE_TASKS, *_EDGE_TASKS))
    tasks |= {"label_type": _NODE_TASKS, "derive": (*_NODE_TASKS, "node-clustering", *_EDGE_TASKS)}
    for key in (key for key in tasks if job.task not in tasks[key] and _is_set(job, key)):
        yield f"data.{key}: {job.task} has no use for it; remove the key"
    if job.task == "node-clustering" and is_typed(job):
        yield "nodes, edges: node-clustering takes no typed graph; name one table for each"
    if job.model.bases and job.model.name != "rgcn":
        yield 'model.bases: only model.name = "rgcn" has any; remove the key'
    for party in map(job.party, job.parties):
        if not party.time and (party.val_from or party.test_from):
            yield "data.val_from and data.test_from are moments in a column; name that as data.time"
        if party.node_type and _maps_types(party.nodes):
            yield "data.node_type: the nodes already have a table for each type; remove the key"
        if party.label_type and not (party.node_type or _maps_types(party.nodes)):
            yield "data.label_type: the nodes have no types; name a table for each type, or set data.node_type"


def _node_rules(job: "Settings") -> Iterator[str]:
    model = job.model
    reason = beyond_plain(job)
    for key in ("counterparties", "time"):
        if len({bool(getattr(job.party(name), key)) for name in job.parties}) > 1:
            yield f"data.{key}: every party must have it, or none; set it once, under [data]"
    if hides_edges(job) and (cause := reason or ("data.derive" if _is_set(job, "derive") else None)):
        yield f'privacy.unit = "{job.privacy.unit}" has no guarantee with {cause}; remove one of the two'
    if reason is None:
        return
    if model.name == "boosted-trees":
        yield f'model.name: boosted-trees cannot be used with {reason}; use "rgcn" or "gcn"'
    others = {
        "model.knn": model.knn,
        "model.missing_neighbours": model.missing_neighbours,
        "privacy.shared_nodes": job.privacy.shared_nodes,
        "model.learned_edges": model.learned_edges,
    }
    yield from (f"{key}: cannot be used with {reason}; remove the key" for key in others if others[key])
    if _is_set(job, "time"):
        if job.cross_edges != "drop":
            yield (
                f'privacy.cross_edges = "{job.cross_edges}" would carry later nodes into earlier scores, since no '
                'party knows the times of the others\' nodes; use "drop" with data.time'
            )
        if model.name == "nodeformer" and model.attention:
            yield "model.name: nodeformer attends to later nodes too; use another model with data.time"
    elif job.cross_edges == "exact":
        yield f'privacy.cross_edges = "exact" would not equal pooled training with {reason}; use "drop" or "scores"'


def conflicts(job: "Settings") -> Iterator[str]:
    yield from _misplaced(job)
    if job.task in _NODE_TASKS or job.task == "node-clustering":
        yield from _node_rules(job)
