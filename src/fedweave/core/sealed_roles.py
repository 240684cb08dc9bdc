"""The roles of a horizontal job whose model is trained and applied on shares. All play the same part."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fedweave import mpc as shares
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.alerts import alert_column, ranked
from fedweave.core.roles import Roles
from fedweave.core.sealed_alerts import leading_names
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import VAL
from fedweave.errors import RefusalError
from fedweave.mpc import Mpc, Shared
from fedweave.mpc.functions import FRACTION
from fedweave.names import COORDINATOR
from fedweave.settings.base import Settings
from fedweave.settings.sealed import computing, computing_among
from fedweave.store.checkpoint import LoopState
from fedweave.store.model import StoredModel, from_files, to_files
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Arrays, TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.loop import curve
from fedweave.training.sealed.dense import linear_margins
from fedweave.training.sealed.objective import SealedObjective, hides_each
from fedweave.training.sealed.open_trees import margins_of
from fedweave.training.sealed.results import open_results, rounding_bits
from fedweave.training.sealed.shared_columns import CODE_BITS
from fedweave.training.sealed.statistics import sealed_schema
from fedweave.training.sealed.validation import note_mean_metric
from fedweave.trees.growth import Forest

_MODEL = "the model to apply"
_ROUNDING = "rounding bits"
_ALERTS = "class of the alerts"

_Asking = tuple[TrainingConfig, PartyData]


@dataclass(frozen=True)
class OpenModel:
    """What all roles know of a model, and all that they need to apply it."""

    schema: Schema
    arrays: Arrays
    notes: Mapping[str, Any]

    @classmethod
    def of(cls, model: StoredModel) -> "OpenModel":
        return cls(model.schema, dict(model.weights), model.notes)


@dataclass(frozen=True)
class Margins:
    shared: Shared
    """`[outputs, rows]`, with one party's rows after another's."""
    counts: Mapping[str, int]
    places: np.ndarray
    """Of each of this party's rows among its own."""
    table: Shared | None = None
    """The columns to which the model was applied, if it reads such a table."""


@dataclass(frozen=True)
class Fitted:
    model: OpenModel
    state: LoopState
    margins: Margins
    findings: Mapping[str, Any] = field(default_factory=dict)
    own_notes: Mapping[str, Any] = field(default_factory=dict)


def too_few_outside(layout: Layout, least: int) -> Iterator[str]:
    counts = {party: sizes.train for party, sizes in layout.sizes.items()}
    if len(counts) > 1 and not hides_each(counts, least):
        yield (
            f"the model would tell {max(counts, key=counts.__getitem__)} of fewer than {least} training rows of the "
            "other parties; give those more labelled rows or none, or lower privacy.min_count"
        )


def begin_linear(callbacks: Callbacks, previous: StoredModel | None) -> None:
    """No weight is opened before the last step, so a checkpoint holds none, and a resumed run solves afresh."""
    if previous:
        raise RefusalError("--from: a linear model on shares is solved anew each time; train afresh")
    callbacks.checkpoint.save()


class SharesRoles(Roles):
    """The parties agree on the schema without opening a sum."""

    def agree_schema(self, link: Link, job: Settings, layout: Layout, data: PartyData | None) -> Schema:
        with shares.join(link, computing(job)) as mpc:
            return sealed_schema(mpc, layout, data, job.privacy.min_count)


