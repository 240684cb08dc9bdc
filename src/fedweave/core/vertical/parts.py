"""A party's role in a vertical job in which it has a part of each holder's model, under Paillier or on shares."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from fedweave.core.alerts import alert_column, leading, ranked
from fedweave.core.attribution.base import Output
from fedweave.core.vertical.members import Member, be_valued, prefixed, under, value_parties
from fedweave.core.vertical.session import Holding, Labels, Session
from fedweave.errors import InputError
from fedweave.store.result import Curve
from fedweave.tasks.counting import band_counts, score_bands, stability_terms
from fedweave.training.fit import Prediction


def prefix_for(holder: str) -> str:
    return f"part for {holder}/"


class ModelPart(Protocol):
    """One party's part of one holder's model. Only the holder has labels, and only it gets outputs."""

    def train(self, labels: Labels | None) -> Curve | None: ...

    def outputs(self) -> np.ndarray | None: ...

    def explanation(self) -> Mapping[str, list[dict[str, Any]]]:
        """By name, the rows of the tables that show this party's part."""

    def arrays(self) -> dict[str, np.ndarray]: ...

    def load(self, arrays: Mapping[str, np.ndarray]) -> None: ...


class Additive(ABC):
    """A part whose holder can take the margins apart, from what their `outputs` have told it anyway."""

    @abstractmethod
    def margin_parts(self, places: np.ndarray) -> tuple[Sequence[str], np.ndarray]:
        """The holder's columns and one name for all others', and their parts in the margins of these common rows."""


class PartMember(Member):
    @abstractmethod
    def part(self, session: Session, rows: np.ndarray) -> ModelPart: ...

    def label_gaps(self) -> list[str]:
        """What label DP does not cover."""
        return ["when to stop, and each party's contribution, which follow from the true labels"]

    def value(self, session: Session, model: Any, labels: Labels | None) -> None:
        """The parties' contributions, from a model that gives the validation rows' outputs `without_some` of them."""
        outputs = model.without_some(labels)
        if labels and outputs:
            value_parties(self.link, self.config, session.owners, outputs, labels.y[labels.val])
        else:
            be_valued(self.link, self.config, session.holder)

    def reasons(self, model: Any, rows: np.ndarray) -> dict[int, list[str]] | None:
        """As `Prediction.reasons`, where it takes all members to find them."""
        return None

    def _own_reasons(self, model: ModelPart, rows: np.ndarray, scores: np.ndarray) -> dict[int, list[str]] | None:
        column = alert_column(self.config)
        if column is None or not isinstance(model, Additive):
            return None
        alerts, _ = ranked(self.config, scores, self.data.asked)
        places = np.zeros(len(scores), int)
        places[rows] = np.arange(len(rows))
        found = Output.of(self.config, 1, column).attribution(*model.margin_parts(places[alerts]), 0)
        return dict(zip(alerts.tolist(), leading(found), strict=True))

    def _train(self, session: Session, model: ModelPart, rows: np.ndarray) -> Labels | None:
        labels = None
        if session.leads:
            labels = self.labels(rows)
            self.state_label_privacy(self.label_gaps())
        curve = model.train(labels)
        if labels and curve:
            self.fit |= {"rounds": curve.best_round, "curve": curve}
        if self.job.report.contributions:
            self.value(session, model, labels)
        arrays = {name: np.ascontiguousarray(array) for name, array in model.arrays().items()}
        self.weights |= prefixed(arrays, prefix_for(session.holder))
        return labels

    def _load(self, model: ModelPart, holder: str) -> None:
        assert self.model
        try:
            model.load(under(self.model.own, prefix_for(holder)))
        except KeyError:
            raise InputError(f"the model of {self.link.name} is incomplete; copy the whole folder again") from None

    def _stability(self, scores: np.ndarray, labels: Labels | None) -> list[dict[str, Any]]:
        """Training notes the tenths of its scores, and prediction says how the new ones fall among them."""
        if labels:
            edges = score_bands(scores[labels.train])
            self.notes["bands"] = {"edges": edges.tolist(), "rows": band_counts(edges, scores[labels.train]).tolist()}
            return []
        edges = np.array(self.notes["bands"]["edges"])
        before = np.array(self.notes["bands"]["rows"])
        now = band_counts(edges, scores)
        columns = np.append(0, edges), before / before.sum(), now / now.sum(), stability_terms(before, now)
        return [
            dict(zip(("from_score", "share_in_training", "share_now", "psi"), row, strict=True))
            for row in zip(*columns, strict=True)
        ]

    def play(self) -> None:
        tables = defaultdict[str, list[dict[str, Any]]](list)
        task = self.config.task
        for holder, rows in self.overlaps():
            holdings = [Holding.of(*table) for table in self.tables(rows)]
            session = Session(self.link, self.config, self.plan.members(holder), len(rows), holdings)
            model = self.part(session, rows)
            labels = None
            if self.model:
                self._load(model, holder)
            else:
                labels = self._train(session, model, rows)
                for name, lines in model.explanation().items():
                    tables[name] += [line | {"label_holder": holder} for line in lines]
            reasons = self.reasons(model, rows)
            outputs = model.outputs()
            if outputs is not None:
                scores = self.scores(rows, outputs)
                self.fit["prediction"] = Prediction(scores, reasons=reasons or self._own_reasons(model, rows, scores))
                if "auc" in task.metric_names and task.label_count == 1:
                    tables["stability"] = self._stability(scores[rows, 1], labels)
            session.report("scoring", end=True)
        if tables["scorecard"]:
            self.config.findings["scorecard"] = tables["scorecard"]
        files = {f"{name}.csv": _table(lines) for name, lines in tables.items() if lines}
        self.fit["prediction"] = replace(self.fit["prediction"], tables=files)


def _table(lines: list[dict[str, Any]]) -> pa.Table:
    return pa.table(
        {name: [line.get(name) for line in lines] for name in dict.fromkeys(key for line in lines for key in line)}
    )
