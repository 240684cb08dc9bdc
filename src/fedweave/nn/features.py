"""Operations on node features that may be dense or sparse."""

import torch
from torch import Tensor, nn

from fedweave.nn.sparse import SparseMatrix

Features = Tensor | SparseMatrix
"""`[num_nodes, num_features]`."""


class Linear(nn.Linear):
    """`torch.nn.Linear` that also takes a `SparseMatrix`."""

    def forward(self, x: Features) -> Tensor:
        if isinstance(x, Tensor):
            return super().forward(x)
        product = x @ self.weight.T
        return product if self.bias is None else product + self.bias


def dropout(x: Features, rate: float, training: bool) -> Features:
    """Dropout that leaves a sparse matrix sparse."""
    if not training or rate == 0:
        return x
    values = x if isinstance(x, Tensor) else x.values
    # Comparing uniform draws is about three times faster on a CPU than torch's Bernoulli sampler.
    kept = values * torch.rand_like(values).ge_(rate).div_(1 - rate)
    return kept if isinstance(x, Tensor) else x.with_values(kept)