class SealedRoles(SharesRoles):
    """The coordinator has no `data`."""

    @abstractmethod
    def train(
        self,
        mpc: Mpc,
        config: TrainingConfig,
        layout: Layout,
        callbacks: Callbacks,
        data: PartyData | None,
        previous: StoredModel | None,
    ) -> Fitted: ...

    @abstractmethod
    def margins(self, mpc: Mpc, model: OpenModel, data: PartyData | None, own_notes: Mapping[str, Any]) -> Margins: ...

    def reasons(
        self, mpc: Mpc, model: OpenModel, margins: Margins, own: tuple[np.ndarray, np.ndarray] | None, column: int
    ) -> list[list[str]] | None:
        """As `leading_names`. None where a party finds its reasons by itself."""
        return None

    def _results(
        self, mpc: Mpc, model: OpenModel, margins: Margins, bits: int, asking: _Asking | None, column: int | None
    ) -> Prediction | None:
        """`column` is the class of the alerts, if there is a queue."""
        opened = open_results(mpc, margins.shared, margins.counts, bits)
        if opened is None or asking is None:
            if column is not None:
                self.reasons(mpc, model, margins, None, column)
            return None
        config, data = asking
        scores = config.scores_of(opened[:, margins.places])
        if column is None:
            return Prediction(scores)
        alerts, usual = ranked(config, scores, data.asked)
        names = self.reasons(mpc, model, margins, (margins.places[alerts], margins.places[usual]), column)
        return Prediction(scores, reasons=None if names is None else dict(zip(alerts.tolist(), names, strict=True)))

    def _fit(
        self,
        link: Link,
        config: TrainingConfig,
        layout: Layout,
        callbacks: Callbacks,
        data: PartyData | None,
        previous: StoredModel | None,
    ) -> tuple[Fitted, dict[str, Any], Prediction | None]:
        """Also returns the fields of a `Fit`, and the party's prediction."""
        with shares.join(link, computing(config.job)) as mpc:
            fitted = self.train(mpc, config, layout, callbacks, data, previous)
            bits = rounding_bits(SealedObjective.of(config), fitted.state) if len(link.parties) > 1 else FRACTION - 1
            asking = (config, data) if data else None
            prediction = self._results(mpc, fitted.model, fitted.margins, bits, asking, alert_column(config))
            scores = None
            y = None
            if data and prediction:
                scores = prediction.scores[data.rows(VAL)]
                y = config.schema.labels.encode(data.labels)[data.rows(VAL)]
            note_mean_metric(mpc, config, layout, fitted.state, scores, y)
        weights = dict(fitted.model.arrays)
        config.findings["sealed"] = {**fitted.findings, "step": 2.0**-bits}
        fields = {
            "weights": weights,
            "rounds": fitted.state.best_round,
            "notes": {**fitted.model.notes, _ROUNDING: bits},
        }
        return fitted, fields, prediction

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        fitted, fields, prediction = self._fit(link, config, layout, Callbacks(), data, previous)
        assert prediction
        return PartyFit(**fields, own_notes=fitted.own_notes, prediction=prediction)

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        fitted, fields, _ = self._fit(link, config, layout, callbacks, None, previous)
        self.serve(link, config.job)
        return CoordinatorFit(**fields, curves={"federated": curve(fitted.state, by_loss=True)})

    def _apply(
        self, link: Link, model: StoredModel, asking: _Asking | None, parties: list[str], column: int | None
    ) -> Prediction | None:
        holders = computing_among(parties, model.settings["privacy"].get("computing"))
        known = OpenModel.of(model)
        with shares.join(link, holders, parties) as mpc:
            margins = self.margins(mpc, known, asking[1] if asking else None, model.own_notes)
            return self._results(mpc, known, margins, model.notes[_ROUNDING], asking, column)

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        """A model that needs no other party is applied to this party's own graph, and nothing is sent."""
        parties = list(link.parties) if len(model.parties) > 1 and link.peers else [link.name]
        column = alert_column(config)
        if len(parties) > 1 and link.name == parties[0]:
            files = {name: np.frombuffer(one, np.uint8) for name, one in to_files(model.shared_part()).items()}
            link.send(COORDINATOR, Kind.TOTALS, _MODEL, {"parties": parties, _ALERTS: column, **files})
        prediction = self._apply(link, model, (config, data), parties, column)
        assert prediction
        return prediction

    def serve(self, link: Link, job: Settings) -> None:
        def deal() -> None:
            received = link.recv_any(link.parties, _MODEL)
            assert received is not None
            sender, files = received
            model = from_files(lambda name: files[name].tobytes(), f"the model from {sender}")
            self._apply(link, model, None, files["parties"], files[_ALERTS])

        link.serve(_MODEL, deal)


class ColumnRoles(SealedRoles):
    """Those of a model that reads a table of shared columns."""

    @abstractmethod
    def columns(self, mpc: Mpc, model: OpenModel, data: PartyData | None, own_notes: Mapping[str, Any]) -> Margins:
        """The table, in the form that the margins will have."""

    @abstractmethod
    def column_names(self, model: OpenModel) -> list[str]: ...

    def applied(self, mpc: Mpc, model: OpenModel, columns: Margins) -> Margins:
        arrays = model.arrays
        table = columns.shared
        if "weights" in arrays:
            return replace(columns, shared=linear_margins(mpc, arrays["weights"], arrays["base"], table), table=table)
        return replace(columns, shared=margins_of(mpc, Forest.from_arrays(arrays), table, CODE_BITS), table=table)

    def reasons(
        self, mpc: Mpc, model: OpenModel, margins: Margins, own: tuple[np.ndarray, np.ndarray] | None, column: int
    ) -> list[list[str]]:
        assert margins.table is not None
        names = self.column_names(model)
        return leading_names(
            mpc, model.arrays, model.schema.features, names, margins.table, margins.counts, own, column
        )

    def margins(self, mpc: Mpc, model: OpenModel, data: PartyData | None, own_notes: Mapping[str, Any]) -> Margins:
        return self.applied(mpc, model, self.columns(mpc, model, data, own_notes))
