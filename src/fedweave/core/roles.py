"""The roles of every horizontal job, from a party's checked tables to a model and its scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from fedweave.comm.collectives import serve_collectives
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.method import CoordinatorFit, Fit, Method, PartyFit, Prediction
from fedweave.data.cells import Words
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import LabelSchema, Schema
from fedweave.data.splits import NONE, TRAIN, VAL
from fedweave.errors import PartyGoneError
from fedweave.job.job import Job
from fedweave.names import COORDINATOR
from fedweave.privacy.noise import randomised_response
from fedweave.protocols.schema import agree_coordinator, agree_names, agree_statistics, hand_over, take_over
from fedweave.settings.dp import WHOLE_UNITS
from fedweave.store.account import Account
from fedweave.store.model import StoredModel
from fedweave.training.config import Recipe
from fedweave.training.coordination import Oversight
from fedweave.training.private.budget import Budget
from fedweave.training.protection import Arrays, Protection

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


def without_validation(job: Job, data: PartyData) -> PartyData:
    """Validation rows would leave their exact metrics, and choose the best round."""
    if job.privacy.epsilon is None or job.privacy.unit not in WHOLE_UNITS or job.privacy.release_validation:
        return data
    return replace(data, split=np.where(data.rows(VAL), NONE, data.split).astype(np.int8))


def _randomised(budget: Budget, layout: Layout, data: PartyData) -> PartyData:
    """Each label that trains or validates is answered once. Several labels of a row share the epsilon."""
    assert layout.classes is not None
    classes, used = layout.classes, np.isin(data.split, (TRAIN, VAL))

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
    job: Job,
    method: Method,
    data: PartyData,
    settle: Callable[[Layout, Schema], Recipe],
    previous: StoredModel | None,
    account: Account | None,
) -> tuple[Layout, Recipe, PartyData]:
    """Also returns the data as it may be trained on."""
    data, protection = without_validation(job, data), Protection()
    layout = agree_names(link, job, method, data)
    if job.privacy.epsilon is not None:
        protection = budget = (method.budget or Budget)(job, link.name, layout, account, previous)
        data = _randomised(budget, layout, data) if job.privacy.unit == "label" else data
    recipe = settle(layout, agree_statistics(link, job, layout, data))
    return layout, replace(recipe, protection=protection), data


def open_coordinator(recipe: Recipe, layout: Layout, method: Method) -> Recipe:
    if recipe.privacy.epsilon is None:
        return recipe
    return replace(recipe, protection=(method.budget or Budget)(recipe.job, COORDINATOR, layout, None))
