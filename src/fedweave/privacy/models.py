"""Finds what in a model would carry data past the clipping."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

Inputs = Callable[[np.ndarray], tuple[Any, ...]]


def stateful_layers(model: nn.Module) -> Iterator[str]:
    for name, layer in model.named_modules():
        where = f"its layer {name} ({type(layer).__name__})"
        if isinstance(layer, _BatchNorm) or getattr(layer, "track_running_stats", False):
            yield f"{where} takes statistics over many records, with no noise; use GroupNorm or LayerNorm"
        elif getattr(layer, "max_norm", None) is not None or getattr(layer, "scale_grad_by_freq", False):
            yield f"{where} depends on which rows a batch looks up; remove max_norm and scale_grad_by_freq"


def _differ(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() > 1e-4 * (1 + first.abs().max()))


def _shapes(inputs: tuple[Any, ...]) -> list[Any]:
    return [one.shape if isinstance(one, Tensor) else object() for one in inputs]


@torch.no_grad()
def mixes_records(model: nn.Module, inputs: Inputs, rows: np.ndarray) -> bool:
    """Whether the output for the first of these rows changes with the rows beside it."""
    if len(rows) < 2:
        return False
    was_training, twice = model.training, [inputs(np.array([rows[0], other])) for other in (rows[0], rows[-1])]
    mixes = _differ(model.eval()(*inputs(rows[:1]))[0], model(*inputs(rows))[0])
    if _shapes(twice[0]) == _shapes(twice[1]):  # Only then does dropout draw the same for both.
        outputs = []
        for one in twice:
            with torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
                outputs.append(model.train()(*one)[0])
        mixes |= _differ(*outputs)
    model.train(was_training)
    return mixes
