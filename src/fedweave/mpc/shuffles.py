"""Oblivious permutation: shares are put into an order that one party alone knows.

The dealer and the owner draw a random order from their seed. The owner tells the computing parties how its own order
differs from that, and never tells the dealer. To permute, the computing parties send the owner their shares under
dealt masks. The owner applies the random order and takes the masks off, which leaves new shares. Each then applies the
difference to its own.
"""

from collections.abc import Sequence

import numpy as np

from fedweave.comm.disclosure import Kind
from fedweave.mpc.base import Mpc, Shuffle, inverse
from fedweave.mpc.supply import Supply
from fedweave.mpc.values import Shared

DIFFERENCE = "an order's difference from a random one"
TO_PERMUTE = "masked shares to permute"
PERMUTED = "permuted shares"


def agree(mpc: Mpc, supply: Supply, owner: str, size: int, order: np.ndarray | None) -> Shuffle:
    lots = supply.private(owner, (size,))
    dealt = np.argsort(lots[0]).astype(np.int32) if len(lots) else None
    rest = None
    if mpc.name == owner:
        assert order is not None and dealt is not None
        rest = inverse(dealt)[order]
        for party in (party for party in mpc.computing if party != owner):
            mpc.link.send(party, Kind.SEALED, DIFFERENCE, {"order": rest})
    elif mpc.holds:
        rest = mpc.link.recv(owner, DIFFERENCE)["order"]
    return Shuffle(owner, size, dealt, rest)


def _ordered(values: np.ndarray, order: np.ndarray | None, *, back: bool) -> np.ndarray:
    if order is None or not len(values):
        return values
    return values.take(inverse(order) if back else order, axis=-1)


def _deal(mpc: Mpc, supply: Supply, x: Shared, shuffle: Shuffle, *, back: bool) -> None:
    others = [party for party in mpc.computing if party != shuffle.owner]
    masks, shares = sum(supply.private(party, (2, *x.shape))[0] for party in others)  # type: ignore[misc]
    supply.tell(shuffle.owner, _ordered(masks[None], shuffle.dealt, back=back) + shares, x.shape)


def permute(
    mpc: Mpc, supply: Supply, arrays: Sequence[Shared], shuffles: Sequence[Shuffle], *, back: bool
) -> list[Shared]:
    """All owners work in the same rounds."""
    pairs = list(zip(arrays, shuffles, strict=True))
    if supply.deals:
        for x, shuffle in pairs:
            _deal(mpc, supply, x, shuffle, back=back)
        return list(arrays)
    link = mpc.link
    keeper = mpc.computing[0]
    shares = [_ordered(x.parts[0], shuffle.rest, back=True) if back else x.parts[0] for x, shuffle in pairs]
    for place, (x, shuffle) in enumerate(pairs):
        if mpc.holds and shuffle.owner != mpc.name:
            drawn = supply.private(mpc.name, (2, *x.shape))
            link.send(shuffle.owner, Kind.SEALED, TO_PERMUTE, {"share": shares[place] + drawn[:, 0]})
            shares[place] = drawn[:, 1]
    for place, (x, shuffle) in enumerate(pairs):
        if shuffle.owner == mpc.name:
            theirs = (link.recv(party, TO_PERMUTE)["share"] for party in mpc.computing if party != mpc.name)
            masked = sum(theirs, shares[place] if mpc.holds else np.uint64(0))
            share = _ordered(masked, shuffle.dealt, back=back) - supply.tell(mpc.name, None, x.shape)  # type: ignore[arg-type]
            if mpc.holds:
                shares[place] = share
            else:
                link.send(keeper, Kind.SEALED, PERMUTED, {"share": share})
    for place, (_, shuffle) in enumerate(pairs):
        if mpc.name == keeper and shuffle.owner not in mpc.computing:
            shares[place] = shares[place] + link.recv(shuffle.owner, PERMUTED)["share"]
        if not back:
            shares[place] = _ordered(shares[place], shuffle.rest, back=False)
    return [Shared(share, first=mpc.first) for share in shares]
