"""`model.weights`: a plain safetensors file from which a user's own module starts."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from fedweave.errors import InputError
from fedweave.names import some

_KEY = "model.weights"


def read_weights(path: str) -> dict[str, Tensor]:
    if not Path(path).is_file():
        raise InputError(f"{_KEY}: {path} is no file; name the safetensors file of the module's state_dict")
    try:
        weights = safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{_KEY}: {path} is not a whole safetensors file ({error!s:.100}), and pickles are never loaded; "
            "write one with safetensors.torch.save_model(module, path)"
        ) from None
    if not weights:
        raise InputError(f"{_KEY}: {path} holds no tensor; save the module's state_dict in it")
    broken = [name for name, one in weights.items() if one.isnan().any()]
    if broken:
        raise InputError(f"{_KEY}: {path} has NaN in {some(broken)}; save the weights from before they diverged")
    return weights


def own_module(network: nn.Module) -> nn.Module:
    """Every adapter keeps it under this name."""
    return next(one for name, one in network.named_modules() if name.rpartition(".")[2] == "module")


def unknown_names(module: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[str]:
    state = module.state_dict()
    unknown = [name for name in weights if name not in state]
    if unknown:
        yield (
            f"{_KEY}: the file has {some(unknown)}, and the module's state_dict only {some(state)}; "
            "rename them in the file, or leave them out of it"
        )


def other_shapes(module: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[str]:
    for name, one in module.state_dict().items():
        if name in weights and weights[name].shape != one.shape:
            yield (
                f"{_KEY}: {name} is {list(weights[name].shape)} in the file, and {list(one.shape)} for this job's "
                "columns and classes; leave it out of the file, and it starts afresh"
            )


def left_fresh(module: nn.Module, weights: Mapping[str, Tensor]) -> list[str]:
    """A file holds a tied weight under one of its names."""
    state = module.state_dict(keep_vars=True)
    given = {id(state[name]) for name in weights if name in state}
    return [name for name, one in state.items() if id(one) not in given]


def start_from_file(network: nn.Module, path: str, *, exactly: bool) -> None:
    """Unless `exactly`, a tensor of another shape starts afresh, as it must where a party alone has fewer columns."""
    module = own_module(network)
    weights = read_weights(path)
    problems = [*unknown_names(module, weights), *(other_shapes(module, weights) if exactly else ())]
    if problems:
        raise InputError(problems)
    state = module.state_dict()
    module.load_state_dict({name: one for name, one in weights.items() if one.shape == state[name].shape}, strict=False)
