"""Finds what in a model would carry data past the clipping."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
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


def _same_draws() -> AbstractContextManager[None]:
    return torch.random.fork_rng(devices=range(torch.cuda.device_count()) if torch.cuda.is_initialized() else [])


@torch.no_grad()
def moved_buffers(model: nn.Module, batch: tuple[Any, ...]) -> list[str]:
    """Those that a pass in training changes, through which one record could alter the gradients of later ones."""
    before = {name: one.clone() for name, one in model.named_buffers()}
    was_training = model.training
    with _same_draws():
        model.train()(*batch)
    model.train(was_training)
    return [name for name, one in model.named_buffers() if name not in before or not torch.equal(one, before[name])]


def _differ(first: Tensor, second: Tensor) -> bool:
    return not (first - second).abs().max() <= 1e-4 * (1 + first.abs().max())


def _with_others(model: nn.Module, batch: tuple[Tensor, ...], *, spoilt: bool) -> Tensor:
    """The first row's output in training, under the same dropout at each call."""
    batch = tuple(one.clone() for one in batch)
    for one in batch if spoilt else ():
        one[1:] = math.nan if one.is_floating_point() else one[:1]  # NaN passes through even the faintest attention.
    with _same_draws():
        return model.train()(*batch)[0]


@torch.no_grad()
def mixes_records(model: nn.Module, inputs: Inputs, rows: np.ndarray, *, stacked: bool) -> bool:
    """Whether the output for one of these rows changes with the rows beside it.

    Args:
        stacked: whether each input has one entry for each row, unlike the nodes of graphs.
    """
    if len(rows) < 2:
        return False
    was_training = model.training
    batch = inputs(rows)
    alone = torch.cat([model.eval()(*inputs(rows[index : index + 1])) for index in range(len(rows))])
    mixes = bool(alone.isfinite().all()) and _differ(alone, model(*batch))
    if stacked and all(isinstance(one, Tensor) for one in batch):
        usual = _with_others(model, batch, spoilt=False)
        with suppress(RuntimeError, ValueError, AssertionError):  # A model may refuse NaN.
            mixes |= bool(usual.isfinite().all()) and _differ(usual, _with_others(model, batch, spoilt=True))
    model.train(was_training)
    return mixes
