"""Plays a feature's roles, from a party's checked tables to a model and its scores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from fedweave.comm.attention import serve_collectives
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.comm.peers import among_peers
from fedweave.core.roles import Roles
from fedweave.data.cells import Words
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import LabelSchema, Schema
from fedweave.data.splits import NONE, TRAIN, VAL
from fedweave.data.weights import in_unit
from fedweave.errors import FedweaveError, PartyGoneError
from fedweave.names import COORDINATOR
from fedweave.privacy.noise import randomised_response
from fedweave.protocols.schema import agree_coordinator, agree_names, agree_statistics, hand_over, take_over
from fedweave.settings.base import Settings
from fedweave.settings.dp import WHOLE_UNITS
from fedweave.store.account import Account
from fedweave.store.checkpoint import Checkpoint
from fedweave.store.model import StoredModel
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Arrays, Protection, TrainingConfig
from fedweave.training.fit import CoordinatorFit, Fit, PartyFit, Prediction
from fedweave.training.resuming import CopysCheckpoint, Resumption, vote, vote_among_peers

if TYPE_CHECKING:
    from fedweave.training.private.budget import Budget

ResolveDefaults = Callable[[Layout, Schema], TrainingConfig]
"""Fills in the job's defaults, some of which depend on what the parties agree on."""

_DONE = "end of the work"


@dataclass(frozen=True)
class Start:
    """What one role begins with."""

    previous: StoredModel | None = None
    """Its own copy of the model to go on from. A new member is handed one."""
    account: Account | None = None
    """A party's record of the privacy that it has spent."""
    callbacks: Callbacks = field(default_factory=Callbacks)
    """The coordinator's, with its checkpoint."""
    resumption: Resumption = field(default_factory=Resumption)


@dataclass(frozen=True)
class Ending:
    """What every role ends with."""

    layout: Layout
    config: TrainingConfig
    model: StoredModel


@dataclass(frozen=True)
class Trained(Ending):
    fit: PartyFit
    previous: StoredModel | None
    """The model that the run started from."""


@dataclass(frozen=True)
class Coordinated(Ending):
    fit: CoordinatorFit
    stayed: list[str]
    """The parties that were there at the end, and so have the model."""
    began_again: bool = False
    """Whether a resumed run had no round to go on from."""


def _stored(link: Link, layout: Layout, config: TrainingConfig, fit: Fit, previous: StoredModel | None) -> StoredModel:
    rounds = fit.rounds + (previous.rounds if previous else 0)
    job = config.job.changed({"model.name": fit.choice.model}) if fit.choice else config.job
    choice = fit.choice or job.choice
    if choice and link.name != COORDINATOR:
        choice = choice.for_parties()
    model = StoredModel(link.name, list(layout.sizes), job.settings(), config.schema, fit.weights, choice=choice)
    return replace(model, score_stage=fit.score_stage, rounds=rounds, notes=fit.notes, joint=config.job.joint)


def _vote_if_resumed(link: Link, job: Settings, resumption: Resumption) -> None:
    """Peers have voted already, and a run that can do without a party has no loop that all must save."""
    if resumption.resumed and job.topology != "peers" and job.threshold is None:
        vote(link, resumption)


def party(
    link: Link, job: Settings, roles: Roles, data: PartyData, resolve_defaults: ResolveDefaults, start: Start
) -> Trained:
    _vote_if_resumed(link, job, start.resumption)
    previous = take_over(link, start.previous)
    data = roles.prepare(link, job, data, previous)
    own = roles.own_terms(link, job, data)
    if own:
        layout = own[0]
        config = resolve_defaults(*own)
    else:
        layout, config, data = open_party(link, job, roles, data, resolve_defaults, previous, start.account)
    config = replace(config, resumption=replace(start.resumption, account=start.account or Account()))
    data = in_unit(data, config.schema.weight_unit)
    fit = config.protection.close(config, roles.party(link, config, layout, data, previous))
    if previous and fit.previous_scores is None:
        fit = replace(fit, previous_scores=roles.score(link, config, data, previous).scores)
    say_done(link)
    model = replace(_stored(link, layout, config, fit, previous), own=fit.own, own_notes=fit.own_notes)
    model = replace(model, versions=config.versions)
    return Trained(layout, config, model.read_with(data.keys), fit, previous)


def say_done(link: Link) -> None:
    link.send(COORDINATOR, Kind.SEALED, _DONE, {})


def wait_for_the_end(link: Link, *, needs_everyone: bool) -> list[str]:
    stayed = []
    for name in link.parties:
        try:
            link.recv(name, _DONE)
            stayed.append(name)
        except PartyGoneError:
            if needs_everyone:
                raise
    return stayed


