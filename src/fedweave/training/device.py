"""Where torch computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fedweave.errors import InputError


def pick_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise InputError(f'training.device: this machine has no {name} device that torch can use; set it to "cpu"')
        torch.cuda.init()  # The engine swaps CUDA's random state only once it exists.
    return device


@contextmanager
def cpu_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
