"""Secret randomness: the noise of differential privacy, and draws that protect a role but repeat from run to run.

Noise is an integer, and is added to integers, so no low-order bit of a float can tell the input (Mironov, 2012).
It is a discrete Gaussian with a deviation of 2^24 steps. That is, to within a factor 1 ± 1e-130 in each
probability, a continuous Gaussian whose variance is 16 less, rounded at random (Peikert, 2010, theorem 3.1), and so is
a sum of several. Rounding commutes with adding an integer and tells nothing new. So the accounting for continuous
noise holds, under sampling and for shared noise too.

Draws that protect a role and must still repeat from run to run.

Every role knows the job's seed, so these follow from a secret that stays in a file on the role's own machine. Noise,
masks and keys must not repeat, and do not come from here.
"""

import json
import math
import os
import secrets
import tempfile
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path

import gmpy2
import numpy as np
from typer import get_app_dir

from fedweave.crypto.keys import derive_key
from fedweave.crypto.masks import keystream
from fedweave.errors import InputError

FILE_VARIABLE = "FEDWEAVE_SECRET_FILE"
SECRET_FORMAT = 1

_SECRET_BYTES = 32

SIGMA_BITS = 24
_PRECISION = 256
_CELL_BITS = 16
_TAIL = 20
_BLOCK = 1 << 14
_MARGIN = 1 + 1e-4
"""On a sensitivity: for the 16 above, and for the rounding of the floats in which it was bounded."""


def secret_file() -> Path:
    return Path(os.environ.get(FILE_VARIABLE) or Path(get_app_dir("fedweave", roaming=False), "secret.json"))


def _create(path: Path) -> None:
    """The file appears whole, for its owner alone. Of two processes that make one at once, the first one's stays."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, prefix=f".{path.name}.") as draft:
        json.dump({"format": SECRET_FORMAT, "secret": os.urandom(_SECRET_BYTES).hex()}, draft)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)


def _parsed(path: Path, content: bytes) -> bytes:
    try:
        stored = json.loads(content)
        if stored["format"] > SECRET_FORMAT:
            raise InputError(f"{path}: a later version of fedweave wrote this secret; upgrade fedweave")
        secret = bytes.fromhex(stored["secret"])
    except (ValueError, KeyError, TypeError):
        secret = b""
    if len(secret) != _SECRET_BYTES:
        raise InputError(
            f"{path}: not a secret as fedweave writes it; restore the file, or have a new secret made by deleting it "
            f"or by naming another in {FILE_VARIABLE}. Stored models do not need it"
        )
    return secret


def _secret() -> bytes:
    path = secret_file()
    try:
        if not path.exists():
            _create(path)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"{path}: this machine's secret cannot be kept there ({error.strerror or error}); set {FILE_VARIABLE} to "
            "a file in a folder that only you can read"
        ) from None
    return _parsed(path, content)


def own_key(*purpose: str | int) -> bytes:
    """256 bits that no other machine can work out, and that are the same here for the same purpose.

    A purpose names what is drawn and by which role, and mostly the job's seed too.
    """
    return derive_key(_secret(), "own draws", *purpose)


def own_rng(*purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(own_key(*purpose), "big"))


def random_words(count: int) -> np.ndarray:
    words = np.empty(count, np.uint64)
    keystream(os.urandom(32), words)
    return words


def poisson_sample(count: int, rate: float) -> np.ndarray:
    """The positions of a sample that holds each of `count` rows with at most this probability."""
    return np.flatnonzero(random_words(count) >> np.uint64(1) < np.uint64(int(rate * 2**63)))


def share_redrawn(count: int, epsilon: float) -> float:
    """Of the classes under `randomised_response`, uniformly among all `count`."""
    return min(1.0, count / (math.exp(min(epsilon, 40)) + count - 1) * (1 + 1e-9))


def randomised_response(classes: np.ndarray, count: int, epsilon: float) -> np.ndarray:
    """Keeps each class with probability e^ε / (e^ε + count - 1), and else gives any other. It is ε-DP for each."""
    redrawn = share_redrawn(count, epsilon)
    answers = classes.copy()
    rows = poisson_sample(len(classes), (math.ceil(redrawn * 2**63)) / 2**63)
    answers[rows] = random_words(len(rows)) % np.uint64(count)
    return answers


@cache
def _bins(bits: int) -> tuple[int, list[int], np.ndarray, np.ndarray]:
    """The bits of a bin's width, where each bin ends, the first 64 bits of that, and the bin of each uncut cell."""
    width = max(bits - 6, 0)
    with gmpy2.context(precision=2 * _PRECISION):
        starts = (gmpy2.mpfr(index << width) / 2**bits for index in range(_TAIL << (bits - width)))
        sums = list(accumulate(gmpy2.exp(-start * start / 2) for start in starts))
        ends = [int(one / sums[-1] * 2**_PRECISION) for one in sums]
    leading = np.array([min(end >> (_PRECISION - 64), 2**64 - 1) for end in ends], np.uint64)
    cells = np.array([end >> (_PRECISION - _CELL_BITS) for end in ends])
    table = np.searchsorted(cells, np.arange(1 << _CELL_BITS), "right").astype(np.int16)
    table[cells[cells < len(table)]] = -1
    return width, ends, leading, table


