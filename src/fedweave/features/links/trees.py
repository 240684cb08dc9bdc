"""Boosted trees on an edge's own columns, and on the columns and the edges of its two ends. No label is an input."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fedweave.core.feature import Suited
from fedweave.core.roles import Roles
from fedweave.core.tree_roles import TreeRoles, unsuited_graph, usual_growth
from fedweave.data.aggregates import input_names, inputs
from fedweave.data.derived import derive
from fedweave.data.edge_list import relation_parts
from fedweave.data.layout import Summary, summarise
from fedweave.data.network import RELATIONS
from fedweave.data.node_views import part_name
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.shape import Shape
from fedweave.data.splits import TRAIN, VAL
from fedweave.features.links.data import SUMMARY
from fedweave.features.links.edge_classification import EdgeClassification
from fedweave.features.links.pairs import EDGE, history, measured, pairs_of
from fedweave.features.links.trainer import as_in_training
from fedweave.settings.base import Settings
from fedweave.settings.tables import Party
from fedweave.tasks import Task
from fedweave.training.config import TrainingConfig

_DIRECTED_HISTORY = ("out of the source", "into the source", "out of the target", "into the target")
_PLAIN_HISTORY = ("of the lesser end", "of the greater end") * 2


def _keys(config: TrainingConfig) -> Party:
    return config.job.party(next(iter(config.job.parties)))


def _node_parts(schema: Schema) -> list[str]:
    return sorted(schema.parts.keys() - {SUMMARY})


def _summary_names(schema: Schema, *, timed: bool) -> list[str]:
    """With a time there are none, since they would take in later edges."""
    summary = schema.parts.get(SUMMARY)
    return list(summary.kinds) if summary and not timed else []


def relation_names(schema: Schema) -> list[str]:
    return [" ".join(filter(None, ("relation", *relation_parts(key)))) for key in schema.facts[RELATIONS]]


def node_column_names(schema: Schema, *, timed: bool) -> list[str]:
    of_tables = [f"{name} in {part}" for part in _node_parts(schema) for name in input_names(schema.parts[part])]
    return [*of_tables, *_summary_names(schema, timed=timed)]


def history_names(*, directed: bool) -> list[str]:
    ways = (*(_DIRECTED_HISTORY if directed else _PLAIN_HISTORY), "of the pair", "of the pair reversed")
    return [f"{what} of earlier edges {way}" for way in ways for what in ("number", "recency")]


def node_columns(schema: Schema, data: PartyData) -> Iterator[np.ndarray]:
    """Over all nodes. A far node has gaps in those of the node tables, like a node of another type."""
    pairs = pairs_of(data)
    nodes = pairs.nodes
    parts = [part_name(kind) for kind in nodes.kind.names.to_pylist()]
    for name in _node_parts(schema):
        features = schema.parts[name]
        values = np.full((len(nodes), len(input_names(features))), np.nan, np.float32)
        own = nodes.kind.translate(np.array([part == name for part in parts]), False) & ~nodes.far
        if own.any():
            values[own] = inputs(features, data.parts[name].columns)[nodes.place[own]]
        yield from values.T
    names = _summary_names(schema, timed=pairs.ends.time is not None)
    if names:
        seen = (pairs.marks.role == EDGE) & pairs.marks.first
        numbers = {name: values[seen] for name, values in pairs.numbers.items()}
        derived = derive(pairs.ends.take(seen), numbers, len(nodes), directed=pairs.directed)
        yield from (derived[name].values if name in derived else np.full(len(nodes), np.nan) for name in names)


def counted_once(job: Settings, data: PartyData) -> np.ndarray:
    """Two parties may list an edge, and draw lots for it."""
    return measured(pairs_of(data).marks, together=len(job.parties) > 1)


def summary_of_counted(job: Settings, data: PartyData) -> Summary:
    summary = summarise(as_in_training(data) if data.keys.time else data, job.privacy.min_count)
    train, val = (int(np.sum(data.rows(split) & counted_once(job, data))) for split in (TRAIN, VAL))
    return summary.model_copy(update={"sizes": summary.sizes.model_copy(update={"train": train, "val": val})})


class EdgeTreeRoles(TreeRoles):
    def derived_names(self, config: TrainingConfig) -> Sequence[str]:
        schema = config.schema
        keys = _keys(config)
        ends = ("the source", "the target") if keys.directed else ("the lesser end", "the greater end")
        of_ends = [f"{name} of {end}" for name in node_column_names(schema, timed=bool(keys.time)) for end in ends]
        return [*relation_names(schema), *of_ends, *(history_names(directed=keys.directed) if keys.time else ())]

    def derived(self, config: TrainingConfig, data: PartyData) -> Sequence[np.ndarray]:
        pairs = pairs_of(data)
        sides = pairs.sides
        relations = config.schema.facts[RELATIONS]
        found = list((np.arange(len(relations))[:, None] == pairs.ends.numbered(relations)).astype(np.float32))
        for column in node_columns(config.schema, data):
            # Sorting puts a gap last, so an edge without a direction scores alike whichever way it is written.
            found.extend(column[sides] if pairs.directed else np.sort(column[sides], axis=0))
        if pairs.ends.time is not None:
            seen = (pairs.marks.role == EDGE) & pairs.marks.first
            found.extend(history(sides, pairs.ends.time, seen, directed=pairs.directed).T)
        return found

    def counted(self, job: Settings, data: PartyData) -> np.ndarray:
        return counted_once(job, data)

    def summarise(self, job: Settings, data: PartyData) -> Summary:
        return summary_of_counted(job, data)


class EdgeTrees(EdgeClassification):
    @property
    def roles(self) -> Roles:
        return EdgeTreeRoles()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return usual_growth(self.job, train_rows)

    def suits(self, shape: Shape) -> Suited | None:
        """A network also reads the labels of the edges nearby, and no shape tells what those are worth."""
        return unsuited_graph(shape)
