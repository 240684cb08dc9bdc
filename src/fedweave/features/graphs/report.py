"""Figures within each party, and labels that stay with a party."""

from fedweave.report.figures import format_metric, metric_in_prose, metric_title
from fedweave.report.panels import FeatureReport, Panel, Panels, Table
from fedweave.store.result import ARMS, Result


def _within(result: Result, within: dict[str, float | None]) -> Panel:
    arms = [arm for arm in ARMS if arm in within]
    rows = [
        ["All test rows together", *(format_metric(result.metric, result.test[arm][result.metric]) for arm in arms)],
        ["Mean of the parties' own", *(format_metric(result.metric, within[arm]) for arm in arms)],
    ]
    text = (
        f"Where the parties' labels differ, the {metric_in_prose(result.metric)} of all test rows together also "
        "rewards a model for knowing whose row it scores. The mean of the parties' own figures does not rank one "
        "party's rows against another's."
    )
    return Panel("Within each party", [text], tables=[Table([metric_title(result.metric), *arms], rows)])


def _own_heads(result: Result) -> Panel:
    text = (
        "The parties share an encoder. Each keeps its own label columns and head, and picks its own best round. No "
        "label's name, class count, loss or metric was sent, so there is no curve, and the coordinator has no figure."
    )
    heads = {name: party.details["own_head"] for name, party in result.parties.items()}
    rows = [[name, f"{head['best_round']:,}"] for name, head in heads.items()]
    paragraphs = [text]
    if len(rows) > 1:
        paragraphs.append("The overall figures are means over the parties, each on its own labels.")
    return Panel("Own labels", paragraphs, tables=[Table(["Party", "Best round"], rows)] if rows else [])


def _panels(result: Result) -> Panels:
    if "within_parties" in result.details and not result.headline:
        yield _within(result, result.details["within_parties"])
    if result.settings.get("privacy", {}).get("labels") == "own":
        yield _own_heads(result)


def describe(result: Result) -> FeatureReport:
    return FeatureReport([*_panels(result)])
