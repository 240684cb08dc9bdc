"""Node classification and regression on shares."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from fedweave.core.feature import Suited
from fedweave.core.labelled import LabelledNodes
from fedweave.core.roles import Roles
from fedweave.core.sealed_roles import too_few_outside
from fedweave.data import monotone
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.shape import Shape
from fedweave.features.sealed.attribution import AttributedLinearRoles
from fedweave.features.sealed.trees import TreeRoles
from fedweave.settings.sealed import USUAL_RIDGE
from fedweave.tasks import Task
from fedweave.training.sealed.shared_columns import MOST_COLUMNS, unsuited_to_sealed_trees, usual_sealed_growth


class _SealedNodes(LabelledNodes):
    def exposed_ids(self, data: PartyData) -> pa.Array:
        return (data.history or data.content).network.ids

    def layout_problems(self, layout: Layout) -> Iterator[str]:
        yield from super().layout_problems(layout)
        yield from too_few_outside(layout, self.job.privacy.min_count)


class SealedLinear(_SealedNodes):
    @property
    def roles(self) -> Roles:
        return AttributedLinearRoles()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return {"model.l2": USUAL_RIDGE}


class SealedTrees(_SealedNodes):
    @property
    def roles(self) -> Roles:
        return TreeRoles()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return usual_sealed_growth(schema, train_rows)

    def suits(self, shape: Shape) -> Suited:
        reason = unsuited_to_sealed_trees(shape, "nodes")
        return Suited(False, reason) if reason else Suited(True, "the nodes have a few columns, like a table")

    def layout_problems(self, layout: Layout) -> Iterator[str]:
        yield from super().layout_problems(layout)
        yield from monotone.layout_problems(self.job.model.monotone, layout)
        width = sum(len(one.numbers) + len(one.listed) for one in (layout, *layout.parts.values()))
        if width > 2 * MOST_COLUMNS:
            yield (
                f"model.name: the nodes have {width:,} features, and trees on shares take up to {2 * MOST_COLUMNS}; "
                'use "linear", which keeps them sparse'
            )
