"""How the pairs that span parties fare, and what ranking by popularity achieves."""

from dataclasses import replace

from fedweave.features.links.settings import LINKS, EdgeTreeSpec
from fedweave.report.figures import format_metric, metric_in_prose
from fedweave.report.panels import FeatureReport, Panel, Panels, Table
from fedweave.report.sealed import sealed_report
from fedweave.report.trees import trees_report
from fedweave.store.result import ARMS, Result

_GROUPS = {"inside": "Both ends at one party", "spanning": "One end elsewhere"}
_SPANNING = {
    "drop": "Each party scored its pairs with an end elsewhere from its own edges alone.",
    "sealed": "The columns of each far end came from its owner on secret shares.",
    "scores": "An edge that two parties list got the mean of their two scores.",
    "exact": "The owner of each far end sent its vectors, so such pairs were scored as if the data were pooled.",
}


def _method(result: Result) -> list[str]:
    paragraphs = []
    if result.details["pairs"]["timed"]:
        paragraphs.append("The test edges are the latest, and each was scored from earlier edges alone.")
    if result.task == LINKS:
        paragraphs.append(
            "Held-out links passed no messages. Each is measured against one pair that is not linked, drawn at "
            "random, so a score is the chance of a link where links are as common as non-links."
        )
    if "mrr" in result.test["federated"]:
        paragraphs.append(
            "Each end of a test link is ranked among the nodes of its type that its party knows, true links aside."
        )
    return paragraphs


def _panels(result: Result) -> Panels:
    found = result.details.get("pairs")
    if not found:
        return
    groups = found["groups"]
    paragraphs = _method(result)
    tables = []
    metric = result.metric
    if "spanning" in groups:
        arms = [arm for arm in ARMS if arm in groups["spanning"]["test"]]
        rows = [
            [_GROUPS[name], f"{one['rows']:,}", *(format_metric(metric, one["test"][arm][metric]) for arm in arms)]
            for name, one in groups.items()
        ]
        tables.append(
            Table(["Pairs", "Test rows", *(arm.capitalize() for arm in arms)], rows, f"By {metric_in_prose(metric)}")
        )
        paragraphs.append(f"{_SPANNING[result.cross_edges]} An edge that two parties list counts once.")
    popular = found.get("popularity")
    if popular:
        shown = "mrr" if "mrr" in popular else metric
        paragraphs.append(
            f"Ranking by each node's links at all parties together gives {metric_in_prose(shown)} "
            f"{format_metric(shown, popular[shown])}, against the federated model's "
            f"{format_metric(shown, result.test['federated'][shown])}."
        )
    if paragraphs:
        yield Panel("Edges and links", paragraphs, tables=tables)


def describe(result: Result) -> FeatureReport:
    panels = [*_panels(result)]
    report = FeatureReport(on_one_graph=True)
    if result.cross_edges == "sealed":
        report = sealed_report(result)
    elif result.model in EdgeTreeSpec.models:
        report = trees_report(result, on_one_graph=True)
    return replace(report, panels=[*panels, *report.panels], follows="errors")
