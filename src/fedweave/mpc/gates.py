"""Comparison and conjunction on shared bits, in few rounds.

A number is compared with a mask digit by digit, by looking each public digit up in a table that the dealer has shared.
Conjunctions of up to four bits take one round, since the dealer shares every product of their masks.
"""

import math
from collections.abc import Callable

import numpy as np

from fedweave.mpc.supply import Supply
from fedweave.mpc.values import WORD, Bits, Shape, concatenate, stack

DIGIT = 4
"""Bits."""
_FAN_IN = 4
_DIGITS = np.arange(2**DIGIT)
_PLACES = 1 << _DIGITS
_EXCEEDS = ((_DIGITS[:, None] > _DIGITS) @ _PLACES).astype(np.uint16)
"""By the mask's digit: bit v says whether it exceeds v."""
_TURNS_NEGATIVE = ((((_DIGITS - _DIGITS[:, None]) % 2**DIGIT) >= 2 ** (DIGIT - 1)) @ _PLACES).astype(np.uint16)
"""By the mask's leading digit: bit v says whether v less that digit has its top bit set."""


def _digits(values: np.ndarray, count: int) -> np.ndarray:
    """The low digits of words, the lowest first, on a new axis behind the first."""
    octets = np.ascontiguousarray(values).view(np.uint8).reshape(*values.shape, 8)
    digits = np.empty((len(values), count + count % 2, *values.shape[1:]), np.uint8)
    digits[:, ::2] = np.moveaxis(octets[..., : (count + 1) // 2], -1, 1)
    np.right_shift(digits[:, ::2], 4, out=digits[:, 1::2])
    digits[:, ::2] &= 15
    return digits[:, :count]


def packed(bits: np.ndarray, axes: int) -> np.ndarray:
    """Eight to a byte, with all but the first `axes` axes as one."""
    return np.packbits(bits.reshape(*bits.shape[:axes], math.prod(bits.shape[axes:])), axis=-1)


def unpacked(octets: np.ndarray, shape: Shape) -> np.ndarray:
    return np.unpackbits(octets, axis=-1, count=math.prod(shape)).reshape(len(octets), *shape)


class Gates:
    def __init__(self, supply: Supply, reveal: Callable[[np.ndarray], np.ndarray], *, first: bool) -> None:
        self._supply = supply
        self._reveal = reveal
        self._first = first

    def _gate(self, bits: Bits) -> Bits:
        """The conjunction of a few."""
        count = len(bits)
        if count == 1:
            return bits[0]
        inputs = packed(bits.parts[0], 2)
        size = inputs.shape[-1]
        masks = self._supply.random((count, size), np.uint8)
        subsets = np.arange(2**count)
        several = np.flatnonzero(subsets & (subsets - 1))
        # Entry s holds the product of the masks whose places are the bits of s.
        terms = np.empty((len(masks), 2**count, size), np.uint8)
        terms[:, 0] = 255 if self._first or self._supply.deals else 0
        for place in range(count):
            if self._supply.deals:
                np.bitwise_and(terms[:, : 2**place], masks[:, place, None], out=terms[:, 2**place : 2 ** (place + 1)])
            else:
                terms[:, 2**place] = masks[:, place]
        dealt = self._supply.deal(terms[:, several] if self._supply.deals else None, (len(several), size), np.uint8)
        if not len(inputs):
            return bits[0]
        terms[:, several] = dealt
        opened = self._reveal(inputs ^ masks)
        for place in reversed(range(count)):
            terms = (terms[:, : 2**place] & opened[:, place, None]) ^ terms[:, 2**place :]
        return Bits(unpacked(terms[:, 0], bits.shape[1:]), first=self._first)

    def all_of(self, bits: Bits) -> Bits:
        rest = bits.shape[1:]
        if not len(bits):
            return bits.ones(*rest)
        while len(bits) > _FAN_IN:
            bits = concatenate([bits, bits.ones(-len(bits) % _FAN_IN, *rest)])
            bits = self._gate(bits.reshape(_FAN_IN, len(bits) // _FAN_IN, *rest))
        return self._gate(bits)

    def _carry(self, makes: Bits, passes: Bits) -> Bits:
        """Whether a borrow leaves the last digit, given which digits make one and which pass one on."""
        rest = makes.shape[1:]
        while len(makes) > 1:
            groups = -(-len(makes) // _FAN_IN)
            size = -(-len(makes) // groups)
            ones = makes.ones(groups * size - len(makes), *rest)
            makes = concatenate([~ones, makes]).reshape(groups, size, *rest)
            passes = concatenate([ones, passes]).reshape(groups, size, *rest)
            # A borrow arrives if one digit makes it and all later ones pass it on. That holds of one digit at most.
            terms = size - 1 if groups == 1 else size
            true = makes.ones(groups, *rest)

            def factor(term: int, place: int, makes: Bits = makes, passes: Bits = passes, true: Bits = true) -> Bits:
                if term == makes.shape[1] - 1 or place > term:
                    return passes[:, place]
                return makes[:, place] if place == term else true

            factors = stack([factor(term, place) for place in range(size) for term in range(terms)])
            found = self._gate(factors.reshape(size, terms, groups, *rest))
            makes = makes[:, -1]
            for term in range(size - 1):
                makes = makes ^ found[term]
            passes = found[-1]
        return makes[0]

    def borrow(self, public: np.ndarray, mask: np.ndarray, digits: int, *, signed: bool) -> Bits:
        """Whether the low digits of `mask` exceed those of `public`; if `signed`, the top bit of their difference.

        Args:
            public: `[part, count, *shape]`, which the computing parties know.
            mask: `[part, *shape]`, which the dealer knows.
        """
        shape = (digits, *mask.shape[1:])
        tables = None
        if self._supply.deals:
            own = _digits(mask, digits)
            tables = _EXCEEDS[own]
            if signed:
                tables[:, -1] = _TURNS_NEGATIVE[own[:, -1]]
        tables = self._supply.deal(tables, shape, np.uint16).astype(np.uint32)
        # Bit 0 is the entry for one less than zero: a low digit always exceeds that, and the leading one wraps.
        lowest = np.full_like(tables, self._first)
        if signed:
            lowest[:, -1] = tables[:, -1] >> 15
        entries = ((tables << 1 | lowest)[:, :, None] >> _digits(public.astype(WORD, copy=False), digits)).astype(
            np.uint8
        )
        makes = entries >> 1 & 1
        passes = (entries & 1) ^ makes
        return self._carry(Bits(makes, first=self._first), Bits(passes, first=self._first))
