"""A result as its verdict sees it, and how that differs from all test rows in one list."""

from collections.abc import Iterator

from fedweave.report.figures import counted, defined, format_metric, metric_in_prose, metric_title
from fedweave.report.panels import Finding, Panel, Panels, Table
from fedweave.store.result import ACROSS_ROWS, Result

_NOTABLE = 0.02


def judged(result: Result) -> Result:
    """With the figures of `headline` in the place of those over all test rows."""
    headline = result.headline
    if not headline:
        return result
    parties = dict(result.parties)
    for name, own in headline.parties.items():
        counts = parties[name].counts.model_copy(update={"test": own.rows})
        fields = {"counts": counts, "test": own.test, "comparison": own.comparison}
        parties[name] = parties[name].model_copy(update=fields)
    figures = {name: getattr(headline, name) for name in ("test", "comparison", "tolerance", "variants")}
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
