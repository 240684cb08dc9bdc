"""The random projections and the Gumbel noise, drawn without torch's global generator."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_EVALUATION, _TRAINING, _NOISE = range(3)


def orthogonal_projection(num_features: int, width: int, generator: torch.Generator) -> Tensor:
    """`[num_features, width]` in float64: rows that are each N(0, I), and orthogonal in blocks."""
    blocks = -(-num_features // width)
    gaussian = torch.randn(blocks, width, min(width, num_features), generator=generator, dtype=torch.float64)
    q, r = torch.linalg.qr(gaussian)
    # QR's sign convention favours some directions, which would bias the estimate of the kernel.
    directions = (q * r.diagonal(dim1=1, dim2=2).sign()[:, None]).mT
    lengths = torch.linalg.vector_norm(gaussian, dim=1)
    return (directions * lengths[..., None]).reshape(-1, width)[:num_features]


@dataclass
class Randomness:
    """One layer's draws. Each depends only on these fields, so `step` is all that resuming needs.

    Attributes:
        seed: Decides the projections. Parties that attend to each other must share it.
        layer: Keeps apart the draws of layers with one seed.
        noise_seed: Decides the Gumbel noise. Each party should have its own.
        step: The number of training passes so far.
        noise_hook: Replaces the noise. Takes `(step, layer)`, and returns standard Gumbel draws of
            shape `[num_nodes, heads, samples]`.
    """

    seed: int
    layer: int
    noise_seed: int
    step: int = 0
    noise_hook: Callable[[int, int], Tensor] | None = None

    def evaluation_projection(self, num_features: int, width: int) -> Tensor:
        return orthogonal_projection(num_features, width, self._generator(self.seed, _EVALUATION, 0))

    def training_projection(self, num_features: int, width: int) -> Tensor:
        """Drawn on the CPU, so that parties with different devices agree."""
        return orthogonal_projection(num_features, width, self._generator(self.seed, _TRAINING, self.step))

    def gumbel(self, shape: tuple[int, int, int], like: Tensor) -> Tensor:
        if self.noise_hook is not None:
            noise = self.noise_hook(self.step, self.layer)
            if noise.shape != shape:
                raise ValueError(f"the noise hook returned shape {tuple(noise.shape)}, not {shape}")
            return noise.to(like)
        generator = self._generator(self.noise_seed, _NOISE, self.step, like.device)
        uniform = torch.rand(shape, generator=generator, dtype=like.dtype, device=like.device)
        return uniform.clamp_(min=torch.finfo(like.dtype).tiny).log_().neg_().log_().neg_()

    def _generator(self, seed: int, purpose: int, step: int, device: torch.device | str = "cpu") -> torch.Generator:
        sequence = np.random.SeedSequence(seed % 2**64, spawn_key=(purpose, self.layer, step))
        return torch.Generator(device).manual_seed(int(sequence.generate_state(1, np.uint64)[0]))
