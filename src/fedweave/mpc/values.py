"""Arrays that no role knows, as one role holds them.

Each part has a first axis more than the array. It has length 1 at a role that holds the part, and 0 at any other. So
all roles can run the same code, and those with nothing to hold do no work.
"""

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

Shape = tuple[int, ...]
WORD = np.uint64


def words(values: ArrayLike) -> np.ndarray:
    """Whole numbers as elements of the ring."""
    array = np.asarray(values)
    if array.dtype.kind not in "iub":
        raise TypeError(f"{array.dtype} is no whole number; encode it first")
    return array.astype(WORD, copy=False)


def encode(values: ArrayLike, bits: int) -> np.ndarray:
    """In fixed point, with that many bits of fraction."""
    return np.rint(np.asarray(values, float) * 2.0**bits).astype(np.int64)


def decode(values: np.ndarray, bits: int) -> np.ndarray:
    return values * 2.0**-bits


def _axis(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


class _Held:
    __slots__ = ("first", "parts")

    def __init__(self, *parts: np.ndarray, first: bool) -> None:
        self.parts = parts
        self.first = first
        """Whether this is the one role that adds public values to its share."""

    def each(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        """`change` must be linear, and keep the first axis."""
        return type(self)(*map(change, self.parts), first=self.first)

    @property
    def shape(self) -> Shape:
        return self.parts[0].shape[1:]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Self:
        """At most one of the indices may be an array."""
        inner = index if isinstance(index, tuple) else (index,)
        if len(inner) > 1 and int in map(type, inner) and any(isinstance(one, np.ndarray | list) for one in inner):
            raise IndexError("an array beside a number would move the axes; index in two steps")
        return self.each(itemgetter((slice(None), *inner)))

    def reshape(self, *shape: int) -> Self:
        known = math.prod(size for size in shape if size >= 0)
        sizes = [size if size >= 0 else math.prod(self.shape) // max(known, 1) for size in shape]
        return self.each(lambda part: part.reshape(len(part), *sizes))

    def moved(self, source: int, destination: int) -> Self:
        axes = list(range(self.parts[0].ndim))
        axes.insert(_axis(destination) % len(axes), axes.pop(_axis(source)))
        return self.each(lambda part: part.transpose(axes))

    def broadcast_to(self, *shape: int) -> Self:
        wider = self.reshape(*[1] * (len(shape) - len(self.shape)), *self.shape)
        return wider.each(lambda part: np.broadcast_to(part, (len(part), *shape)))

    def _alike(self, other: Self) -> list[tuple[np.ndarray, np.ndarray]]:
        if type(other) is not type(self) or other.parts[0].ndim != self.parts[0].ndim:
            raise TypeError(f"{type(self).__name__} {self.shape} does not go with {type(other).__name__} {other.shape}")
        return list(zip(self.parts, other.parts, strict=True))

    def _public(self, values: ArrayLike) -> np.ndarray:
        array = words(values)
        if array.ndim >= self.parts[0].ndim:
            raise TypeError(f"{array.shape} has more axes than {self.shape}")
        return array


class _Numbers(_Held):
    """Sums, and products with public whole numbers, need no message."""

    __slots__ = ()
    __array_ufunc__ = None

    def _plus(self, public: np.ndarray) -> Self:
        raise NotImplementedError

    def __add__(self, other: Self | ArrayLike) -> Self:
        if isinstance(other, _Held):
            return type(self)(*(one + two for one, two in self._alike(other)), first=self.first)
        return self._plus(self._public(other))

    def __sub__(self, other: Self | ArrayLike) -> Self:
        if isinstance(other, _Held):
            return type(self)(*(one - two for one, two in self._alike(other)), first=self.first)
        return self._plus(np.negative(self._public(other)))

    def __neg__(self) -> Self:
        return self.each(np.negative)

    def __rsub__(self, other: ArrayLike) -> Self:
        return -self + other

    def __mul__(self, other: ArrayLike) -> Self:
        factor = self._public(other)
        return self.each(lambda part: part * factor)

    def __lshift__(self, bits: int) -> Self:
        return self.each(lambda part: part << WORD(bits))

    def sum(self, axis: int) -> Self:
        return self.each(lambda part: part.sum(_axis(axis), dtype=WORD))


class Shared(_Numbers):
    """The computing parties' shares add up to the array."""

    __slots__ = ()

    def _plus(self, public: np.ndarray) -> Self:
        return self.each(lambda part: part + (public if self.first else np.zeros(public.shape, WORD)))

    def coarse(self, bits: int) -> Self:
        """Divided by 2^bits, less up to one for each computing party. Only the low 64 - bits bits are of use."""
        return self.each(lambda part: part >> WORD(bits))


class Masked(_Numbers):
    """The computing parties know the array less a mask. They share the mask, which the dealer knows whole."""

    __slots__ = ()

    def _plus(self, public: np.ndarray) -> Self:
        opened, mask = self.parts
        opened = opened + public
        return type(self)(opened, np.broadcast_to(mask, (len(mask), *opened.shape[1:])), first=self.first)

    @property
    def shared(self) -> Shared:
        opened, mask = self.parts
        if not (len(opened) and len(mask)):
            return Shared(opened, first=self.first)
        return Shared(opened + mask if self.first else mask, first=self.first)


class Bits(_Held):
    """Zeros and ones, a byte each, whose shares are joined by exclusive or."""

    __slots__ = ()

    def __xor__(self, other: Self | np.ndarray) -> Self:
        if isinstance(other, np.ndarray):
            public = other.astype(np.uint8) if self.first else np.zeros(other.shape, np.uint8)
            return self.each(lambda part: part ^ public)
        return type(self)(*(one ^ two for one, two in self._alike(other)), first=self.first)

    def __invert__(self) -> Self:
        return self.each(lambda part: part ^ np.uint8(self.first))

    def ones(self, *shape: int) -> Self:
        return self.each(lambda part: np.full((len(part), *shape), self.first, np.uint8))


H = TypeVar("H", bound=_Held)


def concatenate(arrays: Sequence[H], axis: int = 0) -> H:
    parts = (np.concatenate(same, _axis(axis)) for same in zip(*(one.parts for one in arrays), strict=True))
    return type(arrays[0])(*parts, first=arrays[0].first)


def stack(arrays: Sequence[H], axis: int = 0) -> H:
    parts = (np.stack(same, _axis(axis)) for same in zip(*(one.parts for one in arrays), strict=True))
    return type(arrays[0])(*parts, first=arrays[0].first)
