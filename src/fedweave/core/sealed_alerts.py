"""The reasons for the alerts of a model that all parties know, and whose columns are on shares."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from fedweave.core.alerts import REASONS
from fedweave.core.attribution.base import NEIGHBOURS, own_columns
from fedweave.data.schema import FeatureSchema
from fedweave.mpc import Mpc, Shared, concatenate, encode
from fedweave.mpc.functions import FRACTION
from fedweave.training.config import Arrays
from fedweave.training.sealed.dense import inputs_of
from fedweave.training.sealed.linear import VECTOR_BITS
from fedweave.training.sealed.open_trees import Paths, leaves_reached
from fedweave.training.sealed.reasons import Picked, split_matrices, times
from fedweave.training.sealed.shared_columns import CODE_BITS
from fedweave.trees.growth import Forest, TreeBatch

_COUNTS = "the numbers of alerts"


def _by_name(names: Sequence[str], weights: np.ndarray) -> tuple[list[str], scipy.sparse.csr_array]:
    """Each name once, and a matrix that adds up its entries under these weights."""
    distinct, places = np.unique(names, return_inverse=True)
    return distinct.tolist(), scipy.sparse.csr_array((weights, (places, np.arange(len(names)))))


def _parts(mpc: Mpc, arrays: Arrays, names: Sequence[str], columns: Shared) -> tuple[list[str], Shared, int]:
    """The names, their parts in the margin, and the bits of fraction of those."""
    if "weights" in arrays:
        distinct, weights = _by_name(names, encode(arrays["weights"][0, :-1], FRACTION))
        return distinct, times(weights, inputs_of(mpc, columns)[:-1]), FRACTION + VECTOR_BITS
    forest = Forest.from_arrays(arrays)
    paths = Paths.of([batch.child for batch in forest.batches], 1)
    if not len(paths.leaves):
        return [], mpc.zeros(0, columns.shape[1]), FRACTION
    nodes = TreeBatch.joined(forest.batches)
    sides, halves = split_matrices(paths)
    gaps = halves @ encode(nodes.value[paths.leaves], FRACTION)
    distinct, by_split = _by_name([names[column] for column in nodes.column[paths.splits]], gaps)
    by_leaf = by_split @ sides
    pieces = [times(by_leaf, reached) for reached in leaves_reached(mpc, forest, paths, columns, CODE_BITS)]
    return distinct, concatenate(pieces, 1), FRACTION + len(paths.steps)


def leading_names(
    mpc: Mpc,
    arrays: Arrays,
    features: FeatureSchema,
    names: Sequence[str],
    table: Shared,
    counts: Mapping[str, int],
    own: tuple[np.ndarray, np.ndarray] | None,
    column: int,
) -> list[list[str]]:
    """For each of a party's alerts. Every role calls this at once.

    Args:
        names: of the columns of `table`, which has the `counts` of rows of one party after another's.
        own: the places of the party's alerts among its rows, and those of its usual rows.
        column: the class of the alerts.
    """
    told = mpc.announce(_COUNTS, None if own is None else list(map(len, own)))
    picked = Picked(*({party: told[party][kind] for party in counts} for kind in range(2)))
    if not picked.count:
        return []
    columns = picked.selector(mpc, counts, None if own is None else np.concatenate(own))(table)
    cells = own_columns(features)
    distinct, parts, bits = _parts(mpc, arrays, [cells.get(name, NEIGHBOURS) for name in names], columns)
    found = picked.leading(mpc, parts if column else -parts, bits, REASONS)
    return [] if found is None else [[distinct[one] for one in row if one >= 0] for row in found.tolist()]
