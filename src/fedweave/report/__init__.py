"""A run's result for readers: the HTML page, and the words and figures that the terminal shares with it."""

from fedweave.report.figures import format_metric, metric_title
from fedweave.report.findings import verdict
from fedweave.report.page import render

__all__ = ["format_metric", "metric_title", "render", "verdict"]
