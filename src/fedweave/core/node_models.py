"""The network on nodes that a job names, built in or a user's own, and its defaults."""

from pkgutil import resolve_name
from typing import Any

import torch
from torch import nn

from fedweave.core.graph_networks import GraphNetwork
from fedweave.data.schema import FeatureSchema
from fedweave.errors import InputError
from fedweave.nn import Graph
from fedweave.nn.adapter import Adapter
from fedweave.own_code import imported
from fedweave.settings.base import Settings
from fedweave.settings.tables import Model


class _Own(GraphNetwork):
    def build(self, width: int, outputs: int) -> nn.Module:
        return _own(self.job.model, width, outputs)


def network_of(job: Settings) -> GraphNetwork:
    """A user's own network gets the usual defaults, and so does one that a feature builds itself."""
    code = job.spec.network.code
    return resolve_name(f"fedweave.{code}")(job) if code else _Own(job)


def node_defaults(job: Settings, features: FeatureSchema, rows_per_output: float) -> dict[str, Any]:
    model = job.model
    network = network_of(job)
    words = features.mostly_sparse
    dropout = network.dropout(words=words) if model.dropout is None else model.dropout
    has_edges = model.knn or any(party.has_edges for party in job.parties.values())
    plain_rate = network.plain_rate(squared_error=job.is_regression)
    return {
        "model.dropout": dropout,
        # Dropping a few of many words regularises; dropping some of a few measurements destroys them.
        "model.input_dropout": dropout if words else 0.0,
        "model.root_weight": network.root_weight(rows_per_output, words=words),
        "model.heads": network.heads(),
        "model.orders": 1 if has_edges else 0,
        "model.edge_loss": 0.01 if has_edges else 0.0,
        "training.learning_rate": network.adam_rate if job.training.optimizer == "adam" else plain_rate,
        "training.weight_decay": network.weight_decay if words else 0.0,
    }


def _own(model: Model, width: int, outputs: int) -> Adapter:
    return Adapter(imported(model.name)(width, outputs))


def build_model(job: Settings, outputs: int, width: int) -> nn.Module:
    """For a job whose model keys are all resolved."""
    return network_of(job).build(width, outputs)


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
