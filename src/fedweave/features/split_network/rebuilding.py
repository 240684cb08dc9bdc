"""Ways from a party's embeddings back to its columns, with none of its weights."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import rankdata

_PENALTIES = np.logspace(-6, 3, 19)
_UNMIXING_STEPS = 100
_FAINT = 1e-6


def behind_the_server(
    hidden: np.ndarray, middle: Mapping[str, np.ndarray], combine: str, own: Sequence[np.ndarray | None], width: int
) -> np.ndarray:
    """The embeddings `[rows, parties, width]` that best explain the server's hidden vectors.

    Args:
        middle: the server's trained weights, which the holder keeps.
        own: for each party, its embeddings if the attacker has them.
    """
    if combine == "concat":
        linear = np.eye(len(own) * width)
    else:
        shares = middle.get("shares", np.full((len(own), 1, width), 1 / len(own)))
        linear = np.hstack([np.diag(share[0]) for share in shares])
    linear = linear * math.sqrt(width)
    for layer in reversed(range(sum(name.endswith(".bias") for name in middle))):
        before_elu = np.where(hidden > 0, hidden, np.log1p(hidden.clip(_FAINT - 1, 0)))
        hidden = before_elu - middle[f"layers.{layer}.bias"]
        if layer:
            hidden = hidden @ np.linalg.pinv(middle[f"layers.{layer}.weight"]).T
        else:
            linear = middle["layers.0.weight"] @ linear
    found = np.hstack([np.zeros((len(hidden), width)) if one is None else one for one in own])
    sought = np.repeat([one is None for one in own], width)
    found[:, sought] = (hidden - found @ linear.T) @ np.linalg.pinv(linear[:, sought]).T
    return found.reshape(len(hidden), len(own), width)


def ranks(columns: np.ndarray) -> np.ndarray:
    """Standardised. A constant column becomes zero."""
    centred = rankdata(columns, axis=0) - (len(columns) + 1) / 2
    return centred / np.maximum(centred.std(axis=0), _FAINT)


def balanced(block: np.ndarray) -> np.ndarray:
    """Centred, with a total variance of 1, so that a wide block does not drown a narrow one."""
    centred = block - block.mean(axis=0)
    return centred / max(math.sqrt(centred.var(axis=0).sum()), _FAINT)


def from_known_rows(inputs: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The other rows' columns from those of the first, by ridge. Leaving one known row out chooses the penalty."""
    from sklearn.linear_model import RidgeCV

    count = len(known)
    if not inputs.shape[1]:
        return np.tile(known.mean(axis=0), (len(inputs) - count, 1))
    model = RidgeCV(_PENALTIES, gcv_mode="svd").fit(inputs[:count], known)
    return model.predict(inputs[count:]).reshape(len(inputs) - count, -1)


def unmixed(embeddings: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` independent components, by FastICA (Hyvärinen, 1999)."""
    left, sizes, _ = np.linalg.svd(embeddings - embeddings.mean(axis=0), full_matrices=False)
    white = left[:, sizes > _FAINT][:, :count] * math.sqrt(len(left))
    turn = np.linalg.qr(rng.normal(size=(white.shape[1],) * 2)).Q
    for _ in range(_UNMIXING_STEPS):
        bent = np.tanh(white @ turn)
        left, _, right = np.linalg.svd(white.T @ bent / len(white) - turn * (1 - bent**2).mean(axis=0))
        turn = left @ right
    return white @ turn


def as_columns(guesses: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Puts nameless guesses in a form that can be marked: each column takes the one most like it, in its own unit.

    The first rows, whose columns are `known`, settle that. It is given for the others.
    """
    count = len(known)
    centred = guesses - guesses[:count].mean(axis=0)
    units = centred / np.maximum(np.linalg.norm(centred[:count], axis=0), _FAINT)
    slopes = units[:count].T @ known
    best = np.abs(slopes).argmax(axis=0)
    return units[count:, best] * slopes[best, np.arange(len(best))] + known.mean(axis=0)
