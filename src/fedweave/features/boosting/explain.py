"""The reasons for a class or a number under boosted trees."""

from fedweave.core.row_reasons import RowExplainer
from fedweave.core.tree_reasons import NodeTreeExplainer
from fedweave.features.boosting.settings import GraphTreeSpec, HorizontalTreeSpec, NodeTreeSpec

EXPLAINERS = {
    **dict.fromkeys(NodeTreeSpec.tasks, NodeTreeExplainer()),
    **dict.fromkeys((*HorizontalTreeSpec.tasks, *GraphTreeSpec.tasks), RowExplainer()),
}
