"""The verdict: whether joining was worth it, and what it revealed, in plain words."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from fedweave.comm.disclosure import Kind
from fedweave.report.figures import counted, defined, format_gap, format_metric, listed, metric_in_prose
from fedweave.report.ledger import kind_totals
from fedweave.store.result import Arm, PartyResult, Result

Tone = Literal["good", "bad", "caution", "neutral"]


class Finding(NamedTuple):
    topic: str
    text: str
    tone: Tone = "neutral"


def verdict(result: Result) -> list[str]:
    """The verdict as a few lines of plain text, headline first. Party names are not escaped."""
    return [finding.text for finding in findings(result)]


def findings(result: Result) -> list[Finding]:
    found = [_headline(result)]
    if result.synthetic:
        text = "The data is synthetic: these figures show how fedweave works, not what real data would gain."
        found.append(Finding("Synthetic data", text, "caution"))
    found += _overall(result)
    if len(result.parties) > 1:
        found += _each_party(result)
        found += filter(None, [pooled_gap(result)])
    return [*found, *_disclosure(result)]


def outcome(scope: Result | PartyResult) -> str | None:
    """How federated compares with alone: "better", "worse", "unclear", or None where it is not known."""
    difference = scope.comparison and scope.comparison.against_alone
    return difference.outcome if difference else None


def pooled_gap(result: Result) -> Finding | None:
    """The gap to pooled, judged against the tolerance."""
    gap = result.comparison and result.comparison.against_pooled
    if not gap:
        return None
    size = format_gap(result.metric, gap.value)
    behind = (gap.value < 0) == result.higher_is_better
    standing = f"is {size} {'behind' if behind else 'ahead of'}" if gap.value else "is level with"
    text = f"The federated model {standing} one trained on all data pooled ({_figure(result, 'pooled')})"
    if not (tolerance := result.tolerance):
        return Finding("Against pooling", f"{text}.")
    text += (
        f", which is {'within' if tolerance.met else 'outside'} the "
        f"{'declared' if tolerance.declared else 'default'} tolerance of "
        f"{format_gap(result.metric, tolerance.value)}"
    )
    if not tolerance.certain:
        return Finding("Against pooling", f"{text}; the test rows are too few to be sure of that.", "caution")
    return Finding("Against pooling", f"{text}.", "good" if tolerance.met else "bad")


def _headline(result: Result) -> Finding:
    hurt = [name for name, party in result.parties.items() if outcome(party) == "worse"]
    whom = listed(hurt) if len(hurt) <= 2 else f"{len(hurt)} of the {len(result.parties)} parties"
    tone: Tone = "neutral"
    match outcome(result):
        case _ if len(result.parties) == 1:
            text = "This run has one party only, so there was no one to join."
        case None if not _test_rows(result):
            text = "There are no labelled test rows, so this run cannot say whether joining was worth it."
        case None if "alone" not in result.test:
            text = "The model is trained, but this run did not measure whether joining was worth it."
        case None:
            text = f"This run cannot say whether joining was worth it: {_metric(result)} is undefined."
        case "better" if hurt:
            text, tone = f"Joining was worth it overall, but it hurt {whom}.", "caution"
        case "better":
            text, tone = "Joining was worth it overall.", "good"
        case "worse":
            text, tone = "Joining was not worth it: overall, the parties did better alone.", "bad"
        case _:
            text = "Joining made no clear difference overall" + (f", and it hurt {whom}." if hurt else ".")
            tone = "caution" if hurt else "neutral"
    return Finding("Verdict", text, tone)


def _overall(result: Result) -> Iterator[Finding]:
    metric, rows = _metric(result), _test_rows(result)
    on_rows = f"On {counted(rows, 'test row')}, {metric}"
    if not result.higher_is_better:
        on_rows += " (lower is better)"
    gain = result.comparison and result.comparison.against_alone
    several = len(result.parties) > 1
    if gain and several:
        low, high = (format_gap(result.metric, end, signed=True, unit=False) for end in (gain.low, gain.high))
        text = (
            f"{on_rows} was {_figure(result, 'federated')} together and {_figure(result, 'alone')} with each "
            f"party alone: a difference of {format_gap(result.metric, gain.value, signed=True)} "
            f"(95% interval {low} to {high})"
        )
        if gain.outcome == "unclear":
            yield Finding("Overall", f"{text}, which is within noise.")
        else:
            yield Finding("Overall", f"{text}.", "good" if gain.outcome == "better" else "bad")
    elif defined(result.test.get("federated", {}).get(result.metric)):
        yield Finding("Overall", f"{on_rows} was {_figure(result, 'federated')}.")
    elif rows:
        text = f"{on_rows} is undefined, as happens when the test rows all have one class."
        yield Finding("Overall", text, "caution")
    else:
        text = "With no labelled test rows the model is unmeasured: mark some labelled rows as test."
        yield Finding("Next step", text, "caution")
    if several and "alone" not in result.test:
        text = "Run the job again with --compare to see it beside each party alone and all data pooled."
        yield Finding("Baselines", text)


def _each_party(result: Result) -> Iterator[Finding]:
    if "alone" not in result.test or not _test_rows(result):
        return
    parties = result.parties

    def having(wanted: str | None) -> list[str]:
        return [name for name, party in parties.items() if outcome(party) == wanted]

    def whom(names: list[str]) -> str:
        if len(names) == len(parties):
            return "every party" if len(names) > 5 else f"every party: {listed(names)}"
        return listed(names)

    if hurt := having("worse"):
        figures = [
            f"{name} ({_figure(result, 'alone', name)} alone, {_figure(result, 'federated', name)} together)"
            for name in hurt
        ]
        yield Finding("Hurt", f"Joining hurt {listed(figures, 4)}.", "bad")
    if helped := having("better"):
        yield Finding("Helped", f"Joining helped {whom(helped)}.", "good")
    if unclear := having("unclear"):
        yield Finding("No clear change", f"The difference is within noise for {whom(unclear)}.")
    if untested := [name for name in having(None) if not parties[name].counts.test]:
        yield Finding("Not measured", f"There are no labelled test rows at {listed(untested)}.")
    if undefined := [name for name in having(None) if parties[name].counts.test]:
        text = f"No comparison for {listed(undefined)}: {_metric(result)} undefined on the test rows there."
        yield Finding("Not measured", text)
    if unlabelled := [name for name, party in parties.items() if party.trained_alone is False]:
        text = (
            f'With no labels to train alone, {listed(unlabelled)} could only guess: "alone" ignores the data '
            "there, which flatters the gain."
        )
        yield Finding("No labels", text, "caution")


def _disclosure(result: Result) -> Iterator[Finding]:
    totals = {total.kind: total for total in kind_totals(result)}
    if not totals:
        yield Finding("Disclosed", "Nothing was disclosed: no message left any party.")
        return
    most = list(totals.values())[-1]
    text = f'The most revealing kind of message was "{most.kind}", whose receiver learns {most.meaning}.'
    yield Finding("Disclosed", text, "caution" if Kind.RAW in totals else "neutral")
    if Kind.RAW in totals:
        text = (
            "Warning: this run gave raw data away. Treat the features and training labels of every node "
            "with an edge to another party as shared with that party."
        )
        yield Finding("Raw data", text, "bad")
    if Kind.UPDATE in totals and len(result.parties) > 1:
        text = (
            'Some messages count as "update": they were not hidden among other parties\' contributions, and '
            "can reveal details of the sender's rows."
        )
        if len(result.parties) == 2:
            text += " With two parties, each can subtract its own part from a sum and see the other's."
        yield Finding("Own updates", text, "caution")


def _test_rows(result: Result) -> int:
    return sum(party.counts.test for party in result.parties.values())


def _metric(result: Result) -> str:
    return metric_in_prose(result.metric)


def _figure(result: Result, arm: Arm, party: str | None = None) -> str:
    test = result.test if party is None else result.parties[party].test
    return format_metric(result.metric, test.get(arm, {}).get(result.metric))
