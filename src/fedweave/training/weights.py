"""A model's shared state as two flat vectors, apart from the weights that stay with a party."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.errors import InputError


def _flat(tensors: Iterable[Tensor], dtype: torch.dtype) -> Tensor:
    return torch.cat(
        [torch.empty(0, dtype=dtype), *(tensor.detach().reshape(-1).to("cpu", dtype) for tensor in tensors)]
    )


def _parts(tensors: Sequence[Tensor], vector: np.ndarray) -> list[Tensor]:
    parts = torch.tensor(vector).split([tensor.numel() for tensor in tensors]) if tensors else ()
    return [part.view(tensor.shape) for tensor, part in zip(tensors, parts, strict=True)]


def _fill(tensors: Sequence[Tensor], vector: np.ndarray) -> None:
    with torch.no_grad():
        for tensor, part in zip(tensors, _parts(tensors, vector), strict=True):
            tensor.copy_(part if tensor.is_floating_point() else part.round())


def as_arrays(state: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """A copy, which further training leaves as it is."""
    return {name: one.numpy(force=True).copy() for name, one in state.items()}


def as_tensors(weights: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    """They share the arrays' memory."""
    return {name: torch.as_tensor(one) for name, one in weights.items()}


def local_names(model: nn.Module) -> set[str]:
    """The entries of the state that stay with a party.

    Any module lists its own in `local_parameters`: the names of parameters, buffers or submodules.
    """
    listed = []
    for path, module in model.named_modules():
        names = getattr(module, "local_parameters", ())
        listed += [f"{path}.{name}".strip(".") for name in ([names] if isinstance(names, str) else names)]
    state = model.state_dict(keep_vars=True) if listed else {}
    local = set()
    for prefix in listed:
        found = {id(tensor) for name, tensor in state.items() if f"{name}.".startswith(f"{prefix}.")}
        if not found:
            raise InputError(
                f"local_parameters: the model has no {prefix!r}; name a key of its state_dict, or a prefix"
            )
        local |= found
    # By identity, so that a tied weight does not leave under its other name.
    return {name for name, tensor in state.items() if id(tensor) in local}


class Weights:
    """Parameters, which an optimiser moves, and buffers such as BatchNorm's, which are only averaged."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.local_names = local_names(model)
        learning = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        self.trainable = [parameter for name, parameter in learning.items() if name not in self.local_names]
        """Those that are shared, in the order of the flat vector."""
        self.local = [parameter for name, parameter in learning.items() if name in self.local_names]
        if not self.trainable:
            raise InputError("the model has no trainable parameter to share; leave some out of local_parameters")
        self._dtype = self.trainable[0].dtype
        stored = model.state_dict().keys() - self.local_names
        self._buffer_names = [name for name, _ in model.named_buffers() if name in stored]

    def shared_state(self) -> dict[str, np.ndarray]:
        return as_arrays({name: one for name, one in self.model.state_dict().items() if name not in self.local_names})

    def local_state(self) -> dict[str, Tensor]:
        state = self.model.state_dict() if self.local_names else {}
        return {name: one.clone() for name, one in state.items() if name in self.local_names}

    def load_local(self, state: Mapping[str, Tensor]) -> None:
        if state:
            self.model.load_state_dict(state, strict=False)

    def _buffer_tensors(self) -> list[Tensor]:
        return [self.model.get_buffer(name) for name in self._buffer_names]

    def parameters(self) -> np.ndarray:
        return _flat(self.trainable, self._dtype).numpy()

    def buffers(self) -> np.ndarray:
        return _flat(self._buffer_tensors(), torch.float64).numpy()

    def shaped(self, vector: np.ndarray) -> list[Tensor]:
        """A flat vector as tensors like those in `trainable`, on their device."""
        return [part.to(like) for like, part in zip(self.trainable, _parts(self.trainable, vector), strict=True)]

    def both(self) -> np.ndarray:
        return np.concatenate([self.parameters(), self.buffers()])

    def gradient(self) -> np.ndarray:
        parts = (torch.zeros_like(tensor) if tensor.grad is None else tensor.grad for tensor in self.trainable)
        return _flat(parts, self._dtype).numpy()

    def load(self, parameters: np.ndarray, buffers: np.ndarray) -> None:
        _fill(self.trainable, parameters)
        _fill(self._buffer_tensors(), buffers)
