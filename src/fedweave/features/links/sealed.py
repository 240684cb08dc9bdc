"""Edge classification on shares, by boosted trees or a linear model."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from fedweave.core.feature import Suited
from fedweave.core.roles import Roles
from fedweave.core.sealed_roles import ColumnRoles, Fitted, Margins, OpenModel, begin_linear, too_few_outside
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.shape import Shape
from fedweave.features.links.edge_classification import EdgeClassification
from fedweave.features.links.pairs import Memory, pairs_of
from fedweave.features.links.sealed_columns import EdgeColumns, EdgeView
from fedweave.features.links.trainer import MEMORY, memorise, recall
from fedweave.features.links.trees import counted_once, summary_of_counted
from fedweave.mpc import Mpc
from fedweave.settings.base import Settings
from fedweave.settings.sealed import USUAL_RIDGE
from fedweave.store.model import StoredModel
from fedweave.tasks import Task
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import TrainingConfig
from fedweave.training.sealed.boosting import opening_state
from fedweave.training.sealed.dense import solve_on_columns
from fedweave.training.sealed.objective import SealedObjective
from fedweave.training.sealed.open_trees import splits_by_column
from fedweave.training.sealed.shared_columns import (
    MOST_COLUMNS,
    OwnLabels,
    boost_on_columns,
    unsuited_to_sealed_trees,
    usual_sealed_growth,
)


def _table(mpc: Mpc, design: EdgeColumns, data: PartyData | None, memory: Memory | None) -> Margins:
    columns, counts = design.shared(mpc, data, memory)
    return Margins(columns, counts, np.arange(counts.get(mpc.name, 0)))


def _design(model: OpenModel) -> EdgeColumns:
    return EdgeColumns.stored(EdgeView(model.schema, model.notes), model.arrays)


class SealedEdgeRoles(ColumnRoles):
    def __init__(self, *, is_linear: bool) -> None:
        self._is_linear = is_linear

    def summarise(self, job: Settings, data: PartyData) -> Summary:
        return summary_of_counted(job, data)

    def _notes(self, config: TrainingConfig) -> dict[str, Any]:
        keys = config.job.party(next(iter(config.job.parties)))
        return {
            "directed": keys.directed,
            "timed": bool(keys.time),
            "labels": keys.label,
            "own labels": config.model.neighbour_labels,
            "seed": config.seed,
            "linear": self._is_linear,
        }

    def train(
        self,
        mpc: Mpc,
        config: TrainingConfig,
        layout: Layout,
        callbacks: Callbacks,
        data: PartyData | None,
        previous: StoredModel | None,
    ) -> Fitted:
        if self._is_linear:
            begin_linear(callbacks, previous)
        earlier = OpenModel.of(previous).arrays if previous else {}
        state = None if self._is_linear else opening_state(mpc, callbacks, earlier)
        view = EdgeView(config.schema, previous.notes if previous else self._notes(config))
        memory = memorise(config, data, links=False) if data else None
        own = OwnLabels.of(config, data, np.arange(len(data.ids)), counted_once(config.job, data)) if data else None
        callbacks.progress("sharing the edges and their ends", 0, 1)
        if state and state.arrays:
            design = EdgeColumns.stored(view, state.arrays)
        else:
            rows = sum(sizes.train for sizes in layout.sizes.values())
            design = EdgeColumns.agreed(mpc, view, data, memory, own and own.train, rows, config.privacy.min_count)
        table = _table(mpc, design, data, memory)
        arrays = design.arrays()
        if state is None:
            solution = solve_on_columns(mpc, config, layout, table.shared, table.counts, own, callbacks.progress)
            state = solution.state
            arrays |= {"weights": solution.opened(mpc), "base": SealedObjective.of(config).base}
            findings = {"columns": len(design.names)}
        else:
            bins = [config.model.bins or 0] * len(design.names)
            forest = boost_on_columns(
                mpc, config, layout, callbacks, state, arrays, table.shared, table.counts, bins, own
            )
            arrays = arrays | forest.arrays()
            findings = splits_by_column(forest, design.names)
        model = OpenModel(config.schema, arrays, view.notes)
        own_notes = {MEMORY: memory.as_notes()} if memory else {}
        return Fitted(model, state, self.applied(mpc, model, table), findings, own_notes)

    def columns(self, mpc: Mpc, model: OpenModel, data: PartyData | None, own_notes: Mapping[str, Any]) -> Margins:
        return _table(mpc, _design(model), data, recall(own_notes, data) if data else None)

    def column_names(self, model: OpenModel) -> list[str]:
        return _design(model).names


class _SealedEdges(EdgeClassification):
    def exposed_ids(self, data: PartyData) -> pa.Array:
        nodes = pairs_of(data).nodes
        return nodes.ids.filter(nodes.listed)

    def layout_problems(self, layout: Layout) -> Iterator[str]:
        yield from super().layout_problems(layout)
        yield from too_few_outside(layout, self.job.privacy.min_count)
        width = sum(len(one.numbers) + len(one.listed) for one in (layout, *layout.parts.values()))
        if width > 2 * MOST_COLUMNS:
            yield (
                f"the edges and their ends have {width:,} features, and a sealed job takes up to {2 * MOST_COLUMNS}; "
                "list some under data.ignore"
            )


class SealedEdgeLinear(_SealedEdges):
    @property
    def roles(self) -> Roles:
        return SealedEdgeRoles(is_linear=True)

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return {"model.l2": USUAL_RIDGE}


class SealedEdgeTrees(_SealedEdges):
    @property
    def roles(self) -> Roles:
        return SealedEdgeRoles(is_linear=False)

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return usual_sealed_growth(schema, train_rows)

    def suits(self, shape: Shape) -> Suited:
        reason = unsuited_to_sealed_trees(shape, "edges")
        return Suited(False, reason) if reason else Suited(True, "an edge and its ends are like a row of a table")
