"""Node clustering: a self-supervised encoder on the training loop, and then k-means on its embeddings.

A self-supervised encoder of nodes: it learns to rebuild the mean features of each node's surroundings.

The loss is a sum over nodes, with no negative pairs. Those could be drawn inside one party only, and
would then push that party's nodes apart, however alike they are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, nn

from fedweave.comm.link import Link
from fedweave.comm.sums import SecureSum
from fedweave.core.node_roles import SubgraphRoles
from fedweave.data.cells import ID_JOINER, Words
from fedweave.data.labels import merge_classes, no_label
from fedweave.data.layout import Layout, Summary, merge, summarise
from fedweave.data.party import PartyData
from fedweave.data.splits import TEST, TRAIN
from fedweave.features.clustering.kmeans import Total, fit_clusters, unit
from fedweave.nn.context import ONE_MACHINE, Context
from fedweave.nn.graph import Graph
from fedweave.nn.sparse import Features
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.stages import take_part
from fedweave.training.subgraph import NodeTrainer, SubgraphTrainer
from fedweave.training.weights import Weights, as_arrays

_TARGET_WIDTH = 256

CLASSES = "classes to measure clusters against"
COUNTS_TRIED = range(2, 13)
_SURROUNDINGS = 2
SMOOTHING = 4
"""Steps along edges, for what the encoder rebuilds and for its embeddings."""
_POINTS = 30_000
"""About the most nodes that k-means is fitted to."""


def smoothed(rows: Tensor, graph: Graph, steps: int, context: Context = ONE_MACHINE) -> Tensor:
    """A weighted mean over each node's surroundings: Â^steps times `rows`, over the same of ones."""
    scale = (graph.degree + 1).rsqrt()
    h = torch.cat([rows, rows.new_ones(len(rows), 1)], dim=1)
    for _ in range(steps):
        h = (graph.looped @ context.exchange(h * scale)) * scale
    return h[:, :-1] / h[:, -1:]


