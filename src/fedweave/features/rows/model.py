"""The models for tables, pictures and texts, and their defaults."""

import inspect
import math
from pkgutil import resolve_name
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from fedweave.core.row_inputs import column_width
from fedweave.core.row_networks import RowMLP, input_shape
from fedweave.data.pictures import agreed_shape
from fedweave.data.schema import Schema
from fedweave.errors import InputError
from fedweave.features.rows.settings import architectures
from fedweave.nn.adapter import RowAdapter
from fedweave.nn.hypernetwork import Generated, Networks
from fedweave.own_code import imported
from fedweave.settings.base import Settings
from fedweave.settings.rows import form_of, share_in_a_round
from fedweave.settings.tables import Model
from fedweave.training.weights import local_names

_EXAMPLES = 500_000
"""That all rounds together train on, unless that is under `_PASSES` over the rows, or over one or two in a round."""
_PASSES = 8
_WHOLE_BATCH = 200_000
"""The most training rows for which a step takes them all."""


def network_of(job: Settings) -> RowMLP:
    """A user's own network gets the defaults of the MLP."""
    code = job.spec.network.code
    return resolve_name(f"fedweave.{code}")(job) if code else RowMLP(job)


def _model_defaults(job: Settings) -> dict[str, Any]:
    model = job.model
    form = form_of(job)
    dropout = 0.0 if model.name == "linear" else 0.1 if form == "images" else 0.2
    keys: dict[str, Any] = {"model.dropout": dropout, "model.input_dropout": 0.0}
    if form == "text":
        keys["model.buckets"] = 2**17 if model.name == "linear" and not model.architectures else 2**14
        keys["model.ngrams"] = 2 if model.built_in else None
    if model.architectures:
        keys["model.decoder_rank"] = 4
    if "cnn" in (model.name, *(one.name for one in model.architectures.values())):
        keys["model.channels"] = 16
    return keys


def row_defaults(job: Settings, train_rows: int) -> dict[str, Any]:
    training = job.training
    form = form_of(job)
    rows = max(train_rows, 1)
    linear = job.model.name == "linear"
    adam = training.optimizer == "adam"
    keys = _model_defaults(job)
    # For n-grams, the usual prior of a logistic regression, which fades as the rows grow.
    keys["training.weight_decay"] = 0.3 / rows if form == "text" and job.model.built_in else 0.0
    if training.strategy_name == "gradient":
        light = form != "images" and job.model.built_in
        size = (None if rows <= _WHOLE_BATCH else 16384) if light else 128
        rate = (0.1 if linear else 0.01) if light else 0.003
        return keys | {"training.batch_size": size, "training.learning_rate": rate if adam else 0.5 if light else 0.1}
    sparse = form == "text" and linear
    plain_rate = 0.1
    if form == "images" and training.strategy == "scaffold":
        plain_rate = 0.003 if job.is_regression else 0.03
    keys |= {
        "training.batch_size": 32,
        "training.learning_rate": (0.02 if sparse else 0.002) if adam else 2.0 if sparse else plain_rate,
    }
    if training.local_steps is None:
        share = share_in_a_round(job)
        most = 1 if share == 1 else 2
        epochs = max(_EXAMPLES / rows, _PASSES) / (training.rounds * share)
        keys |= {"training.local_steps": None, "training.local_epochs": min(math.ceil(epochs * 100) / 100, most)}
    return keys


def _own(model: Model, inputs: int, outputs: int, offered: dict[str, Any]) -> RowAdapter:
    """Of the `offered` arguments, the function gets those that it names."""
    function = imported(model.name)
    named = inspect.signature(function).parameters
    module = function(inputs, outputs, **{key: offered[key] for key in offered if key in named} | model.arguments)
    if not isinstance(module, nn.Module):
        raise TypeError(f"expected an nn.Module, got {type(module).__name__}")
    return RowAdapter(module)


