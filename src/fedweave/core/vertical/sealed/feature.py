"""Vertical jobs on shares, and their roles."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fedweave.comm.link import Link
from fedweave.core.alerts import alert_column, ranked
from fedweave.core.feature import Suited
from fedweave.core.vertical.feature import RiskModels
from fedweave.core.vertical.members import VerticalRoles, be_valued, own_schema, share_worths
from fedweave.core.vertical.parts import PartMember
from fedweave.core.vertical.sealed.own import Own
from fedweave.core.vertical.sealed.part import SealedPart
from fedweave.core.vertical.sealed.reasons import Asked, ReasonedPart
from fedweave.core.vertical.session import Labels, Session, follow_steps
from fedweave.data.party import PartyData
from fedweave.data.shape import Shape
from fedweave.data.splits import TRAIN, VAL
from fedweave.progress import Progress
from fedweave.protocols.alignment import Plan
from fedweave.settings.base import Settings
from fedweave.tasks.shapley import Coalition, share_out
from fedweave.training.resuming import Resumption
from fedweave.training.sealed.shared_columns import unsuited_to_sealed_trees


def _players(plan: Plan) -> list[str]:
    return sorted(plan.providers)


def _be_measured(job: Settings, plan: Plan, part: SealedPart) -> None:
    """Any role but the holder goes through the same coalitions, and learns nothing of their worth."""
    players = _players(plan)

    def worth(coalitions: Sequence[Coalition]) -> list[float]:
        return [0.0] * len(part.losses(players, coalitions))

    share_out(len(players), worth, job.report.coalitions, np.random.default_rng(job.seed))


class SealedMember(PartMember):
    needs_server = True
    model_type: ClassVar[type[SealedPart]]

    def part(self, session: Session, rows: np.ndarray) -> SealedPart:
        own = Own(len(rows), self.tables(rows), asked=self.data.asked[rows])
        on_graph = self.plan.has_edges
        return self.model_type(self.link, self.job, session.members, on_graph=on_graph, own=own, config=self.config)

    def reasons(self, model: Any, rows: np.ndarray) -> dict[int, list[str]] | None:
        if not isinstance(model, ReasonedPart):
            return None
        margins = model.results()
        column = alert_column(self.config)
        if margins is None or column is None:
            model.reasons(None)
            return None
        scores = self.scores(rows, self.config.outputs_of(model.calibrated(margins)))
        alerts, usual = ranked(self.config, scores, self.data.asked)
        places = np.zeros(len(scores), int)
        places[rows] = np.arange(len(rows))
        names = model.reasons(Asked(places[np.append(alerts, usual)], column))
        return dict(zip(alerts.tolist(), names, strict=True))

    def value(self, session: Session, model: Any, labels: Labels | None) -> None:
        players = _players(self.plan)
        if labels:
            losses = partial(model.losses, players)
            share_worths(self.link, self.config, players, lambda groups: ([None] * len(groups), losses(groups)))
        else:
            _be_measured(self.job, self.plan, model)
            be_valued(self.link, self.config, session.holder)


class SealedVerticalRoles(VerticalRoles):
    member: type[SealedMember]

    def uses_edges(self, job: Settings, data: PartyData) -> bool:
        return bool(data.edges.count)

    def serve_layers(
        self, link: Link, job: Settings, plan: Plan, holder: str, progress: Progress, resumption: Resumption
    ) -> None:
        """The dealer's part."""
        members = plan.members(holder)
        if members[1:]:
            part = self.member.model_type(link, job, members, on_graph=plan.has_edges, progress=progress)
            if "labels" in part.meet():
                part.resumption = resumption
                part.train(None)
                if job.report.contributions:
                    _be_measured(job, plan, part)
            if isinstance(part, ReasonedPart):
                part.results()
                part.reasons(None)
            part.outputs()
        follow_steps(link, job, holder, progress)


class SealedVertical(RiskModels):
    @property
    def unit(self) -> str:  # type: ignore[override]
        return "nodes" if "nodes" in self.job.spec.files().one_of else "rows"

    def shape(self, data: PartyData) -> Shape:
        """No name of a class is in it."""
        schema = own_schema(self.job, data)
        features = schema.features
        columns = len(features.kinds) + len(features.listed)
        classes = list(map(str, range(len((schema.labels.classes or [[]])[0]))))
        train, val = (int(data.rows(split).sum()) if data.labels else 0 for split in (TRAIN, VAL))
        return Shape(train=train, val=val, columns=0, own_columns=columns, labels=len(data.labels), classes=classes)

    def suits_trees(self, shape: Shape) -> Suited:
        reason = unsuited_to_sealed_trees(shape, self.unit)
        return Suited(not reason, reason or f"the {self.unit} have a few columns, on which trees usually do best")
