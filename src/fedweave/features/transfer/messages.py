"""What the holder and the learner send each other, and how a row of targets or scores is packed."""

import numpy as np

from fedweave.crypto.paillier import Packing, PublicKey

CLASSES = "the names of the classes"
TARGETS = "targets for the shared rows"
TEACHING = "which of the shared rows teach"
LESSONS = "how many lessons are on trial"
TRIALS = "trial scores of shared rows, in a secret order"
CHOICE = "which lesson was chosen"
SCORES = "scores of the learner's rows"
ANSWERS = "probabilities for the learner's rows"
MARKS = "the classes of the rows on trial"

BITS = 24
"""The fraction bits of a target, and of each of the two matrices that it is multiplied by."""
SETS = 2
"""Of targets for each class: the label or a guess of it, and what the holder's other rows say."""
_MOST_TRIALS = 600
_LARGEST_SCORE = 2**18
"""A ridge score is at most |code| |targets| / (2 √penalty), which is far below this for millions of shared rows."""


def packing_for(key: PublicKey) -> Packing:
    return Packing(key, _LARGEST_SCORE << 3 * BITS)


def trial_rows(teaching: int) -> np.ndarray:
    """Those of the teaching rows on which the lesson is chosen. They are spread out, since ids may follow classes."""
    return np.linspace(0, teaching, min(teaching, _MOST_TRIALS), endpoint=False).astype(int)
