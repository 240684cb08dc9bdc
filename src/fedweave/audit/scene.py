"""What an attack works with. The victims' data is here only to mark its guesses."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import scipy.sparse
from torch import nn

from fedweave.audit.recording import Recording
from fedweave.core.play import Trained
from fedweave.core.roles import Roles
from fedweave.data.matrices import dense
from fedweave.data.party import PartyData
from fedweave.data.pooling import Holders
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.names import COORDINATOR
from fedweave.training.weights import Weights

_MOST_VICTIMS = 5
_MOST_PAIRS = 20_000
_FEWEST = 5


class NotApplicableError(Exception):
    """Says why an attack cannot be run on this job."""


class Scene(ABC):
    def __init__(
        self,
        parties: Mapping[str, PartyData],
        trained: Mapping[str, Trained],
        matches: Mapping[str, Holders],
        roles: Roles,
        recording: Recording,
    ) -> None:
        self.parties = parties
        self.trained = trained
        self.matches = matches
        self.roles = roles
        self.recording = recording
        self.config = next(iter(trained.values())).config
        self.job = self.config.job
        self.schema = self.config.schema
        self.rng = np.random.default_rng(self.job.seed)
        sizes = next(iter(trained.values())).layout.sizes
        self.by_size = sorted(parties, key=lambda name: -sizes[name].train)
        self.victims = [name for name in parties if name in self.by_size[:_MOST_VICTIMS]]

    @abstractmethod
    def scores_alone(self, attacker: str, of: str) -> np.ndarray | None:
        """For a party's rows, by a model that the attacker trained on its own data. None if it has none."""

    @abstractmethod
    def pooled_scores(self, model: str) -> Mapping[str, np.ndarray]:
        """By party, from this built-in model with its defaults, trained on all data pooled."""

    def require_coordinator(self) -> None:
        if self.job.topology == "peers":
            raise NotApplicableError('under topology = "peers" the weights and updates of each round are not recorded')

    def pairs(self) -> Iterator[tuple[str, str]]:
        """Attackers and their victims: the largest other party attacks. A lone party is attacked by the coordinator."""
        for victim in self.victims:
            yield next((name for name in self.by_size if name != victim), COORDINATOR), victim

    def features(self, party: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Dense, as the model gets them."""
        x = self.trained[party].model.schema.features.encode(self.parties[party].columns, "float64")[rows]
        return dense(x)

    def labels(self, party: str) -> np.ndarray:
        return self.trained[party].model.schema.labels.encode(self.parties[party].labels)

    def scores(self, party: str) -> np.ndarray:
        """Of the federated model, for each of the party's rows."""
        return self.trained[party].fit.prediction.scores

    def rows(self, party: str, split: Literal["train", "val", "test"]) -> np.ndarray:
        """Which of the party's rows are labelled and in this split."""
        return self.parties[party].rows({"train": TRAIN, "val": VAL, "test": TEST}[split])

    def model_at(self, order: Mapping[str, Any]) -> nn.Module:
        """With the weights that a party was sent in one round."""
        model = self.config.network(self.schema.features.width, 0)
        Weights(model).load(order["parameters"], order["buffers"])
        return model.eval()

    def edges_and_others(self, adjacency: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """Pairs that are linked, and as many that are not, each `[2, count]`. None if there are too few."""
        linked = scipy.sparse.csr_array(adjacency + adjacency.T)
        edges = np.stack(scipy.sparse.triu(linked, 1).nonzero())
        if edges.shape[1] < _FEWEST:
            return None
        edges = edges[:, self.sample(np.arange(edges.shape[1]), _MOST_PAIRS)]
        others = self.rng.integers(linked.shape[0], size=(2, 2 * edges.shape[1] + 20))
        others = others[:, (others[0] != others[1]) & (linked[others[0], others[1]] == 0)][:, : edges.shape[1]]
        if others.shape[1] < _FEWEST:
            return None
        return edges, others

    def sample(self, rows: np.ndarray, most: int) -> np.ndarray:
        return rows if len(rows) <= most else np.sort(self.rng.choice(rows, most, replace=False))
