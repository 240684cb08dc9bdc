"""Which columns boosted trees rely on."""

from fedweave.report.panels import FeatureReport
from fedweave.report.sealed import vertical_report
from fedweave.report.trees import trees_report
from fedweave.store.result import Result


def describe(result: Result) -> FeatureReport:
    if result.settings["setting"] == "vertical":
        return vertical_report(result)
    return trees_report(result, on_one_graph=result.task.startswith("node"))
