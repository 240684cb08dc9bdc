"""64-bit digests of ids and edges, from which parties that never confer draw the same lots. They hide nothing."""

from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def mix(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64."""
    values = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def of_texts(texts: pa.Array | list[str]) -> np.ndarray:
    return id_hashes(pa.array(texts) if isinstance(texts, list) else texts)


def of_numbers(name: str, values: np.ndarray) -> np.ndarray:
    return of_cells(of_texts([name]), values)


def of_cells(column: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`column` is the digest of its name. Zero for a gap. Single precision, which CSV and Parquet agree on."""
    bits = (values.astype(np.float32) + np.float32(0)).view(np.uint32)
    return np.where(np.isnan(values), np.uint64(0), mix(bits ^ column))


def of_pairs(source: np.ndarray, target: np.ndarray, *, directed: bool) -> np.ndarray:
    if not directed:
        source, target = np.sort([source, target], axis=0)
    return mix(mix(source) ^ target.astype(np.uint64))


def lots(digests: np.ndarray, *purpose: object) -> np.ndarray:
    """For each digest a number in [0, 1), which is independent from one purpose to another."""
    return (mix(digests ^ of_texts([repr(purpose)])) >> np.uint64(11)) * 2.0**-53


def occurrence(keys: np.ndarray, order: np.ndarray | None = None) -> np.ndarray:
    """For each key, how many equal ones come before it: as they stand, or by ascending `order`."""
    ranked = np.argsort(keys, kind="stable") if order is None else np.lexsort((order, keys))
    counts = np.empty(len(keys), np.int64)
    counts[ranked] = np.arange(len(keys)) - np.searchsorted(keys[ranked], keys[ranked])
    return counts


def distinct(digests: np.ndarray) -> np.ndarray:
    """Equal digests told apart by their order."""
    return digests + occurrence(digests).astype(np.uint64)


def find(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each key stands in `among`, or -1."""
    if not len(among):
        return np.full(len(keys), -1)
    order = np.argsort(among, kind="stable")
    found = order[np.minimum(np.searchsorted(among[order], keys), len(among) - 1)]
    return np.where(among[found] == keys, found, -1)


def id_order(ids: pa.Array) -> np.ndarray:
    """The positions that sort the ids. Shorter ones go first, which keeps numbered rows as they stand."""
    table = pa.table({"length": pc.utf8_length(ids), "id": ids})
    return np.asarray(pc.sort_indices(table, [("length", "ascending"), ("id", "ascending")]), np.int64)


def id_hashes(ids: pa.Array) -> np.ndarray:
    """64 bits for each id, the same on every machine. They hide nothing."""
    return np.frombuffer(b"".join(blake2b(text.encode(), digest_size=8).digest() for text in ids.to_pylist()), "<u8")
