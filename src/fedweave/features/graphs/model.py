"""The models of whole graphs that a job can name, and their defaults."""

import inspect
from typing import Any

import torch
from torch import nn

from fedweave.core import node_models
from fedweave.core.graph_inputs import input_widths, readout_defaults
from fedweave.data.collection import FORM, MOLECULES
from fedweave.data.schema import Schema
from fedweave.errors import InputError
from fedweave.nn.readout import GINEncoder, GraphBatch, GraphModel, NodeEncoder, OwnModule, ReadOut
from fedweave.own_code import imported
from fedweave.settings.base import Settings
from fedweave.settings.tables import Model


def graph_defaults(job: Settings, schema: Schema, train_rows: int) -> dict[str, Any]:
    chemical = schema.facts[FORM] == MOLECULES and job.model.built_in
    shared = job.privacy.labels == "shared" and job.privacy.unit is None
    return {
        **node_models.node_defaults(job, schema.features, 0),
        **readout_defaults(job, train_rows),
        "model.input_dropout": 0.0,
        "model.root_weight": job.model.name != "mlp",
        "model.orders": 1,
        "model.edge_loss": 0.0,
        "model.descriptors": chemical,
        "model.fingerprint": 1024 if chemical and job.privacy.unit is None else 0,
        "training.own_prior": shared
        and not (job.is_regression or job.training.fine_tune or job.training.strategy == "sfl"),
    }


def _own(model: Model, widths: tuple[int, int, int], outputs: int) -> OwnModule:
    nodes, edges, columns = widths
    build = imported(model.name)
    more = {"edge_dim": edges} if "edge_dim" in inspect.signature(build).parameters else {}
    return OwnModule(build(nodes, outputs, **more), columns, outputs)


def build_graph_model(job: Settings, schema: Schema, outputs: int) -> nn.Module:
    """For a job whose model keys are all settled."""
    model = job.model
    own_head = job.privacy.labels == "own"
    widths = input_widths(schema, model)
    nodes, edges, columns = widths
    if not model.built_in:
        if not own_head:
            return _own(model, widths, outputs)
        return GraphModel(_own(model, widths, model.hidden), model.hidden, outputs, own_head=True)
    encoder: nn.Module
    if model.name == "gin":
        encoder = GINEncoder(nodes, edges, model.hidden, model.layers, model.input_dropout or 0.0)
    else:
        encoder = NodeEncoder(node_models.build_model(job, model.hidden, nodes + edges))
    body = ReadOut(encoder, model.hidden, columns, model.fingerprint or 0, model.dropout or 0.0)
    return GraphModel(body, model.hidden, outputs, own_head=own_head)


def try_own_graph_model(model: Model) -> None:
    """Run a user's model on two toy graphs, so that a broken contract shows before any training."""
    outputs = 3
    try:
        with torch.random.fork_rng(devices=[]):
            graphs = GraphBatch(
                x=torch.randn(5, 8),
                edge_index=torch.tensor([[0, 1, 1, 2, 3, 4], [1, 0, 2, 1, 4, 3]]),
                edge_attr=torch.randn(6, 4),
                batch=torch.tensor([0, 0, 0, 1, 1]),
                sizes=torch.tensor([[3.0], [2.0]]),
                columns=torch.zeros(2, 1),
            )
            result = _own(model, (8, 4, 1), outputs).float().of_graphs(graphs)
        if result.shape != (2, outputs) or not result.requires_grad:
            raise ValueError(f"expected a trainable output of shape {(2, outputs)}, got {tuple(result.shape)}")
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"model.name: {model.title} failed on two toy graphs ({type(error).__name__}: {error}); it must take "
            "(in_channels, out_channels) and return an nn.Module whose forward takes (x, edge_index, batch)"
        ) from error
