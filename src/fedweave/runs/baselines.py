"""Each party alone, and all data pooled: the federated loop with one party, on the same split."""

import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data.layout import Sizes, merge, summarise
from fedweave.data.pooling import Holders, pooled_adjacency
from fedweave.data.schema import LabelSchema
from fedweave.data.statistics import TrainingRows, fit_schema
from fedweave.engines.local import run_local
from fedweave.job import COORDINATOR
from fedweave.progress import Progress
from fedweave.protocols.horizontal.nodes import first_stage
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.stages import coordinate, curve
from fedweave.protocols.horizontal.subgraph import Subgraph
from fedweave.protocols.horizontal.training import Oversight
from fedweave.protocols.horizontal.workbench import Workbench
from fedweave.runs.outputs import Finished
from fedweave.runs.settle import settle
from fedweave.store.result import Curve


def _as_one(recipe: Recipe) -> Recipe:
    """With no one to gossip with or to lose, local steps are FedAvg's."""
    strategy = "fedavg" if recipe.training.strategy == "gossip" else recipe.training.strategy
    return replace(recipe, training=recipe.training.model_copy(update={"strategy": strategy}), threshold=None)


def _train_as_one(recipe: Recipe, stage: Stage, subgraph: Subgraph, progress: Progress) -> tuple[np.ndarray, Curve]:
    (name,), recipe = stage.sizes, _as_one(recipe)

    def party(link: Link) -> np.ndarray:
        bench = Workbench(link, recipe, subgraph.with_neighbours(recipe.model.knn))
        return bench.scores(bench.train(stage)[0])

    def coordinator(link: Link) -> Curve:
        return curve(coordinate(link, recipe, stage, Oversight(progress)))

    results = run_local({name: party, COORDINATOR: coordinator}, list(Kind)).results
    return results[name], results[COORDINATOR]


def _in_shared_order(own: LabelSchema, shared: LabelSchema) -> LabelSchema:
    """A party's own class counts, with the classes in the federation's order, so that scores line up."""
    if own.classes is None or own.counts is None or shared.classes is None:
        return own
    columns = zip(own.classes, own.counts, shared.classes, strict=True)
    counts = [list(map(dict(zip(names, count, strict=True)).__getitem__, order)) for names, count, order in columns]
    return LabelSchema(classes=shared.classes, counts=counts)


def add_alone(run: Finished, progress: Progress) -> None:
    """Each party with its own columns' statistics and its own edges. Without labels, it can only guess."""
    start, shared, scores = time.perf_counter(), run.ending.model.schema.labels, {}
    for name, data in run.parties.items():
        summary = summarise(data, run.job.privacy.min_count).model_copy(update={"classes": shared.classes})
        if not summary.sizes.train:
            scores[name] = np.tile(run.ending.recipe.task.guess(), (len(data.ids), 1))
            continue
        layout = merge({name: summary}, data.keys.label, data.keys.positive)
        schema = fit_schema(TrainingRows.of(data), layout, lambda values: values)
        schema = schema.model_copy(update={"labels": _in_shared_order(schema.labels, shared)})
        recipe = settle(run.job, layout, schema)
        stage = replace(first_stage(recipe, layout, schema), title=f"{name} alone")
        subgraph = Subgraph.encode(data, schema, recipe.training.dtype)
        scores[name], run.curves[f"alone/{name}"] = _train_as_one(recipe, stage, subgraph, progress)
    run.scores["alone"], run.seconds["alone"] = scores, time.perf_counter() - start


def _stacked(parts: Mapping[str, Subgraph], adjacency: scipy.sparse.csr_array) -> Subgraph:
    graphs = list(parts.values())
    starts = np.cumsum([0, *(len(graph.ids) for graph in graphs)])
    features = [graph.x for graph in graphs]
    dense = all(isinstance(x, np.ndarray) for x in features)
    return Subgraph(
        ids=pa.concat_arrays([graph.ids for graph in graphs]),
        x=np.vstack(features) if dense else scipy.sparse.vstack(list(map(scipy.sparse.csr_array, features)), "csr"),
        y=np.vstack([graph.y for graph in graphs]),
        train=np.concatenate([graph.train + start for graph, start in zip(graphs, starts, strict=False)]),
        val=np.concatenate([graph.val + start for graph, start in zip(graphs, starts, strict=False)]),
        adjacency=adjacency,
    )


def add_pooled(run: Finished, matches: Mapping[str, Holders], progress: Progress) -> None:
    """The whole graph in one place, from the federation's schema and initial weights."""
    start, recipe, schema = time.perf_counter(), run.ending.recipe, run.ending.model.schema
    whole = _stacked(
        {name: Subgraph.encode(data, schema, recipe.training.dtype) for name, data in run.parties.items()},
        pooled_adjacency(run.parties, matches),
    )
    sizes = {"pooled": Sizes(nodes=len(whole.ids), train=len(whole.train), val=len(whole.val))}
    layout = run.ending.layout.model_copy(update={"sizes": sizes})
    stage = replace(first_stage(recipe, layout, schema, run.ending.previous), title="pooled")
    scores, run.curves["pooled"] = _train_as_one(recipe, stage, whole, progress)
    ends = np.cumsum([len(data.ids) for data in run.parties.values()])
    run.scores["pooled"] = dict(zip(run.parties, np.split(scores, ends[:-1]), strict=True))
    run.seconds["pooled"] = time.perf_counter() - start
