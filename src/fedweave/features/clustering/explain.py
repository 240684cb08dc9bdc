"""The reasons for a node's cosine with the centre of its cluster."""

from collections.abc import Sequence

from torch import Tensor

from fedweave.core.reasons import NodeExplainer, Subject
from fedweave.features.clustering.roles import SMOOTHING, Autoencoder
from fedweave.features.clustering.settings import ClusteringSpec
from fedweave.nn import SparseMatrix
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig
from fedweave.training.subgraph import SubgraphTrainer


class ClusterExplainer(NodeExplainer):
    def score_names(self, subject: Subject) -> Sequence[str]:
        return []

    def usual_column(self, subject: Subject) -> int | None:
        return None

    def meaning(self, subject: Subject, column: int) -> str:
        return f"cluster {column}"

    def further_steps(self, config: TrainingConfig) -> int:
        return SMOOTHING

    def output(self, model: StoredModel, trainer: SubgraphTrainer, x: SparseMatrix, row: int, column: int) -> Tensor:
        network = trainer.config.network(trainer.x.shape[1], 0, model.all_weights).eval()
        assert isinstance(network, Autoencoder)
        embedding = network.encoder(x, trainer.graph)[row]
        return embedding @ embedding.new_tensor(model.notes["centres"][column])


EXPLAINERS = dict.fromkeys(ClusteringSpec.tasks, ClusterExplainer())
