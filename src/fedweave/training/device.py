"""Where a job computes. Trees and linear models do so on the CPU, and never load torch."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from fedweave.errors import InputError

if TYPE_CHECKING:
    import torch


def pick_device(name: str) -> "torch.device":
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise InputError(f'training.device: this machine has no {name} device that torch can use; set it to "cpu"')
        torch.cuda.init()  # The engine swaps CUDA's random state only once it exists.
    return device


def require_device(name: str) -> None:
    """Call it once the job's feature is loaded, and with that torch if the job has a network."""
    if "torch" in sys.modules or name.startswith("cuda"):
        pick_device(name)


def can_fork() -> bool:
    """Not where torch is loaded and sees an accelerator: any backward pass, even on the CPU, starts its threads."""
    torch = sys.modules.get("torch")
    return torch is None or not torch.accelerator.is_available()


@contextmanager
def cpu_threads(count: int | None) -> Iterator[None]:
    """Enter it once the job's feature is loaded."""
    with ExitStack() as stack:
        torch = sys.modules.get("torch")
        if torch:
            before = torch.get_num_threads()
            stack.callback(torch.set_num_threads, before)
            torch.set_num_threads(count or before)
        elif count:
            stack.enter_context(threadpool_limits(count))
        yield


def random_state_kept() -> AbstractContextManager[None]:
    """Torch's on the CPU, if anything has loaded torch."""
    torch = sys.modules.get("torch")
    return torch.random.fork_rng(devices=[]) if torch else nullcontext()
