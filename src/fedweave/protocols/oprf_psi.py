"""Private set intersection from an oblivious PRF and cuckoo hashing (Kolesnikov and others, CCS 2016).

The asker puts each of its ids into one of three bins, and learns that bin's PRF value for that id alone. The holder
sends, for each of its ids, the values in all three of its bins. So the asker learns which of its ids the holder has,
and the holder learns nothing. Each knows the other's size.

Two different ids match only if their digests or their values agree, which have 128 bits each. With n and m ids the
chance that any two do is under n·m·2^-126: 2^-62 at 2^32 ids a side.
"""

import os

import numpy as np
import pyarrow as pa

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto import cuckoo, oprf
from fedweave.errors import ProtocolError
from fedweave.protocols.pieces import pieces, places_among, received_rows, send_rows, texts

TRANSFERS = "keys for oblivious transfers"
CORRECTIONS = "masked codes of ids"
VALUES = "pseudorandom values of ids"


def digests_of(ids: pa.Array) -> np.ndarray:
    return np.vstack([oprf.digests(texts(ids[piece])) for piece in pieces(len(ids))])


def _checked(rows: np.ndarray, shape: tuple[int, ...], dtype: np.dtype | type, sender: str) -> np.ndarray:
    if rows.shape != shape or rows.dtype != dtype:
        raise ProtocolError(f"a message from {sender} for the alignment does not fit the sizes of the sets")
    return rows


def _placed(ids: np.ndarray, size: int) -> tuple[bytes, np.ndarray]:
    """The seed of a code, and the id in each of its bins."""
    for _ in range(2):
        seed = os.urandom(32)
        bins = np.stack([oprf.Code(seed).bins(ids, table, size) for table in range(cuckoo.TABLES)])
        tables = cuckoo.place(bins, size, np.random.default_rng())
        if tables is not None:
            return seed, tables
    raise ProtocolError("the ids to align are not distinct")


def ask(link: Link, holder: str, ids: np.ndarray, held: int) -> np.ndarray:
    """For each of these digests, its place among the holder's `held` ids, or -1."""
    size = cuckoo.table_size(len(ids))
    seed, tables = _placed(ids, size)
    code = oprf.Code(seed)
    asker = oprf.Asker(_checked(link.recv(holder, TRANSFERS)["points"], (oprf.WIDTH, 2, 32), np.uint8, holder))
    link.send(holder, Kind.SEALED, TRANSFERS, {"public": asker.public.hex(), "seed": seed.hex()})
    values = np.empty_like(ids)
    for number, table in enumerate(tables):
        for piece in pieces(size):
            bins = np.flatnonzero(table[piece] != cuckoo.EMPTY)
            own = table[piece][bins]
            words = np.zeros((piece.stop - piece.start, oprf.WORDS), oprf.WORD)
            words[bins] = code.words(ids[own], number)
            rows, corrections = asker.ask(words)
            link.send(holder, Kind.OVERLAP, CORRECTIONS, {"rows": corrections})
            values[own] = oprf.values(rows[bins], number * size + piece.start + bins)
    places = np.empty(len(ids), np.int64)
    for table in tables:
        theirs = _checked(np.vstack(list(received_rows(link, holder, VALUES))), (held, 2), oprf.WORD, holder)
        own = table[table != cuckoo.EMPTY]
        places[own] = places_among(values[own], theirs)
    return places


def hold(link: Link, asker: str, ids: np.ndarray, asked: int) -> None:
    """The other side of `ask`. The order of these digests must tell nothing."""
    size = cuckoo.table_size(asked)
    holder = oprf.Holder()
    link.send(asker, Kind.SEALED, TRANSFERS, {"points": holder.points})
    opening = link.recv(asker, TRANSFERS)
    holder.begin(bytes.fromhex(opening["public"]))
    code = oprf.Code(bytes.fromhex(opening["seed"]))
    keys = np.empty((size, oprf.WORDS), oprf.WORD)
    for number in range(cuckoo.TABLES):
        for piece in pieces(size):
            corrections = link.recv(asker, CORRECTIONS)["rows"]
            keys[piece] = holder.keys(_checked(corrections, keys[piece].shape, oprf.WORD, asker))
        values = np.empty_like(ids)
        for piece in pieces(len(ids)):
            bins = code.bins(ids[piece], number, size)
            values[piece] = holder.evaluate(keys[bins], code.words(ids[piece], number), number * size + bins)
        send_rows(link, asker, VALUES, values)
