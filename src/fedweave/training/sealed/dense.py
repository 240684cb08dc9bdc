"""A linear model on shared columns of ranks. The table is masked once, so a step sends only vectors."""

import math
from collections.abc import Mapping

import numpy as np

from fedweave.data.layout import Layout
from fedweave.mpc import Mpc, Shared, concatenate, encode
from fedweave.mpc.functions import FRACTION
from fedweave.progress import Progress
from fedweave.training.config import TrainingConfig
from fedweave.training.sealed.linear import VECTOR_BITS, Inputs, Lsqr, Solution, own_targets
from fedweave.training.sealed.objective import SealedObjective
from fedweave.training.sealed.sample import Sample
from fedweave.training.sealed.saving import SavedShares
from fedweave.training.sealed.shared_columns import CODE_BITS, OwnLabels, shared_labels
from fedweave.training.sealed.table import sample_limits

MIDDLE = 2 ** (CODE_BITS - 1)
_CONSTANT = 0.1


def _factor(width: int) -> int:
    """Takes a code, less the middle one, to an input with `VECTOR_BITS`. No row is then longer than 1."""
    return math.floor(2**VECTOR_BITS / MIDDLE / math.sqrt(max(width, 1)))


def inputs_of(mpc: Mpc, columns: Shared) -> Shared:
    """`[columns + 1, rows]`, with a constant."""
    constant = mpc.zeros(1, columns.shape[1]) + encode(_CONSTANT, VECTOR_BITS)
    return concatenate([(columns - MIDDLE) * _factor(len(columns)), constant])


def plain_inputs(columns: np.ndarray) -> np.ndarray:
    """`inputs_of` in the clear, and as real numbers."""
    scaled = (columns - MIDDLE) * _factor(len(columns)) / 2**VECTOR_BITS
    return np.vstack([scaled, np.full(columns.shape[1], _CONSTANT)])


class DenseInputs(Inputs):
    forms = 1

    def __init__(self, mpc: Mpc, inputs: Shared) -> None:
        self._mpc = mpc
        self.width, self.rows = inputs.shape
        self._matrix = concatenate([mpc.mask(inputs[block])[0] for block in mpc.blocks(self.width, self.rows)])

    def scores(self, weights: Shared, *, exact: bool = False) -> Shared:
        sums = self._mpc.matmul(self._matrix.moved(0, 1), weights[0])
        return self._mpc.rescale(sums, VECTOR_BITS, exact=exact)[None]

    def transposed(self, scores: Shared) -> Shared:
        return self._mpc.rescale(self._mpc.matmul(self._matrix, scores[0]), VECTOR_BITS)[None]


def solve_on_sample(
    mpc: Mpc,
    config: TrainingConfig,
    sample: Sample,
    inputs: Shared,
    y: np.ndarray | None,
    weights: np.ndarray | None,
    progress: Progress,
    saved: SavedShares | None = None,
) -> Solution:
    """`inputs` are the sample's. Each party gives the labels of its drawn rows, and their weights."""
    outputs = SealedObjective.of(config).outputs
    own = None
    if y is not None and weights is not None:
        trains = np.arange(len(y)) < sample.train[mpc.name]
        own = own_targets(config, y, weights * trains, sample.train_rows)
    roots_and_targets = sample.share(mpc, (2, outputs), own)
    val = slice(sample.train_rows, None)
    labels = shared_labels(mpc, config, sample, y, weights).at(val)
    validation = (labels, lambda scores: scores[:, val]) if sample.val_rows else None
    (roots,) = mpc.mask(roots_and_targets[0])
    solver = Lsqr(mpc, config, DenseInputs(mpc, inputs), roots, roots_and_targets[1], sample.train_rows, validation)
    return solver.solve(progress, saved)


def solve_on_columns(
    mpc: Mpc,
    config: TrainingConfig,
    layout: Layout,
    columns: Shared,
    counts: Mapping[str, int],
    own: OwnLabels | None,
    progress: Progress,
) -> Solution:
    """`columns` are `[columns, rows]`, with the `counts` of rows of one party after another's."""
    sample = Sample.of(layout.sizes, *sample_limits(len(columns)), config.privacy.min_count)
    rows, weights = own.drawn(sample, mpc.name, config.seed) if own else (None, None)
    drawn = sample.selector(mpc, counts, own.places[rows] if own else None)(columns)
    return solve_on_sample(mpc, config, sample, inputs_of(mpc, drawn), own.y[rows] if own else None, weights, progress)


def linear_margins(mpc: Mpc, weights: np.ndarray, base: np.ndarray, columns: Shared) -> Shared:
    """`[outputs, rows]`, under weights that all roles know."""
    factors = encode(weights, FRACTION).astype(np.uint64)
    sums = inputs_of(mpc, columns).each(lambda part: np.einsum("kc,zcn->zkn", factors, part))
    return mpc.rescale(sums, VECTOR_BITS, exact=True) + encode(base, FRACTION)[:, None]
