"""What the roles of every vertical job do: make offers, align, then train or run one model for each label holder.

Each party's Shapley value in a vertical job, from the trained model.

A coalition is worth the validation metric of the model when only its parties' inputs are known, and the others' are
taken to be average (Covert et al., 2020). The holder works it out, and tells each party its own value.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.moments import without_alerts
from fedweave.core.roles import Roles
from fedweave.core.vertical.moments import for_own_rows, meet, trains_first
from fedweave.core.vertical.monotone import require_monotone_columns
from fedweave.core.vertical.session import Labels, Session, follow_steps, randomised_labels
from fedweave.data import cells
from fedweave.data.columns import Columns
from fedweave.data.entities import common
from fedweave.data.entity_moments import before_testing
from fedweave.data.layout import Layout, Sizes, Summary, merge, summarise
from fedweave.data.party import PartyData
from fedweave.data.schema import FeatureSchema, LabelSchema, Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.data.statistics import agree_schema
from fedweave.errors import InputError, RefusalError
from fedweave.names import COORDINATOR
from fedweave.progress import Progress, quiet
from fedweave.protocols.alignment import (
    OFFERS,
    Offer,
    Plan,
    align,
    match,
    no_overlap,
    offer_coordinator,
    offer_party,
    refuse_hosted_server,
)
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.tasks.shapley import Coalition, is_exact, share_out, worths
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.resuming import Resumption

A = TypeVar("A")

VALUES = "own contribution"

Outputs = Callable[[Sequence[str]], np.ndarray]
"""The model's, for the validation rows, when only these parties are present."""

Measure = Callable[[Sequence[Coalition]], tuple[list[float | None], list[float]]]
"""Gives each coalition's validation metric, where it is known, and its loss."""

_TOKEN = "the name of this run"
_OPENING = "the coordinator's part"
_NO_SCHEMA = Schema(features=FeatureSchema(numbers={}, categories={}, sparse={}, listed={}), labels=LabelSchema())


def require_validation(config: TrainingConfig, val: np.ndarray) -> None:
    if config.job.report.contributions and not len(val):
        raise RefusalError("report.contributions: the parties are valued on validation rows; set training.validation")


def _note(config: TrainingConfig, found: dict[str, Any]) -> None:
    config.findings[
        f"contributions to {found['holder']}" if "contributions" in config.findings else "contributions"
    ] = found


def value_parties(link: Link, config: TrainingConfig, players: Sequence[str], outputs: Outputs, y: np.ndarray) -> None:
    """The holder's side, where it gets each coalition's outputs."""
    task = config.margin_task

    def measure(coalitions: Sequence[Coalition]) -> tuple[list[float | None], list[float]]:
        metrics = []
        losses = []
        for coalition in coalitions:
            own = outputs([players[player] for player in sorted(coalition)])
            metrics.append(task.metrics(task.scores_of(own), y)[task.metric])
            losses.append(task.loss_of(own, y) / task.row_weights(y).sum())
        return metrics, losses

    share_worths(link, config, players, measure)


def share_worths(link: Link, config: TrainingConfig, players: Sequence[str], measure: Measure) -> None:
    budget = config.job.report.coalitions
    found = dict[str, Any]()

    def worth(coalitions: Sequence[Coalition]) -> list[float]:
        values, ends = worths(config.task, coalitions, *measure(coalitions))
        found.update(ends)
        return values

    parties = share_out(len(players), worth, budget, np.random.default_rng(config.seed)).by_name(players)
    found |= {"holder": link.name, "exact": is_exact(len(players), budget)}
    _note(config, found | {"parties": parties})
    for party in (party for party in players if party != link.name):
        # The holder's metrics stay with it.
        link.send(party, Kind.UPDATE, VALUES, found | {"start": None, "end": None, "parties": {party: parties[party]}})


def be_valued(link: Link, config: TrainingConfig, holder: str) -> None:
    _note(config, link.recv(holder, VALUES))


