"""Choices among nodes that look random, yet follow from their ids alone."""

from hashlib import blake2b

import numpy as np
import pyarrow as pa


def id_hashes(ids: pa.Array) -> np.ndarray:
    """64 bits for each id, the same on every machine. They hide nothing."""
    return np.frombuffer(b"".join(blake2b(text.encode(), digest_size=8).digest() for text in ids.to_pylist()), "<u8")
