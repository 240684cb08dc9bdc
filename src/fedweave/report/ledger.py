"""The disclosure ledger, summed by kind and by pair of roles."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from fedweave.comm.disclosure import MEANING, Kind
from fedweave.names import COORDINATOR
from fedweave.report.scope import members
from fedweave.store.result import Result, Traffic

RANK = {kind.value: rank for rank, kind in enumerate(Kind)}


@dataclass
class KindTotal:
    kind: str
    bytes: int = 0
    messages: int = 0
    topics: set[str] = field(default_factory=set)
    receivers: set[str] = field(default_factory=set)

    @property
    def meaning(self) -> str:
        """What the receiver learns, without a full stop."""
        if self.kind not in RANK:
            return "something that this version of fedweave cannot describe"
        return MEANING[Kind(self.kind)].rstrip(".")


@dataclass(frozen=True)
class Sender:
    """Each counter holds bytes by kind, most revealing kind first."""

    name: str
    bytes_sent: int
    told: dict[str, Counter[str]]
    """By receiver."""
    told_parties: Counter[str]
    """All receivers but the coordinator, together."""


def rank(kind: str) -> int:
    """Higher for a kind that reveals more. An unknown kind is not assumed to be harmless."""
    return RANK.get(kind, len(RANK))


def roles(result: Result) -> dict[str, Traffic]:
    """Those whose ledger the result holds."""
    return dict(result.parties) if result.scope == "site" else {**result.parties, COORDINATOR: result.coordinator}


def receivers(result: Result) -> list[str]:
    """Every role that one of those could have told something."""
    known = roles(result)
    told = dict.fromkeys(entry.to for traffic in known.values() for entry in traffic.disclosed)
    names = [*(name for name in dict.fromkeys([*members(result), *told]) if name != COORDINATOR), COORDINATOR]
    return [name for name in names if name in told or known.keys() != {name}]


def kind_totals(result: Result) -> list[KindTotal]:
    """The kinds that occur, least revealing first."""
    totals: dict[str, KindTotal] = {}
    for traffic in roles(result).values():
        for entry in traffic.disclosed:
            total = totals.setdefault(entry.kind, KindTotal(entry.kind))
            total.bytes += entry.bytes
            total.messages += entry.messages
            total.topics.update(entry.topics)
            total.receivers.add(entry.to)
    return sorted(totals.values(), key=lambda total: rank(total.kind))


def senders(result: Result) -> list[Sender]:
    rows = []
    for name, traffic in roles(result).items():
        told: dict[str, Counter[str]] = defaultdict(Counter)
        told_parties: Counter[str] = Counter()
        for entry in sorted(traffic.disclosed, key=lambda entry: -rank(entry.kind)):
            told[entry.to][entry.kind] += entry.bytes
            if entry.to != COORDINATOR:
                told_parties[entry.kind] += entry.bytes
        rows.append(Sender(name, traffic.bytes_sent, dict(told), told_parties))
    return rows
