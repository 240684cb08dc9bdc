"""A model's state as two flat vectors."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn


def _flat(tensors: Iterable[Tensor], dtype: torch.dtype) -> Tensor:
    return torch.cat(
        [torch.empty(0, dtype=dtype), *(tensor.detach().reshape(-1).to("cpu", dtype) for tensor in tensors)]
    )


def _fill(tensors: Sequence[Tensor], vector: np.ndarray) -> None:
    parts = torch.tensor(vector).split([tensor.numel() for tensor in tensors]) if tensors else ()
    with torch.no_grad():
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.copy_((part if tensor.is_floating_point() else part.round()).view_as(tensor))


class Weights:
    """Parameters, which an optimiser moves, and buffers such as BatchNorm's, which are only averaged."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._dtype = self.trainable[0].dtype
        stored = model.state_dict()
        self._buffer_names = [name for name, _ in model.named_buffers() if name in stored]

    def _buffer_tensors(self) -> list[Tensor]:
        return [self.model.get_buffer(name) for name in self._buffer_names]

    def parameters(self) -> np.ndarray:
        return _flat(self.trainable, self._dtype).numpy()

    def buffers(self) -> np.ndarray:
        return _flat(self._buffer_tensors(), torch.float64).numpy()

    def both(self) -> np.ndarray:
        return np.concatenate([self.parameters(), self.buffers()])

    def gradient(self) -> np.ndarray:
        parts = (torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in self.trainable)
        return _flat(parts, self._dtype).numpy()

    def load(self, parameters: np.ndarray, buffers: np.ndarray) -> None:
        _fill(self.trainable, parameters)
        _fill(self._buffer_tensors(), buffers)