def _tried(model: Model, inputs: int, outputs: int, offered: dict[str, Any], batch: list[torch.Tensor]) -> RowAdapter:
    """Runs a copy of a user's model on a made-up batch, so that a broken contract is named as such."""
    try:
        with torch.random.fork_rng(devices=[]):
            network = _own(model, inputs, outputs, offered).float()
            result = network(*batch)
            extra = network.extra_loss
        if result.shape != (len(batch[0]), outputs) or not result.requires_grad:
            raise ValueError(f"expected a trainable output of {(len(batch[0]), outputs)}, got {tuple(result.shape)}")
        if extra is not None and extra.shape != ():
            raise ValueError(f"expected an extra loss of one number, got {tuple(extra.shape)}")
    except InputError:
        raise
    except Exception as error:
        shapes = " and ".join(str(tuple(one.shape)) for one in batch)
        raise InputError(
            f"model.name: {model.title} failed ({type(error).__name__}: {error}); called with ({inputs}, {outputs}) "
            f"and model.arguments, it must return an nn.Module whose forward takes {shapes}; see docs/python.md"
        ) from error
    return network


def _contract(job: Settings, schema: Schema) -> tuple[int, dict[str, Any], list[torch.Tensor]]:
    """For a user's model: its `in_channels`, the further arguments on offer, and a made-up batch."""
    form = form_of(job)
    rows = 5

    def ramp(*shape: int) -> torch.Tensor:
        return torch.linspace(0, 1, rows * math.prod(shape)).view(rows, *shape)

    if form == "images":
        height, width, channels = agreed_shape(schema.facts)
        return channels, {"size": (height, width)}, [ramp(channels, height, width)]
    if form == "text":
        columns = column_width(schema.features)
        if job.model.built_in:
            return 0, {}, [ramp((job.model.buckets or 0) + columns)]
        words = torch.ones(rows, 7, dtype=torch.int64)
        return job.model.buckets or 0, {"features": columns}, [words, *([ramp(columns)] if columns else [])]
    return schema.features.width, {}, [ramp(schema.features.width)]


def _variants(job: Settings) -> list[Settings]:
    """A job for each architecture."""
    keys = [{f"model.{key}": value for key, value in one.keys_set().items()} for one in architectures(job.model)]
    return list(map(job.changed, keys)) or [job]


def try_own_model(job: Settings, schema: Schema, outputs: int) -> None:
    """Raises `InputError` if a user's model breaks its contract."""
    if job.model.buckets is None:
        job = job.changed({"model.buckets": _model_defaults(job).get("model.buckets")})
    for variant in _variants(job):
        inputs, offered, batch = _contract(variant, schema)
        local_names(_tried(variant.model, inputs, outputs, offered, batch))


def _network(job: Settings, schema: Schema, outputs: int) -> nn.Module:
    model = job.model
    if not model.built_in:
        inputs, offered, batch = _contract(job, schema)
        network = _own(model, inputs, outputs, offered)
        if any(map(is_lazy, [*network.parameters(), *network.buffers()])):  # These get their shapes from a first batch.
            with torch.no_grad():
                network.eval()(*batch)
            network.train()
        return network
    return network_of(job).build(input_shape(job, schema), outputs)


def _shared_parameters(network: nn.Module) -> list[str]:
    local = local_names(network)
    return [name for name, tensor in network.named_parameters() if tensor.requires_grad and name not in local]


def build_model(job: Settings, schema: Schema, outputs: int) -> nn.Module:
    """For a job whose model keys are all settled."""
    networks = [_network(variant, schema, outputs) for variant in _variants(job)]
    if not job.model.architectures:
        return networks[0]
    if not job.model.decoder_rank:
        return Networks(networks)
    with torch.enable_grad():
        batch = _contract(job, schema)[2]
        return Generated(networks, batch, list(map(_shared_parameters, networks)), job.model.decoder_rank)
