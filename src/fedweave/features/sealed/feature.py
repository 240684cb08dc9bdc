"""Node classification and regression on shares."""

from collections.abc import Iterator
from typing import Any

from fedweave.core.feature import Suited
from fedweave.core.labelled import LabelledNodes
from fedweave.core.roles import Roles
from fedweave.core.sealed_roles import too_few_outside
from fedweave.data.layout import Layout
from fedweave.data.schema import Schema
from fedweave.data.shape import Shape
from fedweave.features.sealed.linear import LinearRoles
from fedweave.features.sealed.trees import TreeRoles
from fedweave.tasks import Task
from fedweave.training.sealed.shared_columns import MOST_COLUMNS, usual_sealed_growth

_MOST_OUTPUTS = 12
_FEWEST_ROWS = 100
"""For each output."""


class _SealedNodes(LabelledNodes):
    def layout_problems(self, layout: Layout) -> Iterator[str]:
        yield from super().layout_problems(layout)
        yield from too_few_outside(layout, self.job.privacy.min_count)


class SealedLinear(_SealedNodes):
    @property
    def roles(self) -> Roles:
        return LinearRoles()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return {"model.l2": 0.2}


class SealedTrees(_SealedNodes):
    @property
    def roles(self) -> Roles:
        return TreeRoles()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return usual_sealed_growth(schema, train_rows)

    def suits(self, shape: Shape) -> Suited:
        """A trial would open two models, so the shape alone decides."""
        if shape.columns > MOST_COLUMNS:
            return Suited(False, f"the nodes have {shape.columns:,} features, which a linear model keeps sparse")
        if shape.outputs > _MOST_OUTPUTS:
            return Suited(False, f"boosted trees would need {shape.outputs:,} trees in each round")
        if shape.columns and shape.train < _FEWEST_ROWS * shape.outputs:
            return Suited(False, f"{shape.train:,} labelled nodes are too few for boosted trees")
        return Suited(True, "the nodes have a few columns, like a table")

    def layout_problems(self, layout: Layout) -> Iterator[str]:
        yield from super().layout_problems(layout)
        width = sum(len(one.numbers) + len(one.listed) for one in (layout, *layout.parts.values()))
        if width > 2 * MOST_COLUMNS:
            yield (
                f"model.name: the nodes have {width:,} features, and trees on shares take up to {2 * MOST_COLUMNS}; "
                'use "linear", which keeps them sparse'
            )
