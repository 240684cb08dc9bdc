"""Each party alone, and all data pooled: the job's own roles with one party, on the same split.

A party alone also tries standard models, and keeps the best.
"""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fedweave.comm.attention import serve_collectives
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.alone import choose_alone
from fedweave.core.outcome import RunOutcome
from fedweave.core.play import Start
from fedweave.core.standard_models import is_standard
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.pooling import Holders
from fedweave.data.schema import LabelSchema, Schema
from fedweave.data.statistics import agree_schema
from fedweave.data.weights import in_unit
from fedweave.engines.local import run_local
from fedweave.job.registry import feature_of
from fedweave.names import COORDINATOR
from fedweave.progress import Progress
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.store.result import Arm, Curve
from fedweave.training.callbacks import Callbacks
from fedweave.training.fit import CoordinatorFit, PartyFit


def train_as_one(
    job: Settings,
    layout: Layout,
    schema: Schema,
    data: PartyData,
    progress: Progress,
    previous: StoredModel | None = None,
) -> tuple[PartyFit, Curve | None]:
    """`job` is one from `Settings.as_one`."""
    feature = feature_of(job)
    roles = feature.roles
    title = "pooled" if data.name == "pooled" else f"{data.name} alone"
    train_rows = layout.sizes[data.name].train
    data = in_unit(data, schema.weight_unit)

    def party(link: Link) -> PartyFit:
        return roles.party(link, feature.config(schema, train_rows), layout, data, previous)

    def coordinator(link: Link) -> CoordinatorFit:
        serve_collectives(link, masked=job.privacy.secure_aggregation)
        callbacks = Callbacks(lambda _, done, total: progress(title, done, total))
        return roles.coordinator(link, feature.config(schema, train_rows), layout, callbacks, previous)

    results = run_local({data.name: party, COORDINATOR: coordinator}, list(Kind)).results
    return results[data.name], results[COORDINATOR].curves.get("federated")


def _in_shared_order(own: LabelSchema, shared: LabelSchema) -> LabelSchema:
    """A party's own class counts, with the classes in the federation's order, so that scores line up."""
    if own.classes is None or own.counts is None or shared.classes is None:
        return own
    places = [list(map(names.index, order)) for names, order in zip(own.classes, shared.classes, strict=True)]
    counts, weighed = (
        np.take_along_axis(np.array(one), np.array(places), 1).tolist() for one in (own.counts, own.weighed_counts)
    )
    weighing = own.weighing and own.weighing.model_copy(update={"classes": weighed})
    return LabelSchema(classes=shared.classes, counts=counts, weighing=weighing)


def alone_terms(run: RunOutcome, name: str) -> tuple[Settings, Layout, Schema] | None:
    """What a party would train with by itself: its own columns' statistics. None if it has nothing to train on."""
    job = run.job.as_one(name)
    data = run.parties[name]
    shared = run.ending.model.schema
    roles = feature_of(job).roles
    summary = roles.summarise(job, data).model_copy(update={"classes": shared.labels.classes, "facts": shared.facts})
    if not summary.sizes.train:
        return None
    layout = roles.merge(job, {name: summary})
    schema = agree_schema(data, layout, lambda _: np.asarray)
    return job, layout, schema.model_copy(update={"labels": _in_shared_order(schema.labels, shared.labels)})


def _by_itself(job: Settings, data: PartyData, progress: Progress) -> PartyFit:
    feature = feature_of(job.as_one(data.name))
    played: dict[str, Any] = {
        data.name: partial(feature.party, data=data, start=Start()),
        COORDINATOR: partial(feature.coordinator, start=Start(callbacks=Callbacks(progress))),
    }
    return run_local(played, list(Kind)).results[data.name].fit


def _add_own(run: RunOutcome, arm: Arm, progress: Progress) -> bool:
    """Adds an arm in which each party has a baseline of its own, if the job is of that kind."""
    start = time.perf_counter()
    feature = feature_of(run.job)
    cases = feature.on_its_own(run, arm)
    if cases is None:
        return False
    fits = run.baselines.setdefault(arm, {})
    scores = run.scores.setdefault(arm, {})
    for name, (data, rows, known) in cases.items():
        if data is None:
            task = run.trained[name].config.task
            scores[name] = feature.guess(task, run.parties[name]) if known is None else known[rows]
            continue
        fit = _by_itself(run.job, data, lambda _, done, total: progress(arm, done, total))
        fits[name] = fit
        scores[name] = fit.prediction.scores[rows]
        if fit.curve:
            run.curves.setdefault(f"alone/{name}" if arm == "alone" else arm, fit.curve)
    run.seconds[arm] = time.perf_counter() - start
    return True


def _add_job_alone(run: RunOutcome, progress: Progress) -> dict[str, Schema]:
    """Returns the own schema of each party that had something to train on."""
    if _add_own(run, "alone", progress):
        return {name: run.trained[name].model.schema for name in run.baselines["alone"]}
    schemas = {}
    scores = run.scores.setdefault("alone", {})
    fits = run.baselines.setdefault("alone", {})
    for name, data in run.parties.items():
        terms = alone_terms(run, name)
        if terms:
            fits[name], curve = train_as_one(*terms, data, progress)
            schemas[name] = terms[2]
            scores[name] = feature_of(run.job).alone_scores(name, fits[name].prediction.scores)
            run.curves |= {f"alone/{name}": curve} if curve else {}
        else:
            scores[name] = feature_of(run.job).guess(run.ending.config.task, data)
    return schemas


def add_alone(run: RunOutcome, progress: Progress) -> None:
    """Each party with its own edges. Without labels, it can only guess."""
    start = time.perf_counter()
    feature = feature_of(run.job)
    for name, schema in _add_job_alone(run, progress).items():
        data = run.parties[name]
        if run.job.extensions.task or not is_standard(run.trained[name].config.task) or not data.labels:
            continue
        inputs = feature.standard_inputs(in_unit(data, schema.weight_unit), schema)
        if inputs:
            progress(f"{name} alone, standard models", 0, 1)
            run.alone_choices[name] = choose_alone(run, name, inputs)
            run.scores["alone"][name] = run.alone_choices[name].chosen_scores
    run.seconds["alone"] = time.perf_counter() - start


def add_pooled(run: RunOutcome, matches: Mapping[str, Holders], progress: Progress) -> None:
    """All data in one place, from the federation's schema, settings and initial weights."""
    if _add_own(run, "pooled", progress):
        return
    start = time.perf_counter()
    ending = run.ending
    feature = feature_of(run.job)
    whole = feature.pool(run.as_trained(), matches)
    job = ending.config.job.as_one("pooled")
    sizes = {whole.name: feature_of(job).roles.summarise(job, whole).sizes}
    previous = replace(ending.previous.shared_part(), score_stage=None) if ending.previous else None
    layout = ending.layout.model_copy(update={"sizes": sizes})
    fit, curve = train_as_one(job, layout, ending.model.schema, whole, progress, previous)
    run.baselines["pooled"] = {whole.name: fit}
    run.scores["pooled"] = feature.unpool(run.parties, whole, fit.prediction.scores)
    run.curves |= {"pooled": curve} if curve else {}
    run.seconds["pooled"] = time.perf_counter() - start
