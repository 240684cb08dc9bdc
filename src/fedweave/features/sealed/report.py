"""How a sealed model was trained, and on what it relies."""

from fedweave.report.panels import FeatureReport
from fedweave.report.sealed import sealed_report
from fedweave.store.result import Result


def describe(result: Result) -> FeatureReport:
    return sealed_report(result)
