"""Inputs of a linear model that are sparse, or propagated along edges as in APPNP (Gasteiger and others, 2019)."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fedweave.errors import RefusalError
from fedweave.mpc import Mpc, Shared, concatenate, encode, stack
from fedweave.mpc.edges import EdgeSums, rounded_up
from fedweave.training.sealed.linear import VECTOR_BITS, Inputs
from fedweave.training.sealed.means import SHARE_BITS, Mean
from fedweave.training.sealed.objective import hidden_from_each

MOST_ENTRIES = 2**25
_ENTRIES = "rounded numbers of feature values"
_RESTART_BITS = 4
"""At each step a node's own score makes up a sixteenth."""


def unit_words(words: Any) -> Any:
    """CSR: counts on a log scale, with each row at length 1."""
    words.data = np.sign(words.data) * np.log1p(np.abs(words.data))
    lengths = np.sqrt((words * words).sum(axis=1))
    words.data /= np.repeat(lengths, np.diff(words.indptr))
    return words


class SparseInputs(Inputs):
    """The entries are one more set of edges, from columns to rows.

    Args:
        entries: a party's own, as a COO matrix with its `sizes` of rows.
        joined, by_party: lead from the parties' rows to all rows, and back.
    """

    forms = 1

    def __init__(
        self,
        mpc: Mpc,
        entries: Any,
        shape: tuple[int, int],
        sizes: Mapping[str, int],
        joined: Callable[[Sequence[Shared]], Shared],
        by_party: Callable[[Shared], Sequence[Shared]],
    ) -> None:
        self._mpc = mpc
        self._joined = joined
        self._by_party = by_party
        self.rows, self.width = shape
        told = mpc.announce(_ENTRIES, None if entries is None else [rounded_up(entries.nnz)])
        counts = {party: count for party, (count,) in told.items()}
        if sum(counts.values()) > MOST_ENTRIES:
            raise RefusalError(
                f"a sealed linear model takes up to {MOST_ENTRIES:,} feature values that are not zero, and the parties "
                "have more; list some columns under data.ignore"
            )
        self._sums = EdgeSums(mpc, counts, self.width, sizes, None if entries is None else (entries.col, entries.row))
        self._values = mpc.mask(*self._sums.share(None if entries is None else encode(entries.data, VECTOR_BITS)))

    def scores(self, weights: Shared, *, exact: bool = False) -> Shared:
        sums = self._joined(self._sums.forward(weights[0], self._values))
        return self._mpc.rescale(sums, VECTOR_BITS, exact=exact)[None]

    def transposed(self, scores: Shared) -> Shared:
        pulled = self._sums.backward(self._by_party(scores[0]), self._values)
        return self._mpc.rescale(pulled, VECTOR_BITS)[None]


def propagated(
    mpc: Mpc, mean: Mean | None, x: Shared, steps: int, *, back: bool = False, exact: bool = False
) -> Shared:
    """Of `[outputs, nodes]`. With `back`, the transpose. Without steps it needs no `mean`."""
    spread = x
    for _ in range(steps):
        assert mean is not None
        sums = mean.transposed(spread) if back else mean.of(spread)
        mixed = sums * (2**_RESTART_BITS - 1) + (x << SHARE_BITS)
        spread = mpc.rescale(mixed, SHARE_BITS + _RESTART_BITS, exact=exact)
    return spread


def staying(degrees: np.ndarray, steps: int) -> np.ndarray:
    """The share of a node's own value that `propagated` never moves off it, given the weight of its other edges."""
    restart = 2.0**-_RESTART_BITS
    share = np.ones(len(degrees))
    for _ in range(steps):
        share = restart + (1 - restart) * share / (degrees + 1)
    return share


class Propagated(Inputs):
    """The first form is a node's own inputs, and the second the propagated ones."""

    forms = 2
    sharpness = (2, 4, 8, 16, 32)
    least_gain = 0.004

    def __init__(self, mpc: Mpc, own: Inputs, mean: Mean, steps: int) -> None:
        self._mpc = mpc
        self._own = own
        self._mean = mean
        self._steps = steps
        self.rows = own.rows
        self.width = own.width

    def _spread(self, x: Shared, *, back: bool = False, exact: bool = False) -> Shared:
        return concatenate([x[:1], propagated(self._mpc, self._mean, x[1], self._steps, back=back, exact=exact)[None]])

    def scores(self, weights: Shared, *, exact: bool = False) -> Shared:
        own = self._own.scores(weights.reshape(1, -1, self.width), exact=exact)
        return self._spread(own.reshape(2, -1, self.rows), exact=exact)

    def transposed(self, scores: Shared) -> Shared:
        return self._own.transposed(self._spread(scores, back=True).reshape(1, -1, self.rows)).reshape(
            2, -1, self.width
        )


class WithoutRare(Inputs):
    """An opened weight would tell of the rows that have its column, so it stays zero where those are few.

    Args:
        holders: a party's `[forms, width]`: how many of its rows bear on each weight.
    """

    def __init__(self, mpc: Mpc, inputs: Inputs, holders: np.ndarray | None, least: int) -> None:
        self._mpc = mpc
        self._inputs = inputs
        self.forms = inputs.forms
        self.rows = inputs.rows
        self.width = inputs.width
        self.sharpness = inputs.sharpness
        self.least_gain = inputs.least_gain
        capped = None if holders is None else np.minimum(holders, least)
        each = stack(mpc.share_each(dict.fromkeys(mpc.parties, (self.forms, 1, self.width)), capped))
        is_hidden = hidden_from_each(mpc, each, least, least, (len(each) * least).bit_length() + 2)
        (self._is_common,) = mpc.mask(mpc.numbers(mpc.all_of(is_hidden)))

    def scores(self, weights: Shared, *, exact: bool = False) -> Shared:
        return self._inputs.scores(weights, exact=exact)

    def transposed(self, scores: Shared) -> Shared:
        return self._mpc.multiply(self._inputs.transposed(scores), self._is_common)
