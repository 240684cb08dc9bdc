"""For the page and the verdict: what left each party, to whom, and the epsilon with what it leaves out."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fedweave.comm.disclosure import MEANING, Kind
from fedweave.names import COORDINATOR
from fedweave.report.figures import listed
from fedweave.report.panels import FeatureReport, Finding, Panel, Panels, Table, Tone
from fedweave.report.recovered import audit_of
from fedweave.report.scope import among_peers, members, solitary
from fedweave.store.result import PartyResult, Result, Traffic

RANK = {kind.value: rank for rank, kind in enumerate(Kind)}

_PROTECTED = {
    "record": "any one training record, such as a row, a picture or a whole graph",
    "party": "all of the party's training data together",
    "edge": "any one edge",
    "node": "any one node, with its features, its label and its edges",
    "label": "the label of any one row that trains or validates",
    "scores": "the scores that are sent for any one node",
    "user": "all the ratings of any one user",
    "uploaded values": "the numbers that any one user uploads, though not which rows they are for",
    "user embedding": "the embeddings that are sent for any one user",
    "row of embeddings": "the embeddings that are sent for any one row",
    "row of gradients": "the gradients that are returned for any one row",
}
_ASSUMPTIONS = {
    "sealed": "The encryption holds, and each key is that of the party whose name it carries.",
    "totals": "The receiver does not join forces with other parties, who could take their own parts from a sum.",
}
_SEEN_PLAINLY = "No protection: the receiver sees this as it is."
_MEANING = (
    "Epsilon limits what anyone can conclude about one protected unit, whatever else they know: every outcome is at "
    "most e^epsilon times as likely with that unit as without it. Smaller is stronger. Delta is the small allowance "
    "by which this may fail. Neither hides what holds for many units, such as a trend in the data."
)
_NONE = (
    "This run has no differential privacy, so there is no epsilon. Masking hides one party's part of a sum, but the "
    "sums, the model and its predictions can still tell about single records."
)
_PAILLIER = "Every party has the Paillier key, so the coordinator together with any one party could read each update."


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


def _up(value: float) -> str:
    """Never less than the figure itself."""
    return f"{math.ceil(round(value * 100, 6)) / 100:g}"


def _protected(one: dict[str, Any]) -> str:
    return (
        f"any one of the {one['only']}, and no other row" if "only" in one else _PROTECTED.get(one["unit"], one["unit"])
    )


def _epsilon(one: dict[str, Any]) -> str:
    text = _up(one["epsilon"])
    earlier = one.get("earlier_epsilon")
    if earlier:
        text += f", of which {_up(earlier)} in earlier runs"
    single = one.get("release_epsilon")
    if single:
        text += f" in all, from {one['releases']:,} releases of {_up(single)} each"
    return text


def _best_guess(one: dict[str, Any]) -> str:
    chance = 1 - (1 - one["delta"]) / (1 + math.exp(min(one["epsilon"], 50)))
    return f"{math.ceil(chance * 1000) / 10:g}%"


def _assumption(one: dict[str, Any]) -> str:
    count = one.get("noise_shared_by", 1)
    if count > 1:
        return (
            f"At least {count} parties in each sum add their share of the noise and keep it secret. It holds against "
            "the coordinator and any one other party, but not against several that join forces."
        )
    if one["unit"] == "party" and one["observer"] != "everyone":
        return "In an earlier run of this model, the parties added their shares of the noise and kept them secret."
    return "The party adds all the noise itself, so it need trust no one."


def _by_party(result: Result, rows_of: Callable[[str, PartyResult], Iterable[Sequence[str]]]) -> list[list[str]]:
    """Each row once, after the parties that have it."""
    holders: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, party in result.parties.items():
        for row in dict.fromkeys(map(tuple, rows_of(name, party))):
            holders[row].append(name)
    return [
        ["Every party" if len(names) == len(result.parties) > 3 else ", ".join(names), *row]
        for row, names in holders.items()
    ]


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _guarantees(_: str, party: PartyResult) -> Iterator[list[str]]:
    for one in party.dp:
        delta = f"1 in {math.floor(round(1 / one['delta'], 3)):,}" if one["delta"] else "0"
        yield [
            _capital(_protected(one)),
            f"Epsilon {_epsilon(one)}; delta {delta}",
            f"{_capital(one['observer'])}. {_assumption(one)}",
            f"Starting from even odds, a guess about one unit is right at most {_best_guess(one)} of the time.",
        ]


def _not_covered(_: str, party: PartyResult) -> Iterator[list[str]]:
    return ([_capital(text)] for one in party.dp for text in one.get("not_covered", ()))


def _what_left(name: str, party: PartyResult, *, everyone: list[str]) -> Iterator[list[str]]:
    kinds: dict[str, KindTotal] = {}
    for entry in sorted(party.disclosed, key=lambda entry: -rank(entry.kind)):
        total = kinds.setdefault(entry.kind, KindTotal(entry.kind))
        total.topics.update(entry.topics)
        total.receivers.add(entry.to)
    others = set(everyone) - {name}
    for kind, total in kinds.items():
        parties = sorted(total.receivers - {COORDINATOR})
        receivers = ["every other party"] if len(parties) > 1 and set(parties) == others else parties
        if COORDINATOR in total.receivers:
            receivers.append("the coordinator")
        topics = "" if kind == "sealed" else f" (here: {', '.join(sorted(total.topics))})"
        yield [_capital(total.meaning) + topics, ", ".join(receivers), _ASSUMPTIONS.get(kind, _SEEN_PLAINLY)]


def _site_totals(result: Result) -> Iterator[Table]:
    rows = [
        [
            one["data"],
            _up(one["epsilon"]),
            f"{one['delta']:g}",
            f"{one['cap']:g}" if one["cap"] else "none",
            str(one["other_runs"]),
        ]
        for party in result.parties.values()
        for one in party.details.get("privacy_totals", ())
    ]
    if rows:
        columns = ["Data", "Epsilon", "Delta", "Cap on epsilon", "Runs without this guarantee"]
        yield Table(columns, rows, "This site's total over all its jobs")


def promises(result: Result) -> Iterator[tuple[Tone, str]]:
    """A sentence for each unit, with its weakest guarantee."""
    guarantees = [one for party in result.parties.values() for one in party.dp]
    for unit in dict.fromkeys(one["unit"] for one in guarantees):
        weakest = max((one for one in guarantees if one["unit"] == unit), key=lambda one: one["epsilon"])
        protected = _protected(weakest)
        epsilon = weakest["epsilon"]
        text = f"Differential privacy protects {protected}, with epsilon {_up(epsilon)} against {weakest['observer']}."
        if weakest.get("not_covered"):
            text += " The report lists what that does not cover."
        yield ("good", text) if epsilon <= 10 else ("caution", f"{text} So large an epsilon promises next to nothing.")


def _callouts(result: Result, guarantees: list[dict[str, Any]]) -> Iterator[tuple[Tone, str]]:
    if not guarantees:
        return
    yield from promises(result)
    lost = max(one.get("rounds_lost", 0) for one in guarantees)
    if lost:
        yield "neutral", f"Training ended {lost:,} rounds early: a stop had lost rounds that were already paid for."
    if "alone" in result.test or any("alone" in party.test for party in result.parties.values()):
        yield "neutral", "The baselines trained without noise, so the comparison shows what the privacy costs."


def panels(result: Result, feature: FeatureReport) -> Panels:
    asked = result.settings.get("privacy", {})
    paragraphs = []
    guarantees = [one for party in result.parties.values() for one in party.dp]
    callouts = list(_callouts(result, guarantees))
    tables = []
    if guarantees:
        paragraphs = [_MEANING]
        columns = ["Party", "Protects", "Strength", "Against", "In plain words"]
        tables = [
            Table(columns, _by_party(result, _guarantees), "The guarantee", figures=False),
            Table(["Party", "Not covered"], _by_party(result, _not_covered), "What the epsilon leaves out", False),
            *_site_totals(result),
        ]
    elif asked.get("epsilon") and result.scope == "coordinator":
        protected = _protected(asked | ({"only": feature.protects_only} if feature.protects_only else {}))
        text = f"The job asked each site to protect {protected}, with epsilon {asked['epsilon']:g} for this run."
        paragraphs = [_MEANING]
        callouts = [("neutral", f"{text} Each site's own report says what it spent, and what that does not cover.")]
    elif any(asked.get(key) for key in ("epsilon", "release_epsilon", "total_epsilon")):
        callouts = [("caution", "The job adds noise, but no guarantee in this report covers what is listed here.")]
    else:
        callouts = [("caution", f"{_NONE} privacy.epsilon adds a guarantee." if feature.takes_epsilon else _NONE)]
    if asked.get("encryption") == "paillier":
        callouts.append(("caution", _PAILLIER))
    callouts += [("caution", text) for text in feature.privacy_cautions]
    left = _by_party(result, partial(_what_left, everyone=members(result)))
    if left:
        tables.append(Table(["Party", "What others learn", "Who", "Assumption"], left, "What left each party", False))
    notes = ["All of this assumes that every role runs the protocol as written. Timing is not hidden."]
    yield Panel(
        "Privacy", [*filter(None, [result.statement]), *paragraphs], callouts, tables, notes=notes, private=True
    )


def disclosure(result: Result, feature: FeatureReport) -> Iterator[Finding]:
    totals = {total.kind: total for total in kind_totals(result)}
    sender = {"site": "this site", "coordinator": "the coordinator"}.get(result.scope)
    if result.scope == "coordinator" and among_peers(result):
        yield Finding("No aggregator", "The parties trained as peers: the coordinator only relayed sealed bytes.")
    elif not totals and sender:
        yield Finding("Disclosed", f"No message from {sender} was recorded.")
    elif not totals:
        yield Finding("Disclosed", "Nothing was disclosed: no message left any party.")
    if not totals:
        return
    most = list(totals.values())[-1]
    sent = f" that {sender} sent" if sender else ""
    text = f'The most revealing kind of message{sent} was "{most.kind}", whose receiver learns {most.meaning}.'
    yield Finding("Disclosed", text, "caution" if Kind.RAW in totals else "neutral")
    if Kind.RAW in totals:
        yield Finding("Raw data", f"Warning: this run gave raw data away. {feature.raw_data}", "bad")
    yield from feature.exposures
    if Kind.UPDATE in totals and not solitary(result):
        text = (
            'Some messages count as "update": they were not hidden among other parties\' contributions, and '
            f"can reveal details of {'one party' if result.scope == 'coordinator' else 'the sender'}'s rows."
        )
        if len(members(result)) == 2:
            text += " With two parties, each can subtract its own part from a sum and see the other's."
        yield Finding("Own updates", text, "caution")


def privacy(result: Result) -> Iterator[Finding]:
    yield from (Finding("Privacy", text, tone) for tone, text in promises(result))
    audit = audit_of(result)
    aims = list(dict.fromkeys(one.attack for one in audit.attacks if one.succeeded)) if audit else []
    if aims:
        yield Finding("Attacked", f"In the audit, {listed(aims)} succeeded.", "bad")
