"""Least squares under sample weights that the holder alone knows.

The holder encrypts the weights. Each other member weighs them by its own columns and their products, and has those sums
decrypted under a mask. So it learns its columns' weighted means and covariances, and the holder learns nothing.
"""

import numpy as np

from fedweave.comm import ciphers
from fedweave.comm.disclosure import Kind
from fedweave.core.vertical.session import ROWS_PER_SUM, Session
from fedweave.crypto import paillier
from fedweave.crypto.paillier import Packing
from fedweave.errors import RefusalError

WEIGHTS = "encrypted sample weights"
MOMENTS = "weighted means and covariances of its own columns"
SAMPLE_WEIGHT_BITS = 16
_PRODUCT_BITS = 24


def rounded(weights: np.ndarray) -> np.ndarray:
    """As they are encrypted, so that all sums are under the same weights."""
    return np.ldexp(paillier.fixed_point(weights, SAMPLE_WEIGHT_BITS), -SAMPLE_WEIGHT_BITS)


def require_rows_for_weights(party: str, rows: int, width: int) -> None:
    sums = width * (width + 3) // 2
    if rows < ROWS_PER_SUM * sums:
        raise RefusalError(
            f"data.sample_weight: under Paillier {party} would learn {sums:,} sums over the weights of only {rows:,} "
            f"training rows; bring {ROWS_PER_SUM * sums:,} common rows with a label, put some of its columns under "
            "data.ignore, or train on shares"
        )


def _asked(session: Session, x: np.ndarray) -> np.ndarray:
    link = session.link
    rows, width = x.shape
    key = ciphers.receive_key(link, session.holder)
    weights = ciphers.receive_ciphertexts(link, session.holder, WEIGHTS, key, rows)
    sums = []
    for column in range(width):
        products = paillier.fixed_point(x[:, column, None] * x[:, column:], _PRODUCT_BITS)
        sums += paillier.products(key, weights, products, session.cores)
    # The weights add up to the rows, and a whitened value's square is at most that too.
    packing = Packing(key, 2 * rows**2 << SAMPLE_WEIGHT_BITS + _PRODUCT_BITS)
    packed = paillier.compress(packing, sums, session.cores)
    opened = packing.unpack(ciphers.Unmasking(link, session.holder, MOMENTS, key, packed, session.cores).result())
    upper = np.zeros((width, width))
    upper[np.triu_indices(width)] = [float(one) for one in opened[: len(sums)]]
    return upper + np.triu(upper, 1).T


def moments(session: Session, x: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The weighted means and covariances of a member's whitened columns. Only the holder has `weights`."""
    link = session.link
    with_ones = np.column_stack([np.ones(len(x)), x])
    sums = _asked(session, with_ones) if weights is None else with_ones.T @ (with_ones * weights[:, None])
    if weights is not None and session.others:
        session.report("encrypting the weights")
        key = ciphers.publish_key(link, session.others, session.job.privacy.key_bits)
        encrypted = paillier.encrypt_all(key, paillier.fixed_point(weights, SAMPLE_WEIGHT_BITS).tolist(), session.cores)
        for other in session.others:
            ciphers.send_ciphertexts(link, other, WEIGHTS, key.public, encrypted)
        for other in session.others:
            ciphers.answer(link, other, MOMENTS, key, Kind.UPDATE, session.cores)
    mean = sums[0, 1:] / sums[0, 0]
    return mean, sums[1:, 1:] / sums[0, 0] - np.outer(mean, mean)
