"""The probabilities that a shared layer gives the learner's rows. They are rounded on shares, and only then opened."""

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.features.transfer.holder import as_probabilities
from fedweave.features.transfer.sealed import MARGIN_WIDTH
from fedweave.mpc import Mpc, Shared, concatenate, encode
from fedweave.mpc.functions import FRACTION, ONE, argmax, softmax
from fedweave.training.sealed.results import RESULTS

_ROWS = "the number of rows to score"


def answers(mpc: Mpc, layer: Shared, learner: str, codes: np.ndarray | None, digits: int) -> Shared:
    """`[1 + classes, rows]`: the likeliest class, and each probability in units of its last digit.

    Every step rounds exactly, so an answer follows from its row's values alone.
    """
    classes, width = layer.shape
    own: list[int] | None = [] if mpc.name in mpc.parties else None
    (count,) = mpc.announce(_ROWS, own if codes is None else [len(codes)])[learner]
    (weights,) = mpc.mask(layer)
    found = [mpc.zeros(1 + classes, 0)]
    for rows in mpc.blocks(count, width + classes * (classes + 16)):
        inputs = None if codes is None else encode(np.pad(codes[rows], ((0, 0), (0, 1)), constant_values=1), FRACTION)
        shared = mpc.share(learner, (rows.stop - rows.start, width), inputs)
        margins = mpc.rescale(mpc.matmul(weights, shared), FRACTION, exact=True)
        rounded = mpc.zeros(classes, len(margins))
        if digits:
            exact = softmax(mpc, margins.moved(0, 1), MARGIN_WIDTH, exact=True)
            rounded = mpc.rescale(exact * 10**digits + ONE // 2, FRACTION, exact=True)
        found.append(concatenate([argmax(mpc, margins, MARGIN_WIDTH)[None], rounded]))
    return concatenate(found, 1)


def opened_to(mpc: Mpc, party: str, answered: Shared, digits: int) -> np.ndarray | None:
    """`[rows, classes]` at that party."""
    opened = mpc.open(answered, [party], Kind.RESULTS, RESULTS)
    return None if opened is None else as_probabilities(np.maximum(opened[1:].T, 0) / 10**digits, opened[0])


def measured(mpc: Mpc, holder: str, answered: Shared, tested: np.ndarray | None, digits: int) -> np.ndarray | None:
    """The holder gets the answers for its test rows among these. The learner is not told which they are."""
    mask = mpc.share(holder, (1, answered.shape[1]), tested)
    scores = opened_to(mpc, holder, mpc.multiply(answered, mask), digits)
    return None if scores is None or tested is None else np.where(tested[:, None], scores, np.nan)
