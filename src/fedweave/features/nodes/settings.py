"""Node tasks: their models, and the edges between parties."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fedweave.settings.forms import files_and_model
from fedweave.settings.section import Effect, KindName, Section

if TYPE_CHECKING:
    from fedweave.settings.base import Settings

CLUSTERING = "node-clustering"
_LABELLED = ("node-classification", "node-regression")
TASKS = (*_LABELLED, CLUSTERING)
MODEL_NAMES = ("gcn", "sage", "gat", "gin", "mlp", "nodeformer")
KEPT = ("privacy.cross_edges", "privacy.attention", "privacy.shared_nodes")

_SHARED = "privacy.shared_nodes = true"
_EXACT = 'privacy.cross_edges = "exact"'


class Model(Section):
    knn: Annotated[int, Field(ge=0, le=1000)] = 0
    aggregator: Literal["mean", "pool", "lstm"] = "mean"
    fanout: Annotated[list[Annotated[int, Field(ge=1, le=1000)]], Field(min_length=1)] | None = None
    missing_neighbours: Annotated[int, Field(ge=0, le=50)] = 0
    clusters: Annotated[int, Field(ge=2, le=1000)] | None = None

    attention: bool = True
    random_features: Annotated[int, Field(ge=1, le=65536)] = 30
    samples: Annotated[int, Field(ge=0, le=1000)] = 5
    temperature: Annotated[float, Field(gt=0)] = 1.0
    orders: Annotated[int, Field(ge=0, le=8)] | None = None
    bias_transform: Literal["identity", "sigmoid"] = "identity"
    edge_loss: Annotated[float, Field(ge=0)] | None = None
    activation: bool = True
    jumping_knowledge: bool = False
    learned_edges: Annotated[int, Field(ge=0, le=1000)] = 0


class Privacy(Section):
    cross_edges: Literal["drop", "scores", "exact"] = "drop"
    attention: Literal["local", "global"] = "local"
    folds: Annotated[int, Field(ge=2, le=100)] = 5
    shared_nodes: bool = False


def _models(job: "Settings") -> Iterator[str]:
    training = job.training
    model = job.model
    if job.task in TASKS:
        names = MODEL_NAMES if job.task == CLUSTERING else (*MODEL_NAMES, "rgcn")
        yield from files_and_model(job, one_of=["nodes"], optional=["edges", "labels", "features"], models=names)
        if training.batch_size and model.name not in ("sage", "nodeformer"):
            yield 'training.batch_size: only model.name = "sage" and "nodeformer" train in mini-batches; remove the key'
    if model.learned_edges and not (model.name == "nodeformer" and model.attention):
        yield 'model.learned_edges: only model.name = "nodeformer" with attention learns a graph; remove the key'
    if job.shares_attention and training.strategy_name != "gradient":
        yield (
            'privacy.attention = "global" needs the same weights at all parties, and local steps let them differ; '
            'use "local", or training.strategy = "gradient"'
        )


def _sampling(job: "Settings") -> Iterator[str]:
    model = job.model
    for key, is_set in (("aggregator", model.aggregator != "mean"), ("fanout", model.fanout)):
        if is_set and not (model.name == "sage" and job.task in TASKS):
            yield f'model.{key}: only model.name = "sage" in a node task has one; remove the key'
    if model.fanout and len(model.fanout) != model.layers:
        yield f"model.fanout: give one number for each of the {model.layers} layers, from the batch outwards"
    if model.aggregator != "mean" and any(job.party(name).weight for name in job.parties):
        yield f'data.weight: the {model.aggregator} aggregator cannot use it; remove the key, or use "mean"'


def _exactness(job: "Settings") -> Iterator[str]:
    model = job.model
    nodeformer = job.model.name == "nodeformer"
    obstacles = {
        "local steps let the parties' weights differ": job.training.strategy_name != "gradient",
        "a user's own model exchanges no vectors along edges": not model.built_in,
        "the LSTM reads a sample of a node's neighbours, in a random order": model.aggregator == "lstm",
        "mini-batches leave edges out (training.batch_size)": job.training.batch_size,
        "nearest neighbours are found inside each party only (model.knn)": model.knn,
        'attention stays inside each party unless privacy.attention = "global"': (
            nodeformer and model.attention and not job.shares_attention
        ),
        "only first-order bias crosses between parties (model.orders)": nodeformer and (model.orders or 0) > 1,
    }
    for obstacle, holds in obstacles.items():
        if holds and job.cross_edges == "exact":
            yield f'{_EXACT} would not equal pooled training, since {obstacle}; change that, or use "scores"'


def _refusals(setting: str, obstacles: Mapping[str, Any]) -> Iterator[str]:
    return (f"{setting}: {obstacle}; remove one of the two" for obstacle, holds in obstacles.items() if holds)


def _shared_nodes(job: "Settings") -> Iterator[str]:
    obstacles = {
        f"task = {job.task!r} cannot count a node once; only node classification and regression do": (
            job.task not in _LABELLED
        ),
        "under privacy.cross_edges an edge's far end must have one owner": job.cross_edges != "drop",
        'privacy.attention = "global" would attend to such a node once for each holder': job.shares_attention,
        "privacy.unit bounds what one party's data shows, and such a node is in several": job.privacy.unit,
    }
    return _refusals(_SHARED, obstacles if job.privacy.shared_nodes else {})


def _missing_neighbours(job: "Settings") -> Iterator[str]:
    model = job.model
    obstacles = {
        f"task = {job.task!r} generates none; only node classification and regression do": job.task not in _LABELLED,
        f"model.name = {model.title!r} does not average over neighbours": model.name in ("mlp", "nodeformer"),
        "it stands in for the edges that privacy.cross_edges would use": job.cross_edges != "drop",
        "its generator trains on a party's whole graph, and training.batch_size asks for less": job.training.batch_size,
        "privacy.encryption hides one model from the coordinator, and this trains three": job.privacy.encryption
        != "masks",
        "privacy.unit does not cover its generator": job.privacy.unit,
    }
    return _refusals("model.missing_neighbours", obstacles if model.missing_neighbours else {})


def _clustering(job: "Settings") -> Iterator[str]:
    training = job.training
    if job.task != CLUSTERING:
        if job.model.clusters:
            yield f'model.clusters: only task = "{CLUSTERING}" finds clusters; remove the key'
        if training.metric == "nmi":
            yield f"training.metric: nmi does not measure {job.task}; remove the key"
        return
    obstacles = {
        'it has no scores to spread, as privacy.cross_edges = "scores" would': job.cross_edges == "scores",
        'model.name = "nodeformer" is not among its encoders': job.model.name == "nodeformer",
        "it trains on a party's whole graph, and training.batch_size asks for less": training.batch_size,
        f"training.metric = {training.metric!r} does not measure it": training.metric not in (None, "nmi"),
        "its centres hold for the shared encoder only, which training.fine_tune would change": training.fine_tune,
        "training.aggregation would not protect its k-means from a bad party": training.aggregation != "mean",
        "privacy.unit does not cover its k-means": job.privacy.unit,
    }
    yield from _refusals(f'task = "{CLUSTERING}"', obstacles)
    if any(len(job.party(name).label) > 1 for name in job.parties):
        yield "data.label: clusters are measured against one column; name one"


def defaults(job: "Settings") -> dict[str, Any]:
    model = job.model
    keys = dict[str, Any]()
    # A batch size, a fan-out and the LSTM each ask GraphSAGE to sample.
    if (
        job.task in TASKS
        and model.name == "sage"
        and (job.training.batch_size or model.fanout or model.aggregator == "lstm")
    ):
        keys |= {"training.batch_size": 512, "model.fanout": [25, *[10] * (model.layers - 1)]}
    return keys | ({"training.rounds": 100} if job.task == CLUSTERING else {})


def conflicts(job: "Settings") -> Iterator[str]:
    for rule in (_models, _sampling, _exactness, _shared_nodes, _missing_neighbours, _clustering):
        yield from rule(job)


def effects(job: "Settings") -> Iterator[Effect]:
    if job.cross_edges != "drop":
        setting = f'privacy.cross_edges = "{job.cross_edges}"'
        shown: KindName = "scores" if job.cross_edges == "scores" else "raw"
        yield Effect(setting, ("overlap", shown), needs_everyone=True, joint=True)
    if job.shares_attention:
        yield Effect('privacy.attention = "global"', ("attention",), needs_everyone=True, joint=True)
    if job.privacy.shared_nodes and len(job.parties) > 1:
        yield Effect(_SHARED, ("overlap", "scores"), needs_everyone=True, joint=True)
    if job.model.missing_neighbours:
        yield Effect("model.missing_neighbours", needs_everyone=True)
    if job.task == CLUSTERING:
        yield Effect(f'task = "{CLUSTERING}"', needs_everyone=True)


def baseline(job: "Settings") -> dict[str, Any]:
    """The baselines are plain models."""
    return {"privacy.shared_nodes": False, "model.missing_neighbours": 0}