def layout_of(plan: Plan) -> Layout:
    """No column, class or count of labels is in it."""
    sizes = {name: Sizes(nodes=one.rows, train=int(one.labels), val=0) for name, one in plan.offers.items()}
    facts = {"offers": {name: offer.model_dump() for name, offer in plan.offers.items()}}
    return Layout(
        sizes=sizes, numbers=[], categories={}, listed=[], label_count=0, classes=None, positive=None, facts=facts
    )


def plan_of(layout: Layout) -> Plan:
    return Plan({name: Offer.model_validate(layout.facts["offers"][name]) for name in layout.sizes})


def under(weights: Mapping[str, A], prefix: str) -> dict[str, A]:
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def prefixed(weights: Mapping[str, A], prefix: str) -> dict[str, A]:
    return {prefix + name: tensor for name, tensor in weights.items()}


def _groups(plan: Plan) -> Iterator[tuple[str, list[str], bool]]:
    """Each holder, its members, and whether those have to be aligned. Holders with the same members share that."""
    seen = set()
    for holder in plan.holders:
        members = plan.members(holder)
        yield holder, members, frozenset(members) not in seen
        seen.add(frozenset(members))


class Member(ABC):
    """One party's way through the holders' models. Without `model` it trains them."""

    needs_server = False
    """Whether the coordinator runs middle layers. Otherwise it follows the holder's `Session.report`."""

    def __init__(
        self, link: Link, config: TrainingConfig, plan: Plan, data: PartyData, model: StoredModel | None
    ) -> None:
        self.link = link
        self.config = config
        self.job = config.job
        self.plan = plan
        self.data = data
        self.model = model
        self.weights: dict[str, np.ndarray] = {}
        self.fit: dict[str, Any] = {"rounds": 0, "prediction": Prediction(np.zeros((len(data.ids), 0)))}
        self.notes: dict[str, Any] = dict(model.own_notes) if model else {"offer": plan.offers[link.name].model_dump()}
        self.guarantees: list[dict[str, Any]] = []
        config.findings["dp"] = self.guarantees

    @abstractmethod
    def play(self) -> None:
        """Go through `overlaps`, and fill `weights`, `fit` and `notes`."""

    def _aligned(self, members: list[str], *, matcher: bool) -> np.ndarray:
        link = self.link
        keys = self.data.content.keys
        only_ecdh = self.job.privacy.alignment == "ecdh-only"
        rows = align(link, keys, members, matcher=matcher, only_ecdh=only_ecdh, cores=self.job.training.threads)
        blocks = self.data.content.blocks
        if blocks:
            rows = rows[cells.positions(keys.take(rows), common([one.content.keys for one in blocks])) >= 0]
        if not len(rows):
            raise no_overlap(members, f", and those of {link.name} look like {cells.show_id(self.data.ids, 0)}")
        return rows

    def overlaps(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each holder in whose model this party has a part, and its own rows of their common ids."""
        found = {}
        matcher = self.job.privacy.alignment == "matcher"
        for holder, members, is_new in _groups(self.plan):
            if self.link.name not in members:
                continue
            if self.link.name == holder:
                opening = {"matcher": matcher and is_new and len(members) > 1, "server": self.needs_server}
                self.link.send(COORDINATOR, Kind.SEALED, _OPENING, opening)
            if is_new:
                found[frozenset(members)] = self._aligned(members, matcher=matcher)
            rows = found[frozenset(members)]
            self.config.findings.setdefault("overlap", {})[holder] = len(rows)
            if self.job.model.monotone and self.model is None and len(members) > 1:
                session = Session(self.link, self.config, members, len(rows), ())
                require_monotone_columns(session, [features for _, features, _ in self.tables(rows)])
            yield holder, rows

    def tables(self, rows: np.ndarray) -> list[tuple[PartyData, FeatureSchema, np.ndarray]]:
        """Its own or, in a pooled baseline, every party's, each with its rows for these of the party's own."""
        blocks = self.data.content.blocks
        if not blocks:
            provides = self.link.name in self.plan.providers
            return [(self.data, self.config.schema.features, rows)] if provides else []
        keys = self.data.content.keys.take(rows)
        return [(one, own_schema(self.job, one).features, cells.positions(keys, one.content.keys)) for one in blocks]

    def _randomised(self, y: np.ndarray, train: np.ndarray) -> np.ndarray:
        """A resumed run goes on with the answers that the stopped one drew."""
        if not (self.config.schema.labels.classes and self.job.privacy.epsilon):
            return y
        account = self.config.resumption.account
        return account.once("labels", lambda: {"y": np.ascontiguousarray(randomised_labels(self.config, y, train))})[
            "y"
        ]

    def labels(self, rows: np.ndarray) -> Labels:
        """Of these rows, without the test labels. Ask once: label DP pays for one randomised answer."""
        data = self.data
        train = np.flatnonzero(data.rows(TRAIN)[rows])
        val = np.flatnonzero(data.rows(VAL)[rows])
        if not len(train):
            raise InputError(f"{data.source}: none of the {len(rows):,} common ids has a training label; add some")
        require_validation(self.config, val)
        known = (data.rows(TRAIN) | data.rows(VAL))[:, None]
        schema = self.config.schema.labels
        y = np.where(known, schema.targets(data), np.nan)[rows]
        weights = None
        if schema.weighing:  # The common rows may weigh more or less than the holder's others.
            weights = np.nan_to_num(y[:, -1]) / y[train, -1].mean()
            y[:, -1] = weights * schema.weighing.mean
        return Labels(y, self._randomised(y, train), train, val, weights)

    def state_label_privacy(self, gaps: Sequence[str]) -> None:
        if self.job.privacy.unit == "label":
            entry = {"unit": "label", "observer": "everyone", "epsilon": self.job.privacy.epsilon, "delta": 0.0}
            self.guarantees.append(entry | {"not_covered": [*gaps, "which rows have a label, and which classes occur"]})

    def scores(self, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """For all the party's rows, from the outputs for these."""
        scores = np.full((len(self.data.ids), self.config.task.width), np.nan)
        scores[rows] = self.config.margin_task.scores_of(outputs)
        return scores


class VerticalRoles(Roles):
    """No weight is shared. In their place stands a random name, by which a run's models know each other."""

    member: type[Member]

    def uses_edges(self, job: Settings, data: PartyData) -> bool:
        return False

    def needs_independent_coordinator(self, job: Settings) -> bool:
        return self.member.needs_server or job.privacy.alignment == "matcher"

    def check_plan(self, job: Settings, plan: Plan) -> None:
        """Raise `RefusalError` if the job cannot run on what the parties offer."""

    def serve_layers(
        self, link: Link, job: Settings, plan: Plan, holder: str, progress: Progress, resumption: Resumption
    ) -> None:
        """The coordinator's layers of one holder's model, if it has any."""
        raise RefusalError(f"model.name: the model is a network, and not {job.model.title}; remove the key")

    def _offer(self, job: Settings, data: PartyData, schema: Schema) -> Offer:
        return Offer(
            rows=len(data.ids),
            features=max(feature_count(schema.features), len(data.content.blocks)),
            edges=self.uses_edges(job, data),
            labels=bool(data.labels),
            words=schema.features.mostly_sparse,
        )

    def _refuse_hosts(self, link: Link, job: Settings) -> None:
        if self.needs_independent_coordinator(job):
            refuse_hosted_server(link)

    def _serve(self, link: Link, job: Settings, plan: Plan, progress: Progress, resumption: Resumption) -> None:
        """Each holder says what it needs, since in prediction only its stored model knows."""
        for holder, members, _ in _groups(plan):
            progress("aligning ids", 0, 1)
            opening = link.recv(holder, _OPENING)
            if opening["matcher"] or opening["server"]:
                refuse_hosted_server(link)
            if opening["matcher"]:
                match(link, members)
            if opening["server"]:
                self.serve_layers(link, job, plan, holder, progress, resumption)
            else:
                follow_steps(link, job, holder, progress)

    def summarise(self, job: Settings, data: PartyData) -> Summary:
        offer = self._offer(job, data, own_schema(job, data))
        sizes = Sizes(nodes=offer.rows, train=0, val=0)
        return Summary(sizes=sizes, columns={}, categories={}, listed=None, classes=None, facts=offer.model_dump())

    def merge(self, job: Settings, summaries: Mapping[str, Summary]) -> Layout:
        plan = Plan({name: Offer.model_validate(summary.facts) for name, summary in summaries.items()})
        self.check_plan(job, plan)
        return layout_of(plan)

    def prepare(self, link: Link, job: Settings, data: PartyData, previous: StoredModel | None) -> PartyData:
        return meet(link, job, data, holds=bool(data.labels))

    def own_terms(self, link: Link, job: Settings, data: PartyData | None) -> tuple[Layout, Schema]:
        self._refuse_hosts(link, job)
        data = data and before_testing(data)
        schema = own_schema(job, data) if data else _NO_SCHEMA
        plan = offer_party(link, self._offer(job, data, schema)) if data else offer_coordinator(link)
        self.check_plan(job, plan)
        # Defaults follow from what all know: shares that decayed at different rates would no longer add up.
        facts = {"words": plan.on_words, "sparse": any(offer.words for offer in plan.offers.values())}
        return layout_of(plan), schema.model_copy(update={"facts": facts})

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        # A party draws it, since among peers each has a coordinator of its own.
        if link.name == link.parties[0]:
            token = np.frombuffer(os.urandom(16), np.uint8)
            for role in (*link.peers, COORDINATOR):
                link.send(role, Kind.SEALED, _TOKEN, {"token": token})
        else:
            token = link.recv(link.parties[0], _TOKEN)["token"]
        if trains_first(config.job):
            member = self.member(link, without_alerts(config), plan_of(layout), before_testing(data), None)
        else:
            member = self.member(link, config, plan_of(layout), data, None)
        member.play()
        fit = PartyFit(weights={"run": token}, own=member.weights, own_notes=member.notes, **member.fit)
        if not trains_first(config.job):
            return fit
        model = StoredModel(link.name, list(link.parties), config.job.settings(), config.schema, fit.weights)
        prediction = self._score(link, config, data, replace(model, own=fit.own, own_notes=fit.own_notes))
        return replace(fit, prediction=replace(prediction, tables=fit.prediction.tables))

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        token = link.recv(link.parties[0], _TOKEN)["token"]
        self._serve(link, config.job, plan_of(layout), callbacks.progress, config.resumption)
        if trains_first(config.job):
            self._serve(link, config.job, offer_coordinator(link), callbacks.progress, Resumption())
        return CoordinatorFit(weights={"run": token}, rounds=0, curves={})

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        self._refuse_hosts(link, config.job)
        return self._score(link, config, meet(link, config.job, data, holds=model.own_notes["offer"]["labels"]), model)

    def _score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        plan = offer_party(link, Offer.model_validate(model.own_notes["offer"] | {"rows": len(data.ids)}))
        member = self.member(link, config, plan, data, model)
        member.play()
        return for_own_rows(data, member.fit["prediction"])

    def serve(self, link: Link, job: Settings) -> None:
        link.serve(OFFERS, lambda: self._serve(link, job, offer_coordinator(link), quiet, Resumption()))


def _fitted(job: Settings, data: PartyData) -> Schema:
    labels = data.keys.label if data.labels else []
    layout = merge({data.name: summarise(data, job.privacy.min_count)}, labels, data.keys.positive)
    return agree_schema(data, layout, lambda _: np.asarray)


def own_schema(job: Settings, data: PartyData) -> Schema:
    """The features from all of a party's rows, and any labels from its training rows. Nothing of it leaves."""
    data = before_testing(data)
    schema = _fitted(job, replace(data, labels=[], sample_weights=None, split=np.full(len(data.ids), TRAIN, np.int8)))
    if not data.labels:
        return schema
    return schema.model_copy(update={"labels": _fitted(job, replace(data, columns=Columns(len(data.ids)))).labels})


def feature_count(features: FeatureSchema) -> int:
    """Zero where there is none, for which the schema would make up a constant one."""
    return features.width if features.kinds or features.listed else 0
