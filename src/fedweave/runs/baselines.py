"""Each party alone, and all data pooled: the federated loop with one party, on the same split."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import scipy.sparse

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.data.layout import Sizes, merge
from fedweave.data.pooling import pooled_adjacency
from fedweave.data.schema import LabelSchema
from fedweave.data.statistics import TrainingRows, fit_schema
from fedweave.engines.local import run_local
from fedweave.job import COORDINATOR, Job
from fedweave.progress import Progress
from fedweave.protocols.horizontal.nodes import Coordinated, first_stage
from fedweave.protocols.horizontal.recipe import Recipe, Stage
from fedweave.protocols.horizontal.subgraph import Subgraph, Workbench
from fedweave.protocols.horizontal.training import train_coordinator
from fedweave.runs.check import Examined
from fedweave.runs.settle import settle
from fedweave.store.result import Curve


@dataclass(frozen=True)
class Baseline:
    scores: dict[str, np.ndarray]
    curves: dict[str, Curve]


def _train_as_one(recipe: Recipe, stage: Stage, subgraph: Subgraph, progress: Progress) -> tuple[np.ndarray, Curve]:
    (name,) = stage.sizes

    def party(link: Link) -> np.ndarray:
        bench = Workbench(link, recipe, subgraph)
        return bench.scores(bench.train(stage)[0])

    roles = {name: party, COORDINATOR: lambda link: train_coordinator(link, recipe, stage, progress)}
    results = run_local(roles, list(Kind)).results
    return results[name], results[COORDINATOR]


def _in_shared_order(own: LabelSchema, shared: LabelSchema) -> LabelSchema:
    """A party's own class counts, with the classes in the federation's order, so that scores line up."""
    if own.classes is None or own.counts is None or shared.classes is None:
        return own
    columns = zip(own.classes, own.counts, shared.classes, strict=True)
    counts = [list(map(dict(zip(names, count, strict=True)).__getitem__, order)) for names, count, order in columns]
    return LabelSchema(classes=shared.classes, counts=counts)


def alone(job: Job, examined: Examined, federated: Coordinated, progress: Progress) -> Baseline:
    """Each party with its own columns' statistics and its own edges. Without labels, it can only guess."""
    baseline = Baseline({}, {})
    for name, data in examined.parties.items():
        summary = examined.summaries[name].model_copy(update={"classes": federated.layout.classes})
        if not summary.sizes.train:
            baseline.scores[name] = np.tile(federated.recipe.task.guess(), (len(data.ids), 1))
            continue
        layout = merge({name: summary}, data.keys.label, data.keys.positive)
        schema = fit_schema(TrainingRows.of(data), layout, lambda values: values)
        schema = schema.model_copy(update={"labels": _in_shared_order(schema.labels, federated.schema.labels)})
        recipe = settle(job, layout, schema)
        stage = replace(first_stage(recipe, layout, schema), title=f"{name} alone")
        subgraph = Subgraph.encode(data, schema, recipe.training.dtype)
        baseline.scores[name], baseline.curves[f"alone/{name}"] = _train_as_one(recipe, stage, subgraph, progress)
    return baseline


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


def pooled(examined: Examined, federated: Coordinated, progress: Progress) -> Baseline:
    """The whole graph in one place, from the federation's schema and initial weights."""
    recipe, schema, parties = federated.recipe, federated.schema, examined.parties
    whole = _stacked(
        {name: Subgraph.encode(data, schema, recipe.training.dtype) for name, data in parties.items()},
        pooled_adjacency(parties, examined.matches),
    )
    sizes = {"pooled": Sizes(nodes=len(whole.ids), train=len(whole.train), val=len(whole.val))}
    stage = replace(first_stage(recipe, federated.layout, schema), title="pooled", sizes=sizes)
    scores, curve = _train_as_one(recipe, stage, whole, progress)
    ends = np.cumsum([len(data.ids) for data in parties.values()])
    return Baseline(dict(zip(parties, np.split(scores, ends[:-1]), strict=True)), {"pooled": curve})