def _bin_of(cells: np.ndarray, ends: list[int], leading: np.ndarray) -> np.ndarray:
    """For draws that begin with these cells, which a bin's end cuts: more bits decide."""
    draws = cells.astype(np.uint64) << np.uint64(64 - _CELL_BITS) | random_words(len(cells)) >> np.uint64(_CELL_BITS)
    bins = np.searchsorted(leading, draws)
    rest = _PRECISION - 64
    for tie in np.flatnonzero(leading[bins] == draws):
        bins[tie] = bisect_right(ends, int(draws[tie]) << rest | secrets.randbits(rest))
    return bins


def _survive(fall: np.ndarray, bits: int, leading: np.ndarray, known: int) -> np.ndarray:
    """True with probability exp(-fall / 2^bits), as in Canonne, Kamath and Steinke (2020), algorithm 1.

    `leading` has the first `known` bits of the first draw.
    """
    rest, second = (random_words(2 * len(fall)) >> np.uint64(1)).view(np.int64).reshape(2, -1)
    survive = leading << (bits - known) | rest >> (63 - bits + known) >= fall
    for row in np.flatnonzero(~survive & (second >> (62 - bits) < fall)):
        trial = 3
        while secrets.randbelow(trial << bits) < fall[row]:
            trial += 1
        survive[row] = trial % 2 == 1
    return survive


def _attempts(count: int, bits: int) -> np.ndarray:
    """Draws a bin by the density at its inner edge and a place in it, and rejects by how far the density has fallen."""
    width, ends, leading_ends, table = _bins(bits)
    words = random_words(count).view(np.int64)
    scale = 2 * bits + 1
    cells = words & ((1 << _CELL_BITS) - 1)
    start = table.take(cells).astype(np.int64)
    unsure = np.flatnonzero(start < 0)
    start[unsure] = _bin_of(cells[unsure], ends, leading_ends)
    start <<= width
    offset = (words >> _CELL_BITS) & ((1 << width) - 1)
    size = start + offset
    fall = offset * (size + start)
    known = min(scale, 63 - _CELL_BITS - width)
    leading = (words >> (_CELL_BITS + width)) & ((1 << known) - 1)
    sign = words >> 63
    kept = (size | (sign + 1)) != 0  # Zero would otherwise come twice, once with each sign.
    unsure = np.flatnonzero(leading <= fall >> (scale - known))
    kept[unsure] &= _survive(fall[unsure], scale, leading[unsure], known)
    return ((size ^ sign) - sign)[kept]


def discrete_gaussian(count: int, bits: int = SIGMA_BITS) -> np.ndarray:
    """Integers with probabilities in proportion to exp(-x² / 2s²), s = 2^bits, to within 2^-240 in all."""
    noise = np.empty(count, np.int64)
    filled = 0
    while filled < count:
        drawn = _attempts(min(_BLOCK, int(1.02 * (count - filled)) + 8), bits)[: count - filled]
        noise[filled : filled + len(drawn)] = drawn
        filled += len(drawn)
    return noise


@dataclass(frozen=True)
class Gaussian:
    """The Gaussian mechanism for `size` values, whose L2 sensitivity before rounding is `sensitivity`."""

    sensitivity: float
    multiplier: float
    size: int
    shared_by: int = 1
    """So many draws together have the noise that `multiplier` asks for."""
    quantum: float = 0.0
    """What a step must be a multiple of, for a secure sum to add the results exactly."""

    @property
    def deviation(self) -> float:
        """Of one draw. Rounding two inputs moves them apart by up to √size steps, which counts as sensitivity."""
        own = self.multiplier / math.sqrt(self.shared_by)
        rounding = own * math.sqrt(self.size) / 2**SIGMA_BITS
        if rounding > 0.5:
            raise InputError("privacy.epsilon: too small for a model of this size; raise it")
        deviation = own * self.sensitivity * _MARGIN / (1 - rounding)
        unit = self.quantum * 2**SIGMA_BITS
        return math.ceil(deviation / unit) * unit if unit else deviation

    def __call__(self, values: np.ndarray) -> np.ndarray:
        step = self.deviation / 2**SIGMA_BITS
        steps = np.rint(np.asarray(values, np.float64) / step).astype(np.int64)
        return (steps + discrete_gaussian(self.size).reshape(values.shape)) * step


def clipped(rows: np.ndarray, bound: float) -> np.ndarray:
    """As `float64`, each row scaled down to this L2 norm. One that is not finite becomes zero."""
    rows = np.asarray(rows, np.float64)
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(rows, axis=-1, keepdims=True)
        return np.where(np.isfinite(norms), rows * (bound / np.maximum(norms, bound)), 0.0)
