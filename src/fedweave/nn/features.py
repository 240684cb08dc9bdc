"""Operations on node features that may be dense or sparse."""

from typing import overload

import torch
from torch import Tensor, nn

from fedweave.nn.sparse import Pattern, SparseMatrix

Features = Tensor | SparseMatrix
"""`[num_nodes, num_features]`."""


class Linear(nn.Linear):
    """`torch.nn.Linear` that also takes a `SparseMatrix`."""

    def forward(self, x: Features) -> Tensor:
        if isinstance(x, Tensor):
            return super().forward(x)
        product = x @ self.weight.T
        return product if self.bias is None else product + self.bias


@overload
def dropout(x: Tensor, rate: float, training: bool) -> Tensor: ...
@overload
def dropout(x: SparseMatrix, rate: float, training: bool) -> SparseMatrix: ...
def dropout(x: Features, rate: float, training: bool) -> Features:
    """Dropout that leaves a sparse matrix sparse."""
    if not training or rate == 0:
        return x
    values = x if isinstance(x, Tensor) else x.values
    # Comparing uniform draws is about three times faster on a CPU than torch's Bernoulli sampler.
    kept = values * torch.rand_like(values).ge_(rate).div_(1 - rate)
    return kept if isinstance(x, Tensor) else x.with_values(kept)


def take_rows(x: Features, rows: Tensor, device: torch.device | str) -> Features:
    """Those rows of `x`, on `device`."""
    rows = rows.to(x.device)
    if isinstance(x, Tensor):
        return x.index_select(0, rows).to(device)
    offsets = x.pattern.offsets
    starts = offsets[rows]
    lengths = offsets[rows + 1] - offsets[rows]
    ends = lengths.cumsum(0)
    shift = (starts - ends + lengths).repeat_interleave(lengths)
    entries = shift + torch.arange(len(shift), device=x.device)
    offsets = torch.cat([ends.new_zeros(1), ends]).to(device, offsets.dtype)
    pattern = Pattern(offsets, x.pattern.columns[entries].to(device), (len(rows), x.shape[1]))
    return SparseMatrix(pattern, x.values[entries].to(device))


def first_rows(x: Features, count: int) -> Features:
    if x.shape[0] == count:
        return x
    return x[:count] if isinstance(x, Tensor) else take_rows(x, torch.arange(count), x.device)
