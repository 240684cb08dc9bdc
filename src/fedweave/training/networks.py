"""Between a network and the rest of a run, which holds weights as arrays and does without torch."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from fedweave.crypto.keys import derive_key
from fedweave.crypto.masks import keystream
from fedweave.errors import InputError
from fedweave.training.weights import as_tensors, local_names

_TWISTER = slice(3, 3 + 624)
"""The words of the Mersenne Twister in the state of torch's CPU generator, taken as `uint64`."""


def seed_torch(seed: int) -> None:
    """Seed the calling role's random state, which the local engine keeps apart from all others."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def key_torch(key: bytes) -> None:
    """Fill the calling role's random state from a key. `manual_seed` keeps 32 bits, which can all be tried."""
    state = torch.Generator().get_state()
    words = state.numpy().view(np.uint64)[_TWISTER]
    keystream(derive_key(key, "cpu"), words)
    words >>= np.uint64(32)
    torch.set_rng_state(state)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(int.from_bytes(derive_key(key, "cuda")[:8], "big"))


def load_weights(network: nn.Module, weights: Mapping[str, np.ndarray], title: str) -> None:
    """A new member, or the pooled baseline, starts its local weights afresh."""
    try:
        fresh = {name: network.state_dict()[name] for name in local_names(network)}
        network.load_state_dict(fresh | as_tensors(weights))
    except RuntimeError as error:
        raise InputError(
            f"the stored weights do not fit {title} ({error!s:.300}); name the model that was trained"
        ) from None
