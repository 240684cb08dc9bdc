"""What an attack works with. The victims' data is here only to mark its guesses."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow.compute as pc
import scipy.sparse
from torch import nn

from fedweave.audit.marks import auc, auc_marks, class_marks
from fedweave.comm.disclosure import Kind
from fedweave.comm.wire import Message
from fedweave.core.play import Trained
from fedweave.core.roles import Roles
from fedweave.core.vertical.members import plan_of
from fedweave.data import cells
from fedweave.data.columns import dense
from fedweave.data.entities import common
from fedweave.data.party import PartyData
from fedweave.data.pooling import Holders
from fedweave.data.splits import TEST, TRAIN, VAL
from fedweave.names import COORDINATOR
from fedweave.protocols.alignment import Plan
from fedweave.store.result import Finding
from fedweave.tasks.classification import Classification
from fedweave.training.weights import Weights

_MOST_BYTES = 2**26
"""For one role and topic."""
_MOST_IN_ALL = 2**29
"""For one topic."""
_ALWAYS = 2
_MOST_UPDATES = 5

_MOST_VICTIMS = 5
_MOST_PAIRS = 20_000
_FEWEST = 5


@dataclass(frozen=True)
class SeenUpdate:
    """One party's update, or a sum, as the coordinator had it once unmasked and decoded."""

    senders: tuple[str, ...]
    start: Mapping[str, np.ndarray]
    """The parameters and buffers that it was computed from."""
    values: np.ndarray


class Recording:
    """An observer that keeps the start of each topic: two messages from each sender, and then as many as fit.

    Sealed messages show only their size, so of those it keeps just the two.
    """

    def __init__(self, roles: int) -> None:
        self.received: defaultdict[str, list[tuple[str, Message]]] = defaultdict(list)
        self.updates: list[SeenUpdate] = []
        self.latest: dict[tuple[str, str, str], Message] = {}
        """The last embeddings, by receiver, sender and tag."""
        self.seen = 0
        self._limit = min(_MOST_BYTES, _MOST_IN_ALL // roles)
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._bytes: Counter[tuple[str, str]] = Counter()

    def __call__(self, receiver: str, sender: str, message: Message) -> None:
        self.seen += 1
        if self.is_embeddings(receiver, message):
            self.latest[receiver, sender, message.tag] = message
        self._counts[receiver, sender, message.tag] += 1
        self._bytes[receiver, message.tag] += sum(getattr(value, "nbytes", 0) for value in message.payload.values())
        fits = message.kind is not Kind.SEALED and self._bytes[receiver, message.tag] <= self._limit
        if fits or self._counts[receiver, sender, message.tag] <= _ALWAYS:
            self.received[receiver].append((sender, message))

    def is_embeddings(self, receiver: str, message: Message) -> bool:
        """Whether a message belongs in `latest`. It is asked of every message, in turn."""
        return message.kind is Kind.EMBEDDINGS

    def on_update(
        self, number: int, senders: Sequence[str], arrays: Mapping[str, np.ndarray], update: np.ndarray
    ) -> None:
        """Keeps the first of each party, or set of parties: an untrained model's gradients tell the most."""
        if len(self.updates) < _MOST_UPDATES and all(one.senders != tuple(senders) for one in self.updates):
            start = {name: arrays[name].copy() for name in ("parameters", "buffers")}
            self.updates.append(SeenUpdate(tuple(senders), start, np.array(update, float)))

    def payloads(self, role: str, tag: str, sender: str | None = None) -> list[dict[str, Any]]:
        return [one.payload for origin, one in self.received[role] if one.tag == tag and sender in (None, origin)]

    def rounds(self, role: str, opening: str) -> Iterator[tuple[dict[str, Any], list[tuple[str, Message]]]]:
        """Each message with the tag `opening`, and those that came after it and before the next."""
        starts = [index for index, (_, one) in enumerate(self.received[role]) if one.tag == opening]
        for start, end in zip(starts, [*starts[1:], None], strict=False):
            yield self.received[role][start][1].payload, self.received[role][start + 1 : end]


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
    def local_scores(self, party: str) -> np.ndarray:
        """Of the federated model, when the party applies it to its own data alone."""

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


def plan_in(scene: Scene) -> Plan:
    return plan_of(next(iter(scene.trained.values())).layout)


def common_rows(scene: Scene, holder: str, party: str) -> np.ndarray:
    keys = common([scene.parties[name].content.keys for name in plan_in(scene).members(holder)])
    return cells.positions(keys.take(pc.sort_indices(keys)), scene.parties[party].content.keys)


def training_mask(scene: Scene, holder: str) -> np.ndarray:
    return scene.parties[holder].rows(TRAIN)[common_rows(scene, holder, holder)]


def providers_and_labels(scene: Scene) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each attacker, a holder of one column of classes in whose model it is, and the labels of their common rows."""
    plan = plan_in(scene)
    holders = [name for name in plan.holders if isinstance(scene.trained[name].config.task, Classification)]
    if not holders:
        raise NotApplicableError("it needs a holder with one column of classes")
    for holder in holders:
        y = scene.labels(holder)[common_rows(scene, holder, holder), 0]
        y[y >= scene.trained[holder].config.task.width] = np.nan
        yield from ((party, holder, y) for party in plan.members(holder)[1:])


def either_way(scores: np.ndarray, y: np.ndarray) -> float:
    """AUC. One known label would tell the attacker which end is which."""
    value = auc(scores[y == 1], scores[y == 0])
    return max(value, 1 - value)


def guessed_labels(
    scene: Scene,
    party: str,
    holder: str,
    source: str,
    scores: np.ndarray,
    y: np.ndarray,
    without: np.ndarray | None = None,
) -> Iterator[Finding]:
    """Marks scores for the common rows, NaN where there is no guess. `without` has those made from no message."""
    asked = ~np.isnan(scores[:, 0] + y)
    train = training_mask(scene, holder)
    fresh = asked & ~train
    asked = asked & train
    if len(set(y[asked])) < 2:
        return
    more = {}
    if scores.shape[1] > 1:
        marks = class_marks(scores[asked], y[asked], None if without is None else without[asked])
    else:
        unaided = 0.5 if without is None else either_way(without[asked, 0], y[asked])
        positives = int(y[asked].sum())
        marks = auc_marks(either_way(scores[asked, 0], y[asked]), positives, int(asked.sum()) - positives, unaided)
        if len(set(y[fresh])) > 1:
            more["AUC on rows that did not train"] = either_way(scores[fresh, 0], y[fresh])
    yield Finding(
        attack="label inference",
        source=source,
        role=party,
        victim=holder,
        baseline_is="a coin" if without is None else "its own columns and those labels",
        more=more,
        **marks,
    )
