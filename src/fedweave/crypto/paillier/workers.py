"""Runs a kernel on several cores. One multiplication is too short to release Python's lock for, so it takes processes.

They load this package alone, and unlike `multiprocessing` never the user's own script. Each ends with its task, so
none outlives a run with a key in its memory.
"""

import io
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import IO

import gmpy2
import numpy as np
from gmpy2 import mpz

from fedweave.crypto.paillier.kernels import KERNELS, Kernel
from fedweave.crypto.paillier.keys import PrivateKey, PublicKey
from fedweave.errors import FedweaveError

Task = tuple[Sequence[mpz], np.ndarray]

_WORTH_A_PROCESS = 100_000
"""Multiplications of ciphertexts. Fewer do not repay its start."""


def share_count(multiplications: float, cores: int | None) -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores or usable, int(multiplications // _WORTH_A_PROCESS)))


def _write(stream: IO[bytes], numbers: Sequence[mpz]) -> None:
    parts = [gmpy2.to_binary(mpz(number)) for number in numbers]
    np.save(stream, np.array([len(part) for part in parts], np.int64), allow_pickle=False)
    stream.writelines(parts)


def _read(stream: IO[bytes]) -> list[mpz]:
    return [gmpy2.from_binary(stream.read(size)) for size in np.load(stream, allow_pickle=False).tolist()]


def _encoded(key: PublicKey | PrivateKey, task: Task) -> bytes:
    stream = io.BytesIO()
    _write(stream, key.numbers)
    _write(stream, task[0])
    np.save(stream, task[1], allow_pickle=False)
    return stream.getvalue()


def serve() -> None:
    """A worker's whole life."""
    stream = io.BytesIO(sys.stdin.buffer.read())
    numbers = _read(stream)
    key = PrivateKey(*numbers) if len(numbers) == 3 else PublicKey(*numbers)
    answer = io.BytesIO()
    _write(answer, KERNELS[sys.argv[1]](key, _read(stream), np.load(stream, allow_pickle=False)))
    sys.stdout.buffer.write(answer.getvalue())


def spread(kernel: Kernel, key: PublicKey | PrivateKey, tasks: Sequence[Task]) -> list[list[mpz]]:
    """The first task is done here, and each other in a process of its own."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", kernel.__name__]
    settings = os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with ExitStack() as stack:
        workers = []
        for _ in tasks[1:]:
            pipe = subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=settings)
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        for worker, task in zip(workers, tasks[1:], strict=True):
            assert worker.stdin
            with suppress(OSError), worker.stdin:  # Its status tells why. Windows has no BrokenPipeError here.
                worker.stdin.write(_encoded(key, task))
        results = [kernel(key, *tasks[0])]
        for worker in workers:
            assert worker.stdout
            answer = worker.stdout.read()
            status = worker.wait()
            if status:
                raise FedweaveError(f"a process for Paillier ended with status {status}; set training.threads = 1")
            results.append(_read(io.BytesIO(answer)))
    return results