class Autoencoder(nn.Module):
    """`encoder` gives `hidden` numbers for each node, from `in_channels` features."""

    def __init__(self, encoder: nn.Module, in_channels: int, hidden: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = nn.Linear(hidden, min(in_channels, _TARGET_WIDTH))

    def forward(self, x: Features, graph: Graph, *, context: Context = ONE_MACHINE) -> Tensor:
        return self.decoder(self.encoder(x, graph, context=context))


def narrowed(x: Features, seed: int) -> Tensor:
    """Dense features; wide ones through a random projection, which keeps their distances."""
    if x.shape[1] <= _TARGET_WIDTH:
        return x.to_dense()
    projection = torch.randn(x.shape[1], _TARGET_WIDTH, generator=torch.Generator().manual_seed(seed))
    return x @ (projection * x.shape[1] ** -0.5).to(x.device, x.dtype)


@dataclass(frozen=True)
class ClusterData(PartyData):
    """Every node trains, whatever its split. The split says only which labels measure."""

    def rows(self, split: int) -> np.ndarray:
        return super().rows(TEST) if split == TEST else np.full(len(self.ids), split == TRAIN)


def _hops(trainer: SubgraphTrainer, steps: int) -> int:
    return 0 if trainer.config.model.name == "mlp" else steps


class _EncoderTrainer(NodeTrainer):
    def __init__(self, trainer: SubgraphTrainer, stage: Stage) -> None:
        super().__init__(trainer, stage, trainer.subgraph.train, trainer.subgraph.y)
        config = trainer.config

        def scaled(rows: Tensor) -> Tensor:
            """Rows of words are alike if they point the same way."""
            words = config.schema.features.mostly_sparse
            return nn.functional.normalize(rows) * rows.shape[1] ** 0.5 if words else rows

        own = scaled(narrowed(trainer.x, config.seed_for(0, 0, 0)))
        self._targets = scaled(smoothed(own, trainer.graph, _hops(trainer, _SURROUNDINGS), trainer.context))

    def backward(self, factor: float) -> float:
        self.model.zero_grad()
        outputs = self.model.train()(self._trainer.x, self._trainer.graph, context=self._trainer.context)
        loss = self._config.task.loss(outputs, self._targets) / self._stage.train_rows
        (loss * factor).backward()
        return loss.item()


def _directions(trainer: SubgraphTrainer, network: nn.Module) -> np.ndarray:
    assert isinstance(network, Autoencoder)
    rows = smoothed(trainer.outputs(network.encoder), trainer.graph, _hops(trainer, SMOOTHING), trainer.context)
    return unit(rows.cpu().double().numpy())


def _sum(config: TrainingConfig, layout: Layout) -> SecureSum:
    return SecureSum("cluster sums", layout.trainers, masked=config.privacy.secure_aggregation)


def _fit(config: TrainingConfig, layout: Layout, directions: np.ndarray, total: Total) -> dict:
    """The notes of the stored model. Every role calls this at once."""
    share = min(1.0, _POINTS / sum(sizes.nodes for sizes in layout.sizes.values()))
    points = np.random.default_rng(config.seed_for(0, 0, 1)).permutation(directions)[
        : int(np.ceil(share * len(directions)))
    ]
    *summed, count = total(np.append(points.sum(axis=0), len(points)))
    mean = np.array(summed) / count
    counts = [config.model.clusters] if config.model.clusters else COUNTS_TRIED
    found = fit_clusters(unit(points - mean), total, counts, config.privacy.min_count, config.seed_for(0, 0, 2))
    config.findings["clusters"] = {
        "asked": config.model.clusters,
        "shares": (found.weights / found.weights.sum()).tolist(),
        "silhouettes": list(map(list, found.silhouettes.items())),
    }
    return {"mean": mean.tolist(), "centres": found.centres.tolist()}


def _prediction(config: TrainingConfig, data: PartyData, directions: np.ndarray, notes: dict) -> Prediction:
    embeddings = unit(directions - notes["mean"])
    columns = {"id": data.ids}
    if len(data.keys.id) > 1:
        pieces = pc.split_pattern(data.ids, ID_JOINER)
        columns = {name: pc.list_element(pieces, index) for index, name in enumerate(data.keys.id)}
    columns |= {f"z{index}": column for index, column in enumerate(embeddings.T.astype(config.training.dtype))}
    clusters = config.task.scores(torch.from_numpy(embeddings @ np.array(notes["centres"]).T))
    return Prediction(clusters, {"embeddings.csv": pa.table(columns)})


def _encoder(trainer: SubgraphTrainer, model: StoredModel) -> nn.Module:
    return trainer.config.network(trainer.x.shape[1], 0, model.all_weights)


class ClusterRoles(SubgraphRoles):
    def summarise(self, job: Settings, data: PartyData) -> Summary:
        """The classes' names are told only so that the test rows can be tallied alike everywhere."""
        (label,) = data.labels
        assert isinstance(label, Words)
        common = label.names.filter(label.counts(data.rows(TEST)) >= job.privacy.min_count).to_pylist()
        facts = {**data.facts, CLASSES: merge_classes(common)}
        return summarise(replace(data, labels=[], facts=facts), job.privacy.min_count)

    def merge(self, job: Settings, summaries: Mapping[str, Summary]) -> Layout:
        return merge(summaries, [], None)

    def trainer_for(
        self, link: Link, config: TrainingConfig, data: PartyData, *, with_borders: bool
    ) -> SubgraphTrainer:
        """The labels are left behind here."""
        unlabelled = replace(data, labels=[no_label(len(data.ids), numeric=True)])
        return super().trainer_for(link, config, unlabelled, with_borders=with_borders)

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        trainer = self.trainer_for(link, config, data, with_borders=config.privacy.cross_edges == "exact")
        stage = self.first_stage(config, layout, previous)
        local_trainer = _EncoderTrainer(trainer, stage)
        rounds = take_part(link, config, stage, local_trainer)
        weights = Weights(local_trainer.model)
        directions = _directions(trainer, local_trainer.model)
        notes = _fit(config, layout, directions, partial(_sum(config, layout).total, link))
        prediction = _prediction(config, data, directions, notes)
        return PartyFit(
            weights=weights.shared_state(),
            own=as_arrays(weights.local_state()),
            rounds=rounds,
            notes=notes,
            prediction=prediction,
        )

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        fit = super().coordinator(link, config, layout, callbacks, previous)
        sums = _sum(config, layout)
        callbacks.progress("k-means", 0, 1)
        return replace(fit, notes=_fit(config, layout, np.zeros((0, config.model.hidden)), lambda _: sums.share(link)))

    def predicted(self, trainer: SubgraphTrainer, model: StoredModel) -> np.ndarray:
        """Each node's cosine with each centre."""
        embeddings = unit(_directions(trainer, _encoder(trainer, model)) - model.notes["mean"])
        return embeddings @ np.array(model.notes["centres"]).T

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        trainer = self.trainer_for(link, config, data, with_borders=config.privacy.cross_edges == "exact")
        return _prediction(config, data, _directions(trainer, _encoder(trainer, model)), dict(model.notes))
