"""Whole graphs: generated samples beside real ones, labels that stay with a party, and figures within parties."""

from typing import Any

from fedweave.report.figures import format_metric, metric_in_prose, metric_title
from fedweave.report.panels import Chart, Panel, Panels, Table
from fedweave.store.result import ARMS, Result

_COLUMNS = ("degree_distance", "clustering_distance", "valid", "novel")
_CHARTS = {
    "degree": ("Degrees", "degree", "share of the nodes"),
    "clustering": ("Clustering", "clustering coefficient", "share of the nodes"),
    "size": ("Sizes", "nodes", "share of the graphs"),
}


def _generation(result: Result, details: dict[str, Any]) -> Panel:
    measured = {
        **{f"Samples, {arm}": test for arm, test in result.test.items() if arm != "previous"},
        "Random graphs of equal density": details["random"],
        "Training graphs": details["training"],
        "Held-out graphs": details["held_out"],
    }
    rows = [
        [name, *(format_metric(metric, figures[metric]) if metric in figures else "" for metric in _COLUMNS)]
        for name, figures in measured.items()
    ]
    rule = (
        "A sample is valid if it is one molecule that RDKit accepts."
        if details["molecules"]
        else "A graph is valid if each node's kind, with the kinds of its edges, occurs in a training graph, and if it "
        "is connected wherever all of those are."
    )
    return Panel(
        "Generated graphs",
        [f"Each model drew {details['samples']:,} graphs. Distances are to the held-out graphs; 0 is alike."],
        tables=[Table(["Graphs", *map(metric_title, _COLUMNS)], rows)],
        charts=[Chart(*titles, details["histograms"][name]) for name, titles in _CHARTS.items()],
        notes=[f"{rule} Novel is the share of the valid ones that equal no training graph on this machine."],
    )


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
    mean = ["The overall figures are means over the parties, each on its own labels."] * (len(rows) > 1)
    return Panel("Own labels", [text, *mean], tables=[Table(["Party", "Best round"], rows)] * bool(rows))


def panels(result: Result) -> Panels:
    if "generation" in result.details:
        yield _generation(result, result.details["generation"])
    if "within_parties" in result.details and not result.headline:
        yield _within(result, result.details["within_parties"])
    if result.settings.get("privacy", {}).get("labels") == "own":
        yield _own_heads(result)
