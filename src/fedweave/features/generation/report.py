"""Generated graphs beside real ones."""

from typing import Any

from fedweave.report.figures import format_metric, metric_title
from fedweave.report.panels import Chart, FeatureReport, Panel, Table
from fedweave.store.result import Result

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


def describe(result: Result) -> FeatureReport:
    details = result.details.get("generation")
    return FeatureReport([_generation(result, details)] if details else [])
