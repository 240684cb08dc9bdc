"""Node tasks: their models, and the edges between parties."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from fedweave.job.forms import files_and_model
from fedweave.job.section import Effect, KindName, Section

if TYPE_CHECKING:
    from fedweave.job.job import Job

TASKS = ("node-classification", "node-regression", "node-clustering")
MODEL_NAMES = ("gcn", "sage", "gat", "mlp", "nodeformer")
KEPT = ("privacy.cross_edges", "privacy.attention")

_EXACT = 'privacy.cross_edges = "exact"'


class DataKeys(Section):
    pass


class Model(Section):
    knn: Annotated[int, Field(ge=0, le=1000)] = 0
    aggregator: Literal["mean", "pool", "lstm"] = "mean"
    fanout: Annotated[list[Annotated[int, Field(ge=1, le=1000)]], Field(min_length=1)] | None = None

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


class Training(Section):
    pass


class Privacy(Section):
    cross_edges: Literal["drop", "scores", "exact"] = "drop"
    attention: Literal["local", "global"] = "local"
    folds: Annotated[int, Field(ge=2, le=100)] = 5


def _models(job: "Job") -> Iterator[str]:
    training, model = job.training, job.model
    if job.task in TASKS:
        yield from files_and_model(job, one_of=["nodes"], optional=["edges", "labels", "features"], models=MODEL_NAMES)
        if training.batch_size and model.name not in ("sage", "nodeformer"):
            yield 'training.batch_size: only model.name = "sage" and "nodeformer" train in mini-batches; remove the key'
    if model.learned_edges and not (model.name == "nodeformer" and model.attention):
        yield 'model.learned_edges: only model.name = "nodeformer" with attention learns a graph; remove the key'
    if job.shares_attention and training.strategy_name != "gradient":
        yield (
            'privacy.attention = "global" needs the same weights at all parties, and local steps let them differ; '
            'use "local", or training.strategy = "gradient"'
        )


def _sampling(job: "Job") -> Iterator[str]:
    model = job.model
    for key, is_set in (("aggregator", model.aggregator != "mean"), ("fanout", model.fanout)):
        if is_set and not (model.name == "sage" and job.task in TASKS):
            yield f'model.{key}: only model.name = "sage" in a node task has one; remove the key'
    if model.fanout and len(model.fanout) != model.layers:
        yield f"model.fanout: give one number for each of the {model.layers} layers, from the batch outwards"
    if model.aggregator != "mean" and any(job.party(name).weight for name in job.parties):
        yield f'data.weight: the {model.aggregator} aggregator cannot use it; remove the key, or use "mean"'


def _exactness(job: "Job") -> Iterator[str]:
    model, nodeformer = job.model, job.model.name == "nodeformer"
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


def defaults(job: "Job") -> dict[str, Any]:
    """A batch size, a fan-out and the LSTM each ask GraphSAGE to sample."""
    model = job.model
    if (
        job.task in TASKS
        and model.name == "sage"
        and (job.training.batch_size or model.fanout or model.aggregator == "lstm")
    ):
        return {"training.batch_size": 512, "model.fanout": [25, *[10] * (model.layers - 1)]}
    return {}


def conflicts(job: "Job") -> Iterator[str]:
    yield from _models(job)
    yield from _sampling(job)
    yield from _exactness(job)


def effects(job: "Job") -> Iterator[Effect]:
    if job.cross_edges != "drop":
        setting = f'privacy.cross_edges = "{job.cross_edges}"'
        shown: KindName = "scores" if job.cross_edges == "scores" else "raw"
        yield Effect(setting, ("overlap", shown), needs_everyone=True, joint=True)
    if job.shares_attention:
        yield Effect('privacy.attention = "global"', ("attention",), needs_everyone=True, joint=True)
