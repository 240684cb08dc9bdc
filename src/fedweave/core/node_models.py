"""The models that a job can name, and their defaults."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from fedweave.data.pyg import is_data
from fedweave.data.schema import FeatureSchema
from fedweave.errors import InputError
from fedweave.nn import GNN, GATLayer, GCNLayer, GINLayer, Graph, Layer, SAGELayer, SAGELSTMLayer, SAGEPoolLayer
from fedweave.nn.adapter import Adapter
from fedweave.nn.nodeformer import NodeFormer
from fedweave.own_code import imported
from fedweave.settings.base import Settings
from fedweave.settings.tables import Model

_MANY_LABELS = 100
"""Training rows for each output, from which a separate weight for a node's own features pays."""
_NODEFORMER_KEYS = {
    "heads",
    "dropout",
    "input_dropout",
    "random_features",
    "samples",
    "temperature",
    "orders",
    "bias_transform",
    "edge_loss",
    "activation",
    "jumping_knowledge",
}


def _stack(layer: Callable[..., Layer], job: Settings, width: int, outputs: int) -> nn.Module:
    model = job.model
    widths = [width, *[model.hidden] * (model.layers - 1), outputs]
    layers = []
    for depth, (inputs, channels) in enumerate(pairwise(widths), 1):
        heads = {"heads": model.heads} if layer is GATLayer and depth < model.layers else {}
        layers.append(layer(inputs, channels, root_weight=bool(model.root_weight), **heads))
    return GNN(layers, dropout=model.dropout or 0.0, input_dropout=model.input_dropout or 0.0)


def _sage(job: Settings, width: int, outputs: int) -> nn.Module:
    if job.model.aggregator == "mean":
        return _stack(SAGELayer, job, width, outputs)
    layer = SAGEPoolLayer if job.model.aggregator == "pool" else SAGELSTMLayer
    return _stack(partial(layer, inner=job.model.hidden), job, width, outputs)


def _gin(job: Settings, width: int, outputs: int) -> nn.Module:
    return _stack(partial(GINLayer, hidden=job.model.hidden), job, width, outputs)


def _nodeformer(job: Settings, width: int, outputs: int) -> nn.Module:
    model = job.model
    keys = model.model_dump(include=_NODEFORMER_KEYS)
    attention = job.privacy.attention if model.attention else "off"
    return NodeFormer(width, model.hidden, outputs, num_layers=model.layers, attention=attention, seed=job.seed, **keys)


MODELS: dict[str, Callable[[Settings, int, int], nn.Module]] = {
    "gcn": partial(_stack, GCNLayer),
    "sage": _sage,
    "gat": partial(_stack, GATLayer),
    "gin": _gin,
    "mlp": partial(_stack, Layer),
    "nodeformer": _nodeformer,
}


def node_defaults(job: Settings, features: FeatureSchema, rows_per_output: float) -> dict[str, Any]:
    model = job.model
    words = features.mostly_sparse
    usual = 0.3 if model.name == "nodeformer" else 0.5 if words else 0.2
    dropout = usual if model.dropout is None else model.dropout
    has_edges = model.knn or any(party.edges is not None or is_data(party.nodes) for party in job.parties.values())
    own_weight = model.name == "sage" or not words or rows_per_output >= _MANY_LABELS
    rate, decay = (0.005, 5e-3) if model.name == "nodeformer" else (0.01, 5e-4)
    # A squared error or a sum over neighbours has no bound, and plain steps that suit the others make it diverge.
    if job.task == "node-regression":
        plain_rate = 0.01 if model.name == "gin" else 0.05
    else:
        plain_rate = 0.05 if model.name == "gin" else 0.5
    return {
        "model.dropout": dropout,
        # Dropping a few of many words regularises; dropping some of a few measurements destroys them.
        "model.input_dropout": dropout if words else 0.0,
        "model.root_weight": own_weight and model.name != "mlp",
        "model.heads": next(heads for heads in (4, 2, 1) if model.hidden % heads == 0) if model.name == "gat" else 1,
        "model.orders": 1 if has_edges else 0,
        "model.edge_loss": 0.01 if has_edges else 0.0,
        "training.learning_rate": rate if job.training.optimizer == "adam" else plain_rate,
        "training.weight_decay": decay if words else 0.0,
    }


def _own(model: Model, width: int, outputs: int) -> Adapter:
    return Adapter(imported(model.name)(width, outputs))


def build_model(job: Settings, outputs: int, width: int) -> nn.Module:
    """For a job whose model keys are all settled."""
    return MODELS[job.model.name](job, width, outputs) if job.model.built_in else _own(job.model, width, outputs)


def try_own_model(model: Model, *, weighted: bool) -> None:
    """Run a user's model on a toy graph, so that a broken contract shows before any training."""
    nodes = 5
    width = 8
    outputs = 3
    graph = Graph.from_edge_index(torch.tensor([[0, 1, 2], [1, 2, 0]]), nodes)
    try:
        with torch.random.fork_rng(devices=[]):
            network = _own(model, width, outputs)
            result = network.float()(torch.randn(nodes, width), graph)
        if result.shape != (nodes, outputs) or not result.requires_grad:
            raise ValueError(f"expected a trainable output of shape {(nodes, outputs)}, got {tuple(result.shape)}")
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"model.name: {model.title} failed on a toy graph ({type(error).__name__}: {error}); it must take "
            "(in_channels, out_channels) and return an nn.Module whose forward takes (x, edge_index)"
        ) from error
    if weighted and network.takes_edges and not network.takes_weights:
        raise InputError(
            f"model.name: the forward of {model.title} takes no edge_weight; add it, or remove data.weight"
        )
