"""The reasons for a node's class or number under boosted trees."""

from fedweave.core.tree_reasons import NodeTreeExplainer
from fedweave.features.boosting.settings import NodeTreeSpec

EXPLAINERS = dict.fromkeys(NodeTreeSpec.tasks, NodeTreeExplainer())
