"""Whose view a result is, what it was compared with, and which rows its verdict rests on."""

from collections.abc import Iterator
from typing import Any, Literal

from fedweave.report.figures import counted, defined, format_metric, metric_in_prose, metric_title
from fedweave.report.panels import Finding, Panel, Panels, Table
from fedweave.store.result import ACROSS_ROWS, Difference, PartyResult, Result

_NOTABLE = 0.02

Baseline = Literal["alone", "previous", "pooled"]


def judged(result: Result) -> Result:
    """With the figures of `headline` in the place of those over all test rows, and the intervals of the verdicts."""
    headline = result.headline
    if not headline:
        return result
    parties = dict(result.parties)
    for name, own in headline.parties.items():
        counts = parties[name].counts.model_copy(update={"test": own.rows})
        fields = {"counts": counts, "test": own.test, "comparison": own.comparison}
        parties[name] = parties[name].model_copy(update=fields)
    figures = {name: getattr(headline, name) for name in ("test", "comparison", "tolerance", "variants")}
    for name, party in parties.items():
        if party.verdict and party.comparison:
            comparison = party.comparison.model_copy(update={"against_alone": party.verdict.difference})
            parties[name] = party.model_copy(update={"comparison": comparison})
            figures |= {"comparison": comparison} if site(result) else {}
    return result.model_copy(update=figures | {"parties": parties})


def ranks_within(result: Result) -> bool:
    """Whether the headline metric is a mean of the parties' own."""
    return bool(result.headline and result.headline.within_parties and result.metric in ACROSS_ROWS)


def mostly_copies(result: Result) -> bool:
    return bool(result.headline and result.headline.mostly_copies)


def cautions(result: Result) -> Iterator[Finding]:
    """For a result as it is stored."""
    headline = result.headline
    if not headline:
        return
    metric = metric_in_prose(result.metric)
    plain = result.test.get("federated", {}).get(result.metric)
    shown = headline.test.get("federated", {}).get(result.metric)
    figure = format_metric(result.metric, plain)
    if headline.copies and result.scope == "coordinator":
        text = (
            f"The sites have {counted(headline.copies, 'test row')} with the content of a training row of their own, "
            "which flatters the summed figures. Each site's own report leaves them out."
        )
        yield Finding("Copies", text, "caution")
    elif headline.copies:
        rows = headline.copies + sum(party.rows for party in headline.parties.values())
        text = (
            f"{headline.copies:,} of {counted(rows, 'test row')} are copies of training rows, and are left out. "
            f"With them, and all rows in one list, {metric} would read {figure}."
        )
        yield Finding("Copies", text, "caution")
    elif ranks_within(result) and defined(plain) and (not defined(shown) or plain - shown > _NOTABLE):
        text = (
            f"With all parties' rows in one list, {metric} would read {figure}. That also rewards a model for telling "
            "whose row it scores, which is of no use to a party."
        )
        yield Finding("Across parties", text, "caution")


def panels(result: Result) -> Panels:
    """For a result as it is stored."""
    headline = result.headline
    if not (headline and (ranks_within(result) or headline.parties)):
        return
    paragraphs = []
    if ranks_within(result):
        paragraphs.append(
            "The headline ranks each party's test rows among themselves, and takes the mean of the parties' figures, "
            "weighed by their test rows. A party whose test rows have one class is left out."
        )
    if headline.parties:
        paragraphs.append("The headline leaves out the test rows that are copies of training rows.")
    paragraphs.append(
        "The curves, alerts and figures by label or by kind of pair below are of all test rows in one list."
    )
    rows = [
        [title, *(format_metric(result.metric, test[arm].get(result.metric)) for arm in result.test)]
        for title, test in (("The headline", headline.test), ("All test rows in one list", result.test))
    ]
    table = Table([metric_title(result.metric), *map(str.capitalize, result.test)], rows)
    yield Panel("How the headline is measured", paragraphs, tables=[table])


def members(result: Result) -> list[str]:
    """All parties of the job, also those whose results stayed at their sites."""
    return result.members or list(result.parties)


def solitary(result: Result) -> bool:
    """Whether the job has one party only, for which federated and pooled are the same."""
    return not simulated(result) and len(members(result) if result.scope == "local" else result.members) == 1


def simulated(result: Result) -> bool:
    """Whether the one party stands for many devices."""
    return any(party.computed for party in result.parties.values())


def site(result: Result) -> str | None:
    """The party whose own report this is, if it is a site's."""
    return next(iter(result.parties), None) if result.scope == "site" else None


def among_peers(result: Result) -> bool:
    return result.settings.get("topology") == "peers"


def lacks_alone(result: Result) -> str:
    """What a party is missing that cannot train alone. In a vertical job only those with labels try."""
    return "columns" if result.details.get("vertical") else "labels"


def against(part: Result | PartyResult, baseline: Baseline) -> Difference | None:
    difference: Difference | None = getattr(part.comparison, f"against_{baseline}", None)
    return difference


def lead(result: Result, baseline: Baseline) -> float | None:
    """How far federated is ahead overall by the point figures: positive is better, also for an error."""
    before = result.test.get(baseline, {}).get(result.metric)
    after = result.test.get("federated", {}).get(result.metric)
    if not (defined(before) and defined(after)):
        return None
    return after - before if result.higher_is_better else before - after


def details_by_party(result: Result, topic: str) -> dict[str, Any]:
    return {name: party.details[topic] for name, party in result.parties.items() if topic in party.details}
