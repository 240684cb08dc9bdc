"""Vertical jobs whose linear model, or scorecard, is solved on shares."""

from typing import Any

from fedweave.core.feature import Suited
from fedweave.core.roles import Roles
from fedweave.core.vertical.sealed.feature import SealedMember, SealedVertical, SealedVerticalRoles
from fedweave.data.schema import Schema
from fedweave.data.shape import Shape
from fedweave.features.vertical_linear.feature import Scorecards
from fedweave.features.vertical_linear.reasons import ReasonedLinear, ScorecardAttribution
from fedweave.features.vertical_linear.sealed_scorecard import SealedScorecard
from fedweave.settings.sealed import USUAL_RIDGE
from fedweave.tasks import Task


class _Linear(SealedMember):
    model_type = ReasonedLinear


class _Scorecard(SealedMember):
    model_type = SealedScorecard


class _LinearRoles(SealedVerticalRoles):
    member = _Linear


class _ScorecardRoles(SealedVerticalRoles, ScorecardAttribution):
    member = _Scorecard


class SealedVerticalLinear(Scorecards, SealedVertical):
    @property
    def roles(self) -> Roles:
        return _ScorecardRoles() if self.job.model.scorecard else _LinearRoles()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        bins = {"model.bins": 8} if self.job.model.scorecard else {}
        return {"model.l2": USUAL_RIDGE, "training.metric": None} | bins

    def suits(self, shape: Shape) -> Suited:
        trees = self.suits_trees(shape)
        return Suited(not trees.holds, trees.reason)
