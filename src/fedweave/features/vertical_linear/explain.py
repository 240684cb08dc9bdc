"""The reasons for a row's class under the scorecard of a single party."""

from fedweave.core.row_reasons import RowExplainer

EXPLAINERS = {"classification": RowExplainer()}
