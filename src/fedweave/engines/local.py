"""Runs every role in this process. They take turns, so each gets every core."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from fedweave.comm.disclosure import Gate, Kind
from fedweave.comm.link import Link, Observer, Transport
from fedweave.crypto.keys import Identity, Trust
from fedweave.engines.turns import Line, Turns
from fedweave.names import COORDINATOR

Role = Callable[[Link], Any]


@dataclass(frozen=True)
class Outcome:
    """By role: what it returned, and its gate with the ledger."""

    results: dict[str, Any]
    gates: dict[str, Gate]


def linked(
    roles: Mapping[str, Role], outcome: Outcome, observer: Observer | None, *, pair_keys: bool
) -> dict[str, Callable[[Transport], None]]:
    """Each role as it is played on a transport, behind its gate in `outcome`. Its result goes there too."""
    parties = [name for name in roles if name != COORDINATOR]
    identities = {name: Identity() for name in parties}
    fingerprints = {name: identity.fingerprint for name, identity in identities.items()}

    def play(name: str, transport: Transport) -> None:
        link = Link(outcome.gates[name], parties, transport, observer)
        if name != COORDINATOR and pair_keys:
            link.connect(Trust(identities[name], fingerprints, "local"))
        outcome.results[name] = roles[name](link)

    return {name: partial(play, name) for name in roles}


def run_local(
    roles: Mapping[str, Role],
    allowed: Collection[Kind],
    *,
    gates: Mapping[str, Gate] | None = None,
    observer: Observer | None = None,
    delays: Mapping[str, float] | None = None,
    lines: Mapping[str, Line] | None = None,
    pair_keys: bool = True,
) -> Outcome:
    """Run the roles to their end, and raise the first error of any. Each must seed torch for itself.

    Args:
        roles: by name. All but `COORDINATOR` are parties.
        allowed: the kinds that any role may disclose.
        gates: by role, a gate to use in place of a new one with an empty ledger.
        delays: by role, the virtual seconds that its messages take.
        lines: by role, the connection that its messages pass in both directions.
        pair_keys: whether the parties agree keys. Without them, masking or writing to a peer is an error.
    """
    outcome = Outcome({}, {name: (gates or {}).get(name) or Gate(name, allowed) for name in roles})
    Turns(roles, delays or {}, lines or {}).play(linked(roles, outcome, observer, pair_keys=pair_keys))
    return outcome
