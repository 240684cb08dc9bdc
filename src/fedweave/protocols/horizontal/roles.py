"""The roles of every horizontal job, from a party's checked tables to a model and its scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fedweave.comm.collectives import serve_collectives
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.errors import PartyGoneError
from fedweave.job import COORDINATOR, Job
from fedweave.protocols.horizontal.agreement import agree_coordinator, hand_over, take_over
from fedweave.protocols.horizontal.method import CoordinatorFit, Fit, Method, PartyFit, Prediction
from fedweave.protocols.horizontal.private.opening import open_coordinator, open_party
from fedweave.protocols.horizontal.recipe import Recipe
from fedweave.protocols.horizontal.training import Oversight
from fedweave.store.account import Account
from fedweave.store.model import StoredModel

Settle = Callable[[Layout, Schema], Recipe]
"""Fills in the job's defaults, some of which depend on what the parties agree on."""

_DONE = "end of the work"


@dataclass(frozen=True)
class Ending:
    """What every role ends with."""

    layout: Layout
    recipe: Recipe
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


def _stored(link: Link, layout: Layout, recipe: Recipe, fit: Fit, previous: StoredModel | None) -> StoredModel:
    rounds = fit.rounds + (previous.rounds if previous else 0)
    joint = next((effect.setting for effect in recipe.job.effects if effect.joint), None)
    model = StoredModel(link.name, list(layout.sizes), recipe.job.settings(), recipe.schema, fit.weights)
    return replace(model, score_stage=fit.score_stage, rounds=rounds, notes=fit.notes, joint=joint)


def party(
    link: Link,
    job: Job,
    method: Method,
    data: PartyData,
    settle: Settle,
    previous: StoredModel | None = None,
    account: Account | None = None,
) -> Trained:
    """`previous` is this party's own copy of the model to go on from. A new member is handed one."""
    previous = take_over(link, previous)
    data = method.prepare(link, job, data, previous)
    if own := method.own_terms(link, job, data):
        layout, recipe = own[0], settle(*own)
    else:
        layout, recipe, data = open_party(link, job, method, data, settle, previous, account)
    fit = recipe.protection.close(recipe, method.party(link, recipe, layout, data, previous))
    if previous and fit.previous_scores is None:
        fit = replace(fit, previous_scores=method.predict(link, recipe, data, previous).scores)
    link.send(COORDINATOR, Kind.SEALED, _DONE, {})
    model = replace(_stored(link, layout, recipe, fit, previous), own=fit.own, own_notes=fit.own_notes)
    model = replace(model, versions=recipe.versions)
    return Trained(layout, recipe, model.read_with(data.keys), fit, previous)


def _wait_for_the_end(link: Link, *, needs_everyone: bool) -> list[str]:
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
    link: Link, job: Job, method: Method, settle: Settle, oversight: Oversight, previous: StoredModel | None = None
) -> Coordinated:
    oversight.progress("agreeing on columns and edges", 0, 1)
    serve_collectives(link, masked=job.privacy.secure_aggregation)
    hand_over(link, previous)
    checkpoint = oversight.checkpoint
    if not all(effect.resumable for effect in job.effects):
        checkpoint.give_up()
    if own := method.own_terms(link, job, None):
        layout, recipe = own[0], settle(*own)
    else:
        layout, schema = checkpoint.agreed = agree_coordinator(link, job, method, checkpoint.agreed, previous)
        recipe = open_coordinator(settle(layout, schema), layout, method)
    fit = method.coordinator(link, recipe, layout, oversight, previous)
    stayed = _wait_for_the_end(link, needs_everyone=recipe.threshold is None)
    return Coordinated(layout, recipe, _stored(link, layout, recipe, fit, previous), fit, stayed)


def predicting_party(link: Link, method: Method, recipe: Recipe, data: PartyData, model: StoredModel) -> Prediction:
    prediction = method.predict(link, recipe, data, model)
    link.send(COORDINATOR, Kind.SEALED, _DONE, {})
    return prediction


def predicting_coordinator(link: Link, job: Job, method: Method) -> None:
    serve_collectives(link, masked=job.privacy.secure_aggregation)
    method.serve(link, job)
    _wait_for_the_end(link, needs_everyone=True)
