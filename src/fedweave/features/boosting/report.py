"""Which columns boosted trees rely on."""

from fedweave.report.panels import FeatureReport
from fedweave.report.trees import trees_report
from fedweave.store.result import Result


def describe(result: Result) -> FeatureReport:
    return trees_report(result, on_one_graph=result.task.startswith("node"))
