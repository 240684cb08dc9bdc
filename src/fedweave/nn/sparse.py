"""A CSR matrix whose product is cheap to differentiate, and operations on features that are dense or sparse.

Torch's own CSR product sorts the matrix into its transpose at every backward pass. Here the
transpose is built once for each pattern and shared by all matrices with that pattern.
"""

from __future__ import annotations

import warnings
from functools import cached_property
from typing import Any, overload

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

warnings.filterwarnings("ignore", message="Sparse (CSR tensor support is in beta|invariant checks are implicitly)")


class Pattern:
    """Where a CSR matrix has entries: row i has `columns[offsets[i]:offsets[i + 1]]`."""

    def __init__(self, offsets: Tensor, columns: Tensor, shape: tuple[int, int]) -> None:
        self.offsets = offsets
        self.columns = columns
        self.shape = shape

    @cached_property
    def rows(self) -> Tensor:
        """The row of each entry."""
        return torch.repeat_interleave(self.offsets.diff().long())

    @cached_property
    def transposed(self) -> tuple[Pattern, Tensor]:
        """The transposed pattern, and for each of its entries the position in this one."""
        columns = self.columns.cpu().numpy()
        positions = np.arange(len(columns), dtype=columns.dtype)
        flipped = scipy.sparse.csr_array((positions, columns, self.offsets.cpu().numpy()), self.shape).tocsc()
        offsets, rows, order = (
            torch.from_numpy(part).to(self.columns) for part in (flipped.indptr, flipped.indices, flipped.data)
        )
        return Pattern(offsets, rows, (self.shape[1], self.shape[0])), order

    def fill(self, values: Tensor) -> Tensor:
        """A torch CSR tensor with this pattern."""
        return torch.sparse_csr_tensor(self.offsets, self.columns, values, self.shape, check_invariants=False)


class SparseMatrix:
    """A pattern with values. `matrix @ dense` is differentiable in both."""

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern = pattern
        self.values = values

    @classmethod
    def from_scipy(
        cls, matrix: Any, dtype: torch.dtype = torch.float32, device: torch.device | str = "cpu"
    ) -> SparseMatrix:
        matrix = scipy.sparse.csr_array(matrix)
        matrix.sum_duplicates()
        index_type = torch.int32 if max(matrix.nnz, *matrix.shape) < 2**31 else torch.int64
        offsets = torch.from_numpy(matrix.indptr).to(device, index_type)
        columns = torch.from_numpy(matrix.indices).to(device, index_type)
        return cls(Pattern(offsets, columns, matrix.shape), torch.from_numpy(matrix.data).to(device, dtype))

    def to_scipy(self) -> Any:
        parts = (self.values.detach(), self.pattern.columns, self.pattern.offsets)
        return scipy.sparse.csr_array(tuple(part.cpu().numpy() for part in parts), self.shape)

    def to_dense(self) -> Tensor:
        return self.pattern.fill(self.values).to_dense()

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.values.device

    def with_values(self, values: Tensor) -> SparseMatrix:
        return SparseMatrix(self.pattern, values)

    @cached_property
    def transposed(self) -> SparseMatrix:
        """The transpose, outside autograd."""
        pattern, order = self.pattern.transposed
        return SparseMatrix(pattern, self.values.detach().index_select(0, order))

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(self.values, dense, self)


def _multiply(matrix: SparseMatrix, dense: Tensor) -> Tensor:
    if dense.device.type == "cpu" and dense.dtype == torch.float32:
        # The same sums, about three times faster than the CPU's CSR product.
        columns = matrix.pattern.columns
        offsets = matrix.pattern.offsets
        values = matrix.values.detach()
        return torch.nn.functional.embedding_bag(
            columns,
            dense.detach().contiguous(),
            offsets,
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        )
    result = dense.new_zeros(matrix.shape[0], dense.shape[1])
    if len(matrix.values):
        result.addmm_(matrix.pattern.fill(matrix.values.detach()), dense.contiguous())
    return result


def sampled_product(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """`left[i] · right[j]` for each entry (i, j), with no entries x width tensor. Outside autograd."""
    zeros = left.new_zeros(len(pattern.columns))
    if not len(zeros):
        return zeros
    return torch.sparse.sampled_addmm(pattern.fill(zeros), left.contiguous(), right.contiguous().T).values()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, dense: Tensor, matrix: SparseMatrix) -> Tensor:
        ctx.matrix = matrix
        if values.requires_grad:
            ctx.save_for_backward(dense)
        return _multiply(matrix, dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        of_values = None
        of_dense = None
        if ctx.needs_input_grad[0]:
            of_values = sampled_product(ctx.matrix.pattern, gradient, ctx.saved_tensors[0])
        if ctx.needs_input_grad[1]:
            of_dense = _multiply(ctx.matrix.transposed, gradient)
        return of_values, of_dense, None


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
