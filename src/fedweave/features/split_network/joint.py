"""The initial embedding h = [X_1 | ... | X_n] W, with W and its gradient in additive shares throughout.

Each product is one of Beaver's (1991), shortened because the owner of a block X knows it whole. The dealer gives the
owner a mask U, and the owner shows the others E = X - U, once. For a shared R, each other member gets a fresh mask V
and shows the owner its share less V. Then X R = X (R - V) + E V + U V: the owner has the first term, the others the
second, and the dealer hands out shares of the third. The dealer sees neither E nor any masked share.

Only h is opened, and only to the members. Each one's own gradient of h already is a share of the whole gradient.
"""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.crypto import shares
from fedweave.data.columns import dense
from fedweave.errors import RangeError
from fedweave.names import COORDINATOR
from fedweave.privacy.noise import SIGMA_BITS, discrete_gaussian

DEALT = "the dealer's masks"
MASKED = "masked shares"
OPENED = "shares of the initial embedding"

Widths = Mapping[str, int]
"""By member, in order: the columns of its block. A member may have none."""
Rows = np.ndarray | slice


def secret_weights(shape: tuple[int, int], members: int) -> np.ndarray:
    """One member's term of the initial W. None of them knows the sum, so none comes from the job's seed."""
    deviation = np.sqrt(2 / sum(shape) / members)
    return discrete_gaussian(shape[0] * shape[1]).reshape(shape) * (deviation / 2**SIGMA_BITS)


def _part(block: Any, rows: Rows, *, backward: bool) -> Any:
    return block[rows].T if backward else block[rows]


class Dealer:
    """The coordinator's side. What a member can draw from a seed is not sent."""

    def __init__(self, link: Link, widths: Widths, rows: int, hidden: int) -> None:
        self._link = link
        self._widths = widths
        self._hidden = hidden
        seeds = self._seeds()
        self._masks = {name: shares.uniform(seeds[name], (rows, width)) for name, width in widths.items() if width}
        self._deal(seeds, {})

    def _seeds(self) -> dict[str, bytes]:
        return {name: os.urandom(32) for name in self._widths}

    def _deal(self, seeds: Mapping[str, bytes], corrections: Mapping[str, np.ndarray]) -> None:
        for name, seed in seeds.items():
            correction = {"correction": corrections[name]} if name in corrections else {}
            self._link.send(name, Kind.SEALED, DEALT, {"seed": seed.hex(), **correction})

    def _triples(self, rows: Rows, *, backward: bool) -> None:
        seeds = self._seeds()
        corrections = {}
        for owner, whole in self._masks.items():
            mask = _part(whole, rows, backward=backward)
            others = [seeds[name] for name in seeds if name != owner]
            right = (mask.shape[1], self._hidden)
            result = (mask.shape[0], self._hidden)
            total = np.sum([shares.uniform(seed, right, "right", owner) for seed in others], axis=0)
            dealt = np.sum([shares.uniform(seed, result, "product", owner) for seed in others], axis=0)
            corrections[owner] = shares.product(mask, total) - dealt
        self._deal(seeds, corrections)

    def forward(self, rows: Rows) -> None:
        self._triples(rows, backward=False)

    def backward(self, rows: Rows) -> None:
        self._triples(rows, backward=True)
        seeds = self._seeds()
        shape = (sum(self._widths.values()), self._hidden)
        first, *others = seeds
        masks = shares.truncation_masks(shares.uniform(os.urandom(32), shape))
        dealt = np.sum([shares.uniform(seeds[name], masks.shape, "truncation") for name in others], axis=0)
        self._deal(seeds, {first: masks - dealt})


class JointLayer:
    """One member's side.

    Args:
        x: its features for the common rows, dense or CSR.
        share: its share of a trained W. Without, W starts at random.
    """

    def __init__(self, link: Link, widths: Widths, x: Any, hidden: int, share: np.ndarray | None = None) -> None:
        self._link = link
        self._widths = widths
        self._others = [name for name in widths if name != link.name]
        shape = sum(widths.values()), hidden
        self.share = shares.encode(secret_weights(shape, len(widths))) if share is None else share
        seed = self._dealt()[0]
        self._blocks = {}
        if widths[link.name]:
            own = shares.encode(x)
            self._blocks[link.name] = own
            masked = dense(own) - shares.uniform(seed, own.shape)
            for other in self._others:
                link.send(other, Kind.SEALED, MASKED, {"values": masked})
        self._blocks |= {name: link.recv(name, MASKED)["values"] for name in self._others if widths[name]}

    def _dealt(self) -> tuple[bytes, Any]:
        message = self._link.recv(COORDINATOR, DEALT)
        return bytes.fromhex(message["seed"]), message.get("correction")

    def _opened(self, share: np.ndarray, kind: Kind, tag: str) -> np.ndarray:
        for other in self._others:
            self._link.send(other, kind, tag, {"values": share})
        return np.sum([share, *(self._link.recv(other, tag)["values"] for other in self._others)], axis=0)

    def _products(self, right: Mapping[str, np.ndarray], rows: Rows, *, backward: bool) -> list[np.ndarray]:
        """For each block in turn, a share of its product with the matrix of which `right` has a share."""
        link = self._link
        seed, correction = self._dealt()
        products = {}
        for owner in (name for name in self._others if name in self._blocks):
            mask = shares.uniform(seed, right[owner].shape, "right", owner)
            link.send(owner, Kind.SEALED, MASKED, {"values": right[owner] - mask})
            term = shares.product(_part(self._blocks[owner], rows, backward=backward), mask)
            products[owner] = term + shares.uniform(seed, term.shape, "product", owner)
        if link.name in self._blocks:
            total = np.sum([right[link.name], *(link.recv(other, MASKED)["values"] for other in self._others)], axis=0)
            own = _part(self._blocks[link.name], rows, backward=backward)
            products[link.name] = shares.product(own, total) + correction
        return [products[name] for name in self._widths if name in products]

    def forward(self, rows: Rows) -> np.ndarray:
        """h for some of the common rows. Raises `RangeError` when it nears the size at which products wrap."""
        blocks = dict(zip(self._widths, np.split(self.share, np.cumsum([*self._widths.values()])[:-1]), strict=True))
        share = np.sum(self._products(blocks, rows, backward=False), axis=0)
        opened = shares.decode(self._opened(share, Kind.EMBEDDINGS, OPENED), factors=2)
        if np.abs(opened).max(initial=0) > shares.LARGEST / 8:
            raise RangeError("the joint embedding has outgrown the range of its shares")
        return opened

    def step(self, rows: Rows, change: np.ndarray, decay: float) -> None:
        """W becomes `decay` W - Xᵀ C, where C sums the members' `change`, a multiple of their gradients of h."""
        gradient = np.vstack(self._products(dict.fromkeys(self._widths, shares.encode(change)), rows, backward=True))
        doubled = self.share * shares.encode(np.array([decay])) - gradient
        first = self._link.name == next(iter(self._widths))
        seed, masks = self._dealt()
        masks = masks if first else shares.uniform(seed, (3, *doubled.shape), "truncation")
        opened = self._opened(shares.masked(doubled, masks, first=first), Kind.SEALED, MASKED)
        self.share = shares.truncated(opened, masks, first=first)
