"""Computing on additive shares modulo 2^64, with the coordinator as dealer. `docs/sealed.md` gives the protocols.

Every role makes the same calls in the same order, whether it holds shares or not. So the course of a program may
depend only on what all roles know.
"""

from collections.abc import Sequence

from fedweave.comm.link import Link
from fedweave.mpc.base import Mpc
from fedweave.mpc.clear import InClear
from fedweave.mpc.dealt import OnShares
from fedweave.mpc.values import Bits, Masked, Shared, concatenate, decode, encode, stack
from fedweave.names import COORDINATOR

__all__ = ["Bits", "Masked", "Mpc", "Shared", "concatenate", "decode", "encode", "join", "stack"]


def join(link: Link, computing: Sequence[str], parties: Sequence[str] | None = None, *, repeats: bool = False) -> Mpc:
    """Every role calls this at once, and then enters the result. All its keys and seeds are new.

    Args:
        parties: some or all of the link's, in an order that all roles have; or the calling party, with no coordinator.
        repeats: as `Mpc.repeats`.
    """
    if parties == [link.name]:
        return InClear(link, parties, parties)
    parties = parties or link.parties
    if len(parties) == 1:
        return InClear(link, parties, [*parties, COORDINATOR])
    mpc = OnShares(link, parties, computing)
    mpc.repeats = repeats
    return mpc
