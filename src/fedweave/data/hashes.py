"""Orders of rows, and choices among them that look random, which follow from their ids alone."""

from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def id_order(ids: pa.Array) -> np.ndarray:
    """The positions that sort the ids. Shorter ones go first, which keeps numbered rows as they stand."""
    table = pa.table({"length": pc.utf8_length(ids), "id": ids})
    return np.asarray(pc.sort_indices(table, [("length", "ascending"), ("id", "ascending")]), np.int64)


def id_hashes(ids: pa.Array) -> np.ndarray:
    """64 bits for each id, the same on every machine. They hide nothing."""
    return np.frombuffer(b"".join(blake2b(text.encode(), digest_size=8).digest() for text in ids.to_pylist()), "<u8")
