"""The reasons for a row's class or number under a network."""

from fedweave.core.row_reasons import RowExplainer
from fedweave.features.rows.settings import RowSpec

EXPLAINERS = dict.fromkeys(RowSpec.tasks, RowExplainer())
