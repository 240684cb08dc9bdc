"""Multiplies many ids, or many points, by a secret scalar, on all cores.

The hash to the curve holds Python's lock, so the work goes to processes. They run this module by itself,
which loads quickly, and which unlike `multiprocessing` never imports the user's own script again.
"""

import os
import struct
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise

from fedweave.crypto.hash_to_curve import encode_to_curve
from fedweave.crypto.keys import KeyPair
from fedweave.errors import FedweaveError, ProtocolError

POINT_BYTES = 32
_DOMAIN = b"FEDWEAVE-PSI-V01-CS01-with-curve25519_XMD:SHA-512_ELL2_NU_"
_PER_PROCESS = 4000
"""Fewer values do not repay the start of a process."""
_BAD_POINT = 3


def _multiplied(values: Sequence[bytes], key: KeyPair, *, hashed: bool) -> bytes:
    return b"".join(key.multiply(encode_to_curve(value, _DOMAIN) if hashed else value) for value in values)


def _in_a_process(values: Sequence[bytes], key: KeyPair, *, hashed: bool) -> bytes:
    heading = struct.pack(f"<32s?I{len(values)}I", key.secret, hashed, len(values), *map(len, values))
    done = subprocess.run([sys.executable, "-P", "-m", __name__], input=heading + b"".join(values), capture_output=True)
    if done.returncode == _BAD_POINT:
        raise ProtocolError("a peer sent a value that is not a usable curve point")
    if done.returncode:
        raise FedweaveError(f"a process that blinds ids ended with status {done.returncode}; set training.threads = 1")
    return done.stdout


def multiply_all(values: Sequence[bytes], key: KeyPair, *, hashed: bool, cores: int | None = None) -> bytes:
    """The points one after another. If `hashed`, the values are ids, each first hashed to the curve."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    count = min(cores or usable, len(values) // _PER_PROCESS)
    if count < 2:
        return _multiplied(values, key, hashed=hashed)
    parts = (values[start:end] for start, end in pairwise(len(values) * part // count for part in range(count + 1)))
    with ThreadPoolExecutor(count) as threads:
        return b"".join(threads.map(lambda part: _in_a_process(part, key, hashed=hashed), parts))


def _work(task: bytes) -> bytes:
    secret, hashed, count = struct.unpack_from("<32s?I", task)
    start = struct.calcsize("<32s?I")
    ends = accumulate(struct.unpack_from(f"<{count}I", task, start), initial=start + 4 * count)
    return _multiplied([task[begin:end] for begin, end in pairwise(ends)], KeyPair(secret), hashed=hashed)


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(_work(sys.stdin.buffer.read()))
    except ProtocolError:
        sys.exit(_BAD_POINT)
