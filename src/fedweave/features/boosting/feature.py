"""Jobs whose model is boosted trees, over the rows of all parties or over their columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fedweave.core.feature import Suited
from fedweave.core.roles import Roles
from fedweave.core.row_feature import Rows
from fedweave.core.tree_roles import TreeRoles, usual_growth
from fedweave.core.vertical.feature import RiskModels
from fedweave.core.vertical.members import VerticalRoles, plan_of
from fedweave.core.vertical.parts import PartMember
from fedweave.core.vertical.session import Session
from fedweave.data import monotone
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.shape import Shape
from fedweave.features.boosting.reasons import AdditiveTrees
from fedweave.tasks import Task

_MOST_HISTOGRAMS = 1000
"""Columns times trees in a round, up to which a job that names no model gets trees."""


class _Member(PartMember):
    def part(self, session: Session, rows: np.ndarray) -> AdditiveTrees:
        return AdditiveTrees(session)


class VerticalTreeRoles(VerticalRoles):
    member = _Member


class HorizontalTrees(Rows):
    @property
    def roles(self) -> Roles:
        return TreeRoles()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return usual_growth(self.job, schema.labels.repeated(train_rows))

    def layout_problems(self, layout: Layout) -> Iterator[str]:
        yield from super().layout_problems(layout)
        yield from monotone.layout_problems(self.job.model.monotone, layout)

    def suits(self, shape: Shape) -> Suited:
        histograms = shape.columns * shape.outputs
        if histograms > _MOST_HISTOGRAMS:
            return Suited(False, f"boosted trees would send {histograms:,} histograms for each node of a round's trees")
        return Suited(True, "the data is a table, on which trees usually do best")


class VerticalTrees(RiskModels):
    @property
    def roles(self) -> Roles:
        return VerticalTreeRoles()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        """Each holder's task has its own metric."""
        return {"model.bins": 32, "model.l2": 10.0, "training.learning_rate": 0.3, "training.metric": None}

    def suits(self, shape: Shape) -> Suited:
        return Suited(True, "it runs under Paillier's encryption, and on tables trees usually do best")

    def together(self, parties: Mapping[str, PartyData], layout: Layout) -> Iterator[str]:
        yield from super().together(parties, layout)
        plan = plan_of(layout)
        for holder in plan.holders:
            if self.job.model.own_trees and holder not in plan.providers:
                yield f"model.own_trees: {holder} has no column of its own; remove the key"

    def label_leak(self) -> str:
        return "the rows that share a node of a tree mostly share a label, and the other parties see those rows"
