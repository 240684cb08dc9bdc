"""The roles of a node task, from a party's checked tables to a model and its scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedweave.comm.collectives import serve_collectives
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.errors import PartyGoneError
from fedweave.job import COORDINATOR, Job
from fedweave.nn.nodeformer import LearnedGraph
from fedweave.protocols.horizontal.agreement import agree_coordinator, agree_party, hand_over, take_over
from fedweave.protocols.horizontal.borders import agree_borders
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.scores import apply_scores, scores_coordinator, scores_party
from fedweave.protocols.horizontal.stages import coordinate, curve
from fedweave.protocols.horizontal.subgraph import Subgraph
from fedweave.protocols.horizontal.training import Oversight, kept_weights
from fedweave.protocols.horizontal.workbench import Workbench
from fedweave.store.model import StoredModel
from fedweave.store.result import Curve, Spreading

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
    scores: np.ndarray
    previous: StoredModel | None
    """The model that the run started from."""
    previous_scores: np.ndarray | None
    learned: LearnedGraph | None


@dataclass(frozen=True)
class Coordinated(Ending):
    curves: dict[str, Curve]
    spreading: Spreading | None
    missed: dict[str, int]
    """By party, the rounds that went without it."""
    stayed: list[str]
    """The parties that were there at the end, and so have the model."""


def first_stage(recipe: Recipe, layout: Layout, schema: Schema, previous: StoredModel | None = None) -> Stage:
    largest = max(sizes.nodes for sizes in layout.sizes.values())
    batches = math.ceil(largest / (recipe.training.batch_size or largest))
    start = previous.weights if previous else None
    return Stage("training", 0, schema.features.width, layout.sizes, recipe.training.rounds, batches, start)


def _workbench(link: Link, recipe: Recipe, schema: Schema, data: PartyData, *, with_borders: bool) -> Workbench:
    borders = agree_borders(link, data.edges.cross, data.ids) if with_borders else {}
    subgraph = Subgraph.encode(data, schema, recipe.training.dtype).with_neighbours(recipe.model.knn)
    return Workbench(link, recipe, replace(subgraph, borders=borders))


def _stored(link: Link, job: Job, layout: Layout, schema: Schema, recipe: Recipe) -> StoredModel:
    """The model's description, still without weights."""
    settled = {"model": recipe.model, "training": recipe.training, "privacy": recipe.privacy}
    return StoredModel(link.name, list(layout.sizes), job.model_copy(update=settled).settings(), schema, {})


def _predicted(bench: Workbench, model: StoredModel) -> np.ndarray:
    scores = bench.scores(bench.recipe.network(model.schema.features.width, 0, model.weights))
    return apply_scores(bench, scores, model.score_stage) if model.score_stage else scores


def party(link: Link, job: Job, data: PartyData, settle: Settle, previous: StoredModel | None = None) -> Trained:
    """`previous` is this party's own copy of the model to go on from. A new member is handed one."""
    previous = take_over(link, previous)
    layout, schema = agree_party(link, job, data)
    recipe = settle(layout, schema)
    bench = _workbench(link, recipe, schema, data, with_borders=recipe.privacy.cross_edges != "drop")
    previous_scores = _predicted(bench, previous) if previous else None
    stage = first_stage(recipe, layout, schema, previous)
    network, best_round = bench.train(stage)
    rounds = best_round + (previous.rounds if previous else 0)
    scores, learned, score_stage = bench.scores(network), bench.learned_graph(network), None
    if recipe.privacy.cross_edges == "scores":
        scores, score_stage = scores_party(bench, stage, scores, rounds, previous.score_stage if previous else None)
    link.send(COORDINATOR, Kind.SEALED, _DONE, {})
    model = _stored(link, job, layout, schema, recipe)
    model = replace(model, weights=network.state_dict(), score_stage=score_stage, rounds=rounds)
    return Trained(layout, recipe, model.read_with(data.keys), scores, previous, previous_scores, learned)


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
    link: Link, job: Job, settle: Settle, oversight: Oversight, previous: StoredModel | None = None
) -> Coordinated:
    oversight.progress("agreeing on columns and edges", 0, 1)
    serve_collectives(link, masked=job.privacy.secure_aggregation)
    hand_over(link, previous)
    layout, schema = oversight.checkpoint.agreed = agree_coordinator(link, job, oversight.checkpoint.agreed, previous)
    recipe = settle(layout, schema)
    stage = first_stage(recipe, layout, schema, previous)
    state = coordinate(link, recipe, stage, oversight)
    rounds = state.kept_round + (previous.rounds if previous else 0)
    curves, spreading, score_stage = {"federated": curve(state)}, None, None
    if recipe.privacy.cross_edges == "scores":
        spreading, score_stage, later_curves = scores_coordinator(link, recipe, stage, rounds, oversight)
        curves |= later_curves
    stayed = _wait_for_the_end(link, needs_everyone=recipe.threshold is None)
    model = _stored(link, job, layout, schema, recipe)
    model = replace(model, weights=kept_weights(recipe, stage, state), score_stage=score_stage, rounds=rounds)
    return Coordinated(layout, recipe, model, curves, spreading, state.missed, stayed)


def predicting_party(link: Link, recipe: Recipe, data: PartyData, model: StoredModel) -> np.ndarray:
    """The scores of a party's nodes, known or new."""
    stage = model.score_stage
    crosses = stage.method != "none" if stage else recipe.privacy.cross_edges == "exact"
    scores = _predicted(_workbench(link, recipe, model.schema, data, with_borders=crosses), model)
    link.send(COORDINATOR, Kind.SEALED, _DONE, {})
    return scores


def predicting_coordinator(link: Link, *, masked: bool) -> None:
    serve_collectives(link, masked=masked)
    _wait_for_the_end(link, needs_everyone=True)
