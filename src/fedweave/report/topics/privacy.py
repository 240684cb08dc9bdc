"""The privacy page: per party, what left, to whom and on which assumption, and the epsilon with what it leaves out."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fedweave.report.ledger import COORDINATOR, KindTotal, rank
from fedweave.report.panels import Panel, Panels, Table, Tone
from fedweave.store.result import PartyResult, Result

_PROTECTED = {
    "record": "any one training record, such as a row, a picture or a whole graph",
    "party": "all of the party's training data together",
    "edge": "any one edge",
    "node": "any one node, with its features, its label and its edges",
    "label": "the label of any one row that trains or validates",
    "scores": "the scores that are sent for any one node",
    "row of embeddings": "the embeddings that are sent for any one row",
    "row of gradients": "the gradients that are returned for any one row",
}
_ASSUMPTIONS = {
    "sealed": "The encryption holds, and each key is that of the party whose name it carries.",
    "totals": "The receiver does not join forces with other parties, who could take their own parts from a sum.",
}
_SEEN_PLAINLY = "None: the receiver sees this as it is."
_MEANING = (
    "Epsilon limits what anyone can conclude about one protected unit, whatever else they know: every outcome is at "
    "most e^epsilon times as likely with that unit as without it. Smaller is stronger. Delta is the small allowance "
    "by which this may fail. Neither hides what holds for many units, such as a trend in the data."
)
_NONE = (
    "This run has no differential privacy, so there is no epsilon. Masking hides one party's part of a sum, but the "
    "sums, the model and its predictions can still tell about single records. privacy.epsilon adds a guarantee."
)


def _up(value: float) -> str:
    """Never less than the figure itself."""
    return f"{math.ceil(round(value * 100, 6)) / 100:g}"


def _epsilon(one: dict[str, Any]) -> str:
    text = _up(one["epsilon"])
    if earlier := one.get("earlier_epsilon"):
        text += f", of which {_up(earlier)} in earlier runs"
    if single := one.get("release_epsilon"):
        text += f" in all, from {one['releases']:,} releases of {_up(single)} each"
    return text


def _best_guess(epsilon: float, delta: float) -> str:
    chance = 1 - (1 - delta) / (1 + math.exp(min(epsilon, 50)))
    return f"{math.ceil(chance * 1000) / 10:g}%"


def _assumption(one: dict[str, Any]) -> str:
    if (count := one.get("noise_shared_by", 1)) > 1:
        return (
            f"At least {count} parties in each sum add their share of the noise and keep it secret. It holds against "
            "the coordinator and any one other party, but not against several that join forces."
        )
    if one["unit"] == "party" and one["observer"] != "everyone":
        return "In an earlier run of this model, the parties added their shares of the noise and kept them secret."
    return "None about others: the party adds all the noise itself, before anything leaves."


def _guarantees(result: Result) -> Table:
    columns = ["Party", "Protects", "Epsilon", "Delta", "Against", "Assumption", "A 50:50 guess is right at most"]
    rows = [
        [
            name,
            _PROTECTED.get(one["unit"], one["unit"]),
            _epsilon(one),
            f"{one['delta']:g}",
            one["observer"],
            _assumption(one),
            _best_guess(one["epsilon"], one["delta"]),
        ]
        for name, party in result.parties.items()
        for one in party.dp
    ]
    return Table(columns, rows, "The guarantee", figures=False)


def _not_covered(result: Result) -> Table:
    holders: dict[str, list[str]] = defaultdict(list)
    for name, party in result.parties.items():
        for text in dict.fromkeys(text for one in party.dp for text in one.get("not_covered", ())):
            holders[text].append(name)
    rows = [
        [text[0].upper() + text[1:], "all" if len(names) == len(result.parties) > 1 else ", ".join(names)]
        for text, names in holders.items()
    ]
    return Table(["Not covered", "Of which party"], rows, "What the epsilon does not cover", figures=False)


def _what_left(name: str, party: PartyResult, members: list[str]) -> Iterator[list[str]]:
    kinds: dict[str, KindTotal] = {}
    for entry in sorted(party.disclosed, key=lambda entry: -rank(entry.kind)):
        total = kinds.setdefault(entry.kind, KindTotal(entry.kind))
        total.topics.update(entry.topics)
        total.receivers.add(entry.to)
    others = set(members) - {name}
    for kind, total in kinds.items():
        parties = sorted(total.receivers - {COORDINATOR})
        receivers = ["every other party"] if len(parties) > 2 and set(parties) == others else parties
        receivers += ["the coordinator"] * (COORDINATOR in total.receivers)
        topics = "" if kind == "sealed" else f" (here: {', '.join(sorted(total.topics))})"
        what = total.meaning[0].upper() + total.meaning[1:] + topics
        yield [name, what, ", ".join(receivers), _ASSUMPTIONS.get(kind, _SEEN_PLAINLY)]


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


def _callouts(result: Result, guarantees: list[dict[str, Any]]) -> Iterator[tuple[Tone, str]]:
    if not guarantees:
        return
    for unit in dict.fromkeys(one["unit"] for one in guarantees):
        weakest = max((one for one in guarantees if one["unit"] == unit), key=lambda one: one["epsilon"])
        protected, epsilon = _PROTECTED.get(unit, unit), weakest["epsilon"]
        text = f"Differential privacy protects {protected}, with epsilon {_up(epsilon)} against {weakest['observer']}."
        yield ("good", text) if epsilon <= 10 else ("caution", f"{text} So large an epsilon promises next to nothing.")
    if lost := max(one.get("rounds_lost", 0) for one in guarantees):
        yield "neutral", f"Training ended {lost:,} rounds early: a stop had lost rounds that were already paid for."
    if "alone" in result.test or any("alone" in party.test for party in result.parties.values()):
        yield "neutral", "The baselines trained without noise, so the comparison shows what the privacy costs."


def panels(result: Result) -> Panels:
    asked, paragraphs = result.settings.get("privacy", {}), []
    guarantees = [one for party in result.parties.values() for one in party.dp]
    callouts, tables = list(_callouts(result, guarantees)), []
    if guarantees:
        paragraphs, tables = [_MEANING], [_guarantees(result), _not_covered(result), *_site_totals(result)]
    elif asked.get("epsilon") and result.scope == "coordinator":
        protected = _PROTECTED.get(asked["unit"], asked["unit"])
        text = f"The job asked each site to protect {protected}, with epsilon {asked['epsilon']:g} for this run."
        paragraphs = [_MEANING]
        callouts = [("neutral", f"{text} Each site's own report says what it spent, and what that does not cover.")]
    elif any(asked.get(key) for key in ("epsilon", "release_epsilon", "total_epsilon")):
        callouts = [("caution", "The job adds noise, but no guarantee in this report covers what is listed here.")]
    else:
        callouts = [("caution", _NONE)]
    members = result.members or list(result.parties)
    if left := [row for name, party in result.parties.items() for row in _what_left(name, party, members)]:
        tables.append(Table(["Party", "What others learn", "Who", "Assumption"], left, "What left each party", False))
    notes = ["All of this assumes that every role runs the protocol as written. Timing is not hidden."]
    yield Panel("Privacy", paragraphs, callouts, tables, notes=notes, private=True)
