"""What `check` says of `model.weights`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.pooling import Holders
from fedweave.data.statistics import agree_schema
from fedweave.errors import InputError, Problems
from fedweave.job.job import Job
from fedweave.job.registry import feature_of
from fedweave.names import some
from fedweave.store.model import StoredModel
from fedweave.training.first_weights import left_fresh, other_shapes, own_module, read_weights, unknown_names


def examine_weights(
    job: Job,
    parties: Mapping[str, PartyData],
    matches: Mapping[str, Holders],
    layout: Layout,
    earlier: StoredModel | None,
    problems: Problems,
) -> None:
    """Raises `InputError` if the file cannot be used at all. `earlier` is the model that `--from` names."""
    path = job.model.weights
    assert path is not None
    if earlier and path != earlier.settings["model"].get("weights"):
        raise InputError("model.weights: --from names the weights to start from as well; leave one of them out")
    if earlier:
        return
    feature = feature_of(job)
    schema = agree_schema(feature.pool(feature.prepared(parties), matches), layout, lambda _: np.asarray)
    config = feature.resolve_defaults(layout, schema)
    stage = feature.roles.first_stage(config, layout, None)
    if stage.number or job.cross_edges == "scores":
        raise InputError(
            "model.weights: this job trains several networks, and sums at the same first weights would show single "
            "rows by their differences; remove the key"
        )
    weights = read_weights(path)
    with torch.random.fork_rng(devices=[]):
        module = own_module(replace(stage, first_weights=None).initial_model(config))
    problems.errors += [*unknown_names(module, weights), *other_shapes(module, weights)]
    fresh = left_fresh(module, weights)
    if fresh:
        problems.warnings.append(f"model.weights: the file has no {some(fresh)}, which start afresh")
