"""Comparison and conjunction on shared bits, in few rounds.

A number is compared with a mask digit by digit, by looking each public digit up in a table that the dealer has shared.
A gate of several bits takes one round, since the dealer shares every product of their masks. Gates work on bits that
are packed eight to a byte.
"""

import math
from collections.abc import Callable

import numpy as np

from fedweave.mpc.supply import Supply
from fedweave.mpc.values import WORD, Bits, Shape

DIGIT = 4
"""Bits."""
_FAN_IN = 4
_WORTH_A_ROUND = 2**16
"""Bytes. A gate takes more than `_FAN_IN` bits if its products fit in so many."""
_MAKING, _PASSING, _ALL_PASSING = range(3)
"""A carry's products of the later digits' masks: times the masks of those that make, alone, and times the first's."""
_DIGITS = np.arange(2**DIGIT)
_PLACES = 1 << _DIGITS
_EXCEEDS = ((_DIGITS[:, None] > _DIGITS) @ _PLACES).astype(np.uint16)
"""By the mask's digit: bit v says whether it exceeds v."""
_TURNS_NEGATIVE = ((((_DIGITS - _DIGITS[:, None]) % 2**DIGIT) >= 2 ** (DIGIT - 1)) @ _PLACES).astype(np.uint16)
"""By the mask's leading digit: bit v says whether v less that digit has its top bit set."""


def _digits(values: np.ndarray, count: int) -> np.ndarray:
    """The low digits of words, the lowest first, on a new axis behind the first."""
    octets = np.ascontiguousarray(values).view(np.uint8).reshape(*values.shape, 8)[..., : (count + 1) // 2]
    octets = np.ascontiguousarray(octets.transpose(0, -1, *range(1, values.ndim)))
    digits = np.empty((len(values), count + count % 2, *values.shape[1:]), np.uint8)
    np.bitwise_and(octets, 15, out=digits[:, ::2])
    np.right_shift(octets, 4, out=digits[:, 1::2])
    return digits[:, :count]


def packed(bits: np.ndarray, axes: int) -> np.ndarray:
    """Eight to a byte, with all but the first `axes` axes as one."""
    return np.packbits(bits.reshape(*bits.shape[:axes], math.prod(bits.shape[axes:])), axis=-1)


def unpacked(octets: np.ndarray, shape: Shape) -> np.ndarray:
    return np.unpackbits(octets, axis=-1, count=math.prod(shape)).reshape(len(octets), *shape)


def _in_groups(octets: np.ndarray, filling: int) -> np.ndarray:
    """From `[part, bits, size]`: `[part, bits of a gate, gates, size]`. The first gate may begin with `filling`."""
    parts, count, size = octets.shape
    gates = 1 if max(size, 1) << count <= _WORTH_A_ROUND else -(-count // _FAN_IN)
    each = -(-count // gates)
    if gates * each > count:
        octets = np.concatenate([np.full((parts, gates * each - count, size), filling, np.uint8), octets], 1)
    return octets.reshape(parts, gates, each, size).swapaxes(1, 2)


def _folded(products: np.ndarray, opened: np.ndarray) -> np.ndarray:
    """Takes in the last bit. The upper half of `[part, ..., products, gates, size]` has that bit's mask as a factor."""
    half = products.shape[-3] // 2
    folded = products[..., :half, :, :] & opened
    folded ^= products[..., half:, :, :]
    return folded


def _of_masks(masks: np.ndarray, shape: Shape) -> np.ndarray:
    """The dealer's products for `Gates._carries`, from the masks of the digits that make, then of those that pass."""
    later = shape[1].bit_length() - 1
    products = np.empty(shape, np.uint8)
    products[_MAKING, 0] = masks[0]
    products[_PASSING, 0] = 255
    products[_ALL_PASSING:, 0] = masks[later]
    for place, mask in enumerate(masks[-later:], 1):
        half = 2 ** (place - 1)
        np.bitwise_and(products[:, :half], mask, out=products[:, half : 2 * half])
        if place < later:
            products[_MAKING, 2 * half - 1] ^= masks[place]
    return products


class Gates:
    def __init__(self, supply: Supply, reveal: Callable[[np.ndarray], np.ndarray], *, first: bool) -> None:
        self._supply = supply
        self._reveal = reveal
        self._first = first

    def _conjunctions(self, inputs: np.ndarray) -> np.ndarray:
        """One round, for bits `_in_groups`."""
        _, count, *shape = inputs.shape
        masks = self._supply.random((count, *shape), np.uint8)
        # Entry s holds the product of the masks whose places are the bits of s.
        products = None
        if self._supply.deals:
            products = np.full((1, 2**count, *shape), 255, np.uint8)
            for place, mask in enumerate(masks[0]):
                np.bitwise_and(products[:, : 2**place], mask, out=products[:, 2**place : 2 ** (place + 1)])
        products = self._supply.deal(products, (2**count, *shape), np.uint8)
        if len(inputs):
            for opened in self._reveal(inputs ^ masks)[0, ::-1]:
                products = _folded(products, opened)
        return products[:, 0]

    def all_of(self, bits: Bits) -> Bits:
        rest = bits.shape[1:]
        if not len(bits):
            return bits.ones(*rest)
        octets = packed(bits.parts[0], 2)
        while octets.shape[1] > 1:
            octets = self._conjunctions(_in_groups(octets, 255 * self._first))
        return Bits(unpacked(octets[:, 0], rest), first=self._first)

    def _carries(self, makes: np.ndarray, passes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One round, for digits `_in_groups`: whether each group makes a borrow, and whether it passes one on.

        A borrow leaves if one digit makes it and all later ones pass it on. That holds of one digit at most. With the
        masks put in, it is a polynomial in the opened bits, whose coefficients the dealer shares.
        """
        _, count, groups, size = makes.shape
        later = count - 1
        is_last = groups == 1
        inputs = np.concatenate([makes[:, :later], passes[:, int(is_last) :]], 1)
        masks = self._supply.random(inputs.shape[1:], np.uint8)
        shape = (2 if is_last else 3, 2**later, groups, size)
        products = self._supply.deal(_of_masks(masks[0], shape) if self._supply.deals else None, shape, np.uint8)
        made = makes[:, later]
        if not len(inputs):
            return made, made
        opened = self._reveal(inputs ^ masks)[0]
        for place in range(1, count):
            products = _folded(products, opened[-place])
            made = made ^ (products[:, _PASSING, 0] & opened[later - place])
        made ^= products[:, _MAKING, 0]
        if is_last:
            return made, made
        return made, (products[:, _PASSING, 0] & opened[later]) ^ products[:, _ALL_PASSING, 0]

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
            tables = _EXCEEDS.take(own)
            if signed:
                tables[:, -1] = _TURNS_NEGATIVE[own[:, -1]]
        tables = self._supply.deal(tables, shape, np.uint16)
        # Bit 0 is the entry for one less than zero: a low digit always exceeds that, and the leading one wraps.
        longer = tables.astype(np.uint32) << 1
        if self._first:
            longer[:, : digits - signed] |= 1
        if signed:
            longer[:, -1] |= tables[:, -1] >> 15
        entries = (longer[:, :, None] >> _digits(public.astype(WORD, copy=False), digits)).astype(np.uint8)
        makes = packed(entries & 2, 2)
        passes = packed(entries & 1, 2) ^ makes
        while makes.shape[1] > 1:
            makes, passes = self._carries(_in_groups(makes, 0), _in_groups(passes, 0))
        return Bits(unpacked(makes[:, 0], entries.shape[2:]), first=self._first)
