"""A finished model's margins are rounded on shares, and each is opened to its row's owner alone."""

import math
from collections.abc import Mapping

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.mpc import Mpc, Shared, concatenate, decode
from fedweave.mpc.functions import FRACTION
from fedweave.store.checkpoint import LoopState
from fedweave.training.sealed.objective import SealedObjective

RESULTS = "the model's rounded output"
_USUAL = 3
FINEST = 6


def rounding_bits(objective: SealedObjective, state: LoopState) -> int:
    """The bits of fraction that a margin keeps. They follow from validation losses, which all roles know.

    A step is at most a quarter of the margins' deviation, as the share of the loss that the model removes gives it.
    That costs under 0.001 of AUC if the margins are normal. For a number, it is at most a quarter of the error.
    """
    first = state.history[0][1]
    best = state.history[state.best_round][1]
    if not first or best is None:
        return _USUAL
    spread = 2 * math.sqrt(max(1 - best / first, 0)) if objective.has_classes else math.sqrt(best / first)
    return next((bits for bits in range(2, FINEST) if 2.0**-bits <= spread / 4), FINEST)


def only_asked(mpc: Mpc, margins: Shared, counts: Mapping[str, int], asked: np.ndarray | None) -> Shared:
    """With 0 for each row that is there only to pass messages. Each party alone knows its mask of the others."""
    shapes = {party: (1, count) for party, count in counts.items()}
    flags = mpc.share_each(shapes, None if asked is None else asked[None].astype(np.int64))
    return mpc.multiply(margins, concatenate(flags, 1))


def open_results(mpc: Mpc, margins: Shared, counts: Mapping[str, int], bits: int) -> np.ndarray | None:
    """A party's `[outputs, rows]`. `margins` has the `counts` of rows of one party after another's.

    The rounding is exact, or repeated predictions would average out to what it hides.
    """
    rounded = mpc.rescale(margins + 2 ** (FRACTION - bits - 1), FRACTION - bits, exact=True)
    ends = np.cumsum(list(counts.values()))
    own = None
    for (party, count), end in zip(counts.items(), ends, strict=True):
        opened = mpc.open(rounded[:, end - count : end], [party], Kind.RESULTS, RESULTS)
        own = own if opened is None else decode(opened, bits)
    return own