def coordinator(
    link: Link, job: Settings, roles: Roles, resolve_defaults: ResolveDefaults, start: Start
) -> Coordinated:
    callbacks = start.callbacks
    previous = start.previous
    callbacks.progress("agreeing on columns and edges", 0, 1)
    serve_collectives(link, masked=job.privacy.secure_aggregation)
    _vote_if_resumed(link, job, start.resumption)
    hand_over(link, previous)
    checkpoint = callbacks.checkpoint
    checkpoint.choice = job.choice
    began_again = start.resumption.resumed and not (checkpoint.stages or start.resumption.agreed)
    if not all(effect.resumable for effect in job.effects):
        checkpoint.give_up()
    own = roles.own_terms(link, job, None)
    if own:
        layout = own[0]
        config = resolve_defaults(*own)
    else:
        agree = partial(roles.agree_schema, link, job, data=None)
        checkpoint.agreed = agree_coordinator(link, job, partial(roles.merge, job), agree, checkpoint.agreed, previous)
        layout, schema = checkpoint.agreed
        config = open_coordinator(resolve_defaults(layout, schema), layout, roles)
    config = replace(config, resumption=start.resumption)
    checkpoint.begin()
    with nullcontext() if job.spec.shares_model else ledgers_kept(checkpoint):
        fit = roles.coordinator(link, config, layout, callbacks, previous)
        stayed = wait_for_the_end(link, needs_everyone=config.threshold is None)
    return Coordinated(layout, config, _stored(link, layout, config, fit, previous), fit, stayed, began_again)


@contextmanager
def ledgers_kept(checkpoint: Checkpoint) -> Iterator[None]:
    """For a checkpoint that holds no rounds, and so can be saved at any moment."""
    try:
        yield
    finally:
        with suppress(FedweaveError):  # The last one still serves.
            checkpoint.save()


def peer(
    link: Link,
    as_party: Callable[..., Trained],
    as_coordinator: Callable[..., Coordinated],
    start: Start,
    copy: Start,
) -> tuple[Trained, Coordinated]:
    """A party and its `copy` of the coordinator. Each role is called with the link, and with its `start` by name."""
    if start.resumption.resumed:
        vote_among_peers(link, start.resumption, copy.resumption)
    copy = replace(copy, callbacks=replace(copy.callbacks, checkpoint=CopysCheckpoint(copy.resumption)))
    return among_peers(link, partial(as_party, start=start), partial(as_coordinator, start=copy))


def without_validation(job: Settings, data: PartyData) -> PartyData:
    """Validation rows would leave their exact metrics, and choose the best round."""
    if job.privacy.epsilon is None or job.privacy.unit not in WHOLE_UNITS or job.privacy.release_validation:
        return data
    return replace(data, split=np.where(data.rows(VAL), NONE, data.split).astype(np.int8))


def _budget_type(roles: Roles) -> type["Budget"]:
    """Loaded for a job with `privacy.epsilon`, since it brings the code of DP-SGD."""
    from fedweave.training.private.budget import Budget

    return roles.budget or Budget


def _randomised(budget: "Budget", layout: Layout, data: PartyData) -> PartyData:
    """Each label that trains or validates is answered once. Several labels of a row share the epsilon."""
    assert layout.classes is not None
    classes = layout.classes
    used = np.isin(data.split, (TRAIN, VAL))

    def draw(_: float) -> Arrays:
        true = LabelSchema(classes=classes).encode(data.labels).T
        answers = np.full(true.shape, -1)
        for column, answer, names in zip(true, answers, classes, strict=True):
            rows = np.flatnonzero(used & ~np.isnan(column))
            answer[rows] = randomised_response(column[rows].astype(int), len(names), budget.epsilon / len(classes))
        return {"classes": answers}

    answers = zip(budget.once("labels", draw)["classes"], classes, strict=True)
    return replace(data, labels=[Words(codes, pa.array(names, pa.large_string())) for codes, names in answers])


def open_party(
    link: Link,
    job: Settings,
    roles: Roles,
    data: PartyData,
    resolve_defaults: Callable[[Layout, Schema], TrainingConfig],
    previous: StoredModel | None,
    account: Account | None,
) -> tuple[Layout, TrainingConfig, PartyData]:
    """Also returns the data as it may be trained on."""
    data = without_validation(job, data)
    protection = Protection()
    layout = agree_names(link, roles.summarise(job, data))
    if job.privacy.epsilon is not None:
        budget = _budget_type(roles)(job, link.name, layout, account, previous)
        protection = budget
        data = _randomised(budget, layout, data) if job.privacy.unit == "label" else data
    config = resolve_defaults(
        layout, agree_statistics(link, data, partial(roles.agree_schema, link, job, layout, data))
    )
    return layout, replace(config, protection=protection), data


def open_coordinator(config: TrainingConfig, layout: Layout, roles: Roles) -> TrainingConfig:
    if config.privacy.epsilon is None:
        return config
    return replace(config, protection=_budget_type(roles)(config.job, COORDINATOR, layout, None))


@dataclass(frozen=True)
class Predictor:
    """One party's part of a model of any feature. `Feature.load` makes it once, and it scores any number of times."""

    model: StoredModel
    config: TrainingConfig
    roles: Roles

    @property
    def needs(self) -> Sequence[str]:
        """The other parties that must take part in a prediction. None do if the model scores offline."""
        return [name for name in self.model.parties if self.model.joint and name != self.model.party]

    def predict(self, link: Link, data: PartyData) -> Prediction:
        """For known rows and new ones. The coordinator answers in `Feature.serve`."""
        prediction = self.roles.score(link, self.config, in_unit(data, self.model.schema.weight_unit), self.model)
        say_done(link)
        return prediction
