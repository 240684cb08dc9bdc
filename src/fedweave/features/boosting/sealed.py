"""Vertical jobs whose trees are grown on shares."""

from typing import Any

from fedweave.core.feature import Suited
from fedweave.core.roles import Roles
from fedweave.core.vertical.sealed.feature import SealedMember, SealedVertical, SealedVerticalRoles
from fedweave.data.schema import Schema
from fedweave.data.shape import Shape
from fedweave.features.boosting.reasons import ReasonedTrees
from fedweave.tasks import Task


class _Member(SealedMember):
    model_type = ReasonedTrees


class _Roles(SealedVerticalRoles):
    member = _Member


class SealedVerticalTrees(SealedVertical):
    @property
    def roles(self) -> Roles:
        return _Roles()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        """Each holder's task has its own metric."""
        usual = {"model.depth": 4, "model.bins": 16, "model.l2": 10.0, "training.learning_rate": 0.2}
        return usual | {"training.metric": None}

    def suits(self, shape: Shape) -> Suited:
        return self.suits_trees(shape)
