"""Agrees on the schema and settles the recipe, under the job's differential privacy if it has any."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fedweave.comm.link import Link
from fedweave.data.cells import Words
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import LabelSchema, Schema
from fedweave.data.splits import NONE, TRAIN, VAL
from fedweave.job import COORDINATOR, Job
from fedweave.job.topics.dp import WHOLE_UNITS
from fedweave.privacy.noise import randomised_response
from fedweave.protocols.horizontal.agreement import agree_names, agree_statistics
from fedweave.protocols.horizontal.method import Method
from fedweave.protocols.horizontal.private.budget import Budget
from fedweave.protocols.horizontal.protection import Arrays, Protection
from fedweave.protocols.horizontal.recipe import Recipe
from fedweave.store.account import Account
from fedweave.store.model import StoredModel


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
