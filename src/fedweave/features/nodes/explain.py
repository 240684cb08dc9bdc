"""The reasons for a node's class or number."""

from torch import Tensor

from fedweave.comm.link import Link
from fedweave.core.reasons import NodeExplainer, Reasons, Subject, margin
from fedweave.data.node_views import present, whole
from fedweave.features.nodes.roles import NetworkRoles, as_seen_by
from fedweave.features.nodes.settings import NodeSpec
from fedweave.nn import SparseMatrix
from fedweave.store.model import StoredModel
from fedweave.tasks.classification import Classification
from fedweave.training.config import TrainingConfig
from fedweave.training.subgraph import SubgraphTrainer


class LabelExplainer(NodeExplainer):
    def further_steps(self, config: TrainingConfig) -> int:
        """The generator of missing neighbours has two layers of its own."""
        return 2 if config.model.missing_neighbours else 0

    def output(self, model: StoredModel, trainer: SubgraphTrainer, x: SparseMatrix, row: int, column: int) -> Tensor:
        network = as_seen_by(model, trainer)[0].eval()
        return margin(network(x, trainer.graph)[row], column, rivals=isinstance(trainer.config.task, Classification))

    def reasons(self, link: Link, subject: Subject, column: int | None, count: int) -> Reasons:
        if isinstance(subject.roles, NetworkRoles):
            data = whole(present(subject.data), subject.config.schema)
            subject = subject._replace(data=data, unbounded=present(subject.unbounded))
        return super().reasons(link, subject, column, count)


EXPLAINERS = dict.fromkeys(NodeSpec.tasks, LabelExplainer())
