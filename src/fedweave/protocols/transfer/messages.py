"""What the holder and the learner send each other, and how a row of targets or scores is packed."""

import numpy as np

from fedweave.crypto.paillier import Packing, PublicKey

CLASSES, TARGETS = "the names of the classes", "targets for the shared rows"
TRIALS, CHOICE = "trial scores for the shared rows", "which penalty scored best"
SCORES, ANSWERS = "scores of the learner's rows", "probabilities for the learner's rows"

BITS = 24
"""The fraction bits of a target, and of each of the two matrices that it is multiplied by."""
SETS = 2
"""Of targets for each class: the label or a guess of it, and what the holder's other rows say."""
_MOST_TRIALS = 1000
_LARGEST_SCORE = 2**18
"""A ridge score is at most |code| |targets| / (2 √penalty), which is below this for up to 40 million shared rows."""


def packing_for(key: PublicKey) -> Packing:
    return Packing(key, _LARGEST_SCORE << 3 * BITS)


def trial_rows(shared: int) -> np.ndarray:
    """Those of the shared rows on which the penalty is chosen. They are spread out, since ids may follow classes."""
    return np.arange(0, shared, -(-shared // _MOST_TRIALS))
