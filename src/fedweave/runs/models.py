"""The models that a job can name, and their defaults."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fedweave.data.schema import FeatureSchema
from fedweave.errors import InputError
from fedweave.job import Model
from fedweave.nn import GNN, GATLayer, GCNLayer, Graph, Layer, SAGELayer
from fedweave.nn.adapter import Adapter

_MANY_LABELS = 100
"""Training rows for each output, from which a separate weight for a node's own features pays."""


def _stack(layer: Callable[..., Layer], model: Model, features: FeatureSchema, width: int, outputs: int) -> nn.Module:
    widths = [width, *[model.hidden] * (model.layers - 1), outputs]
    layers = []
    for depth, (inputs, channels) in enumerate(pairwise(widths), 1):
        heads = {"heads": model.heads} if layer is GATLayer and depth < model.layers else {}
        layers.append(layer(inputs, channels, root_weight=bool(model.root_weight), **heads))
    dropout = model.dropout or 0.0
    # Dropping a few of many words regularises; dropping half of a few measurements destroys them.
    return GNN(layers, dropout=dropout, input_dropout=dropout if features.mostly_sparse else 0.0)


MODELS: dict[str, Callable[[Model, FeatureSchema, int, int], nn.Module]] = {
    "gcn": partial(_stack, GCNLayer),
    "sage": partial(_stack, SAGELayer),
    "gat": partial(_stack, GATLayer),
    "mlp": partial(_stack, Layer),
}


def model_defaults(model: Model, features: FeatureSchema, rows_per_output: float) -> dict[str, Any]:
    own_weight = model.name == "sage" or not features.mostly_sparse or rows_per_output >= _MANY_LABELS
    return {
        "dropout": 0.5 if features.mostly_sparse else 0.2,
        "root_weight": own_weight and model.name != "mlp",
        "heads": next(heads for heads in (4, 2, 1) if model.hidden % heads == 0) if model.name == "gat" else 1,
    }


def _imported(name: str) -> Callable[..., Any]:
    module, _, function = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), function)
    except Exception as error:
        raise InputError(
            f"model.name: cannot load {name} ({type(error).__name__}: {error}); install the module, "
            "or put it in the working folder"
        ) from error


def build_model(model: Model, features: FeatureSchema, outputs: int, width: int) -> nn.Module:
    if model.built_in:
        return MODELS[model.name](model, features, width, outputs)
    return Adapter((_imported(model.name) if isinstance(model.name, str) else model.name)(width, outputs))


def try_own_model(model: Model, *, weighted: bool) -> None:
    """Run a user's model on a toy graph, so that a broken contract shows before any training."""
    nodes, width, outputs = 5, 8, 3
    graph = Graph.from_edge_index(torch.tensor([[0, 1, 2], [1, 2, 0]]), nodes)
    try:
        with torch.random.fork_rng(devices=[]):
            network = build_model(model, FeatureSchema(numbers={}, categories={}, sparse={}, listed={}), outputs, width)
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
