"""The roles of a node task, from a party's checked tables to a model and its scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from torch import nn

from fedweave.comm.link import Link
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.job import Job
from fedweave.progress import Progress
from fedweave.protocols.horizontal.agreement import agree_coordinator, agree_party
from fedweave.protocols.horizontal.borders import agree_borders
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.scores import apply_scores, scores_coordinator, scores_party
from fedweave.protocols.horizontal.subgraph import Subgraph, Workbench
from fedweave.protocols.horizontal.training import train_coordinator
from fedweave.store.model import ScoreStage
from fedweave.store.result import Curve, Spreading

Settle = Callable[[Layout, Schema], Recipe]
"""Fills in the job's defaults, some of which depend on what the parties agree on."""


@dataclass(frozen=True)
class Trained:
    """What a party ends with."""

    model: nn.Module
    scores: np.ndarray
    score_stage: ScoreStage | None


@dataclass(frozen=True)
class Coordinated:
    """What the coordinator ends with."""

    layout: Layout
    schema: Schema
    recipe: Recipe
    curves: dict[str, Curve]
    spreading: Spreading | None


def first_stage(recipe: Recipe, layout: Layout, schema: Schema) -> Stage:
    return Stage("training", 0, schema.features.width, layout.sizes, recipe.training.rounds)


def _workbench(link: Link, recipe: Recipe, schema: Schema, data: PartyData, *, with_borders: bool) -> Workbench:
    borders = agree_borders(link, data.edges.cross, data.ids) if with_borders else {}
    subgraph = Subgraph.encode(data, schema, recipe.training.dtype)
    return Workbench(link, recipe, replace(subgraph, borders=borders))


def party(link: Link, job: Job, data: PartyData, settle: Settle) -> Trained:
    layout, schema = agree_party(link, job, data)
    recipe = settle(layout, schema)
    bench = _workbench(link, recipe, schema, data, with_borders=recipe.privacy.cross_edges != "drop")
    stage = first_stage(recipe, layout, schema)
    model, best_round = bench.train(stage)
    scores, score_stage = bench.scores(model), None
    if recipe.privacy.cross_edges == "scores":
        scores, score_stage = scores_party(bench, stage, scores, best_round)
    return Trained(model, scores, score_stage)


def coordinator(link: Link, job: Job, settle: Settle, progress: Progress) -> Coordinated:
    progress("agreeing on columns and edges", 0, 1)
    layout, schema = agree_coordinator(link, job)
    recipe = settle(layout, schema)
    stage = first_stage(recipe, layout, schema)
    curves, spreading = {"federated": train_coordinator(link, recipe, stage, progress)}, None
    if recipe.privacy.cross_edges == "scores":
        spreading, refit = scores_coordinator(link, recipe, stage, curves["federated"].best_round, progress)
        curves |= {"refit": refit} if refit else {}
    return Coordinated(layout, schema, recipe, curves, spreading)


def predicting_party(
    link: Link,
    recipe: Recipe,
    schema: Schema,
    data: PartyData,
    model: nn.Module,
    score_stage: ScoreStage | None,
    refit: nn.Module | None,
) -> np.ndarray:
    """The scores of a party's nodes, known or new."""
    crosses = score_stage.method != "none" if score_stage else recipe.privacy.cross_edges == "exact"
    bench = _workbench(link, recipe, schema, data, with_borders=crosses)
    scores = bench.scores(model)
    return apply_scores(bench, scores, score_stage, refit) if score_stage else scores
