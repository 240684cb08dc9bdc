"""One party's part of the graph, encoded as tensors, and the models that it trains and runs on it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
from torch import Tensor, nn

from fedweave.comm.collectives import LinkContext, Route
from fedweave.comm.link import Link
from fedweave.data.cross_edges import Border, incoming_rows
from fedweave.data.digests import id_hashes
from fedweave.data.layout import Sizes
from fedweave.data.node_views import Messages, encode_nodes
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.errors import InputError
from fedweave.nn import GNN, Graph, NeighbourSampler, SparseMatrix, predict_layerwise
from fedweave.nn.graph import TypedEdges
from fedweave.nn.knn import knn_graph
from fedweave.nn.nodeformer import LearnedGraph, NodeBatch, NodeFormer, learned_graph, node_batches, predict_streamed
from fedweave.nn.nodeformer.relations import DenseOrderError, relation
from fedweave.nn.sparse import Features, take_rows
from fedweave.settings.base import Settings
from fedweave.settings.tables import Training
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.networks import seed_torch
from fedweave.training.stages import take_part

_COUNT_SCALE = 2.0**-20
"""Brings a count of edges within the range of a secure sum."""


@dataclass(frozen=True)
class Subgraph:
    ids: pa.Array
    x: Any
    """`[num_nodes, width]`, a numpy array or a CSR matrix."""
    y: np.ndarray
    """`[num_nodes, num_labels]`. The labels of test rows are not in it."""
    train: np.ndarray
    val: np.ndarray
    """Like `train`, the numbers of the labelled rows of that split."""
    adjacency: Any
    borders: Mapping[str, Border] = field(default_factory=dict)
    relations: TypedEdges | None = None

    @classmethod
    def encode(cls, data: PartyData, schema: Schema, dtype: str) -> "Subgraph":
        train = data.rows(TRAIN)
        val = data.rows(VAL)
        y = np.where((train | val)[:, None], schema.labels.targets(data), np.nan)
        messages = data.content
        if isinstance(messages, Messages):
            x = encode_nodes(data.parts, messages.network, schema, dtype, data.columns)
            relations = TypedEdges(messages.source, messages.target, messages.relation, messages.weight)
        else:
            x = schema.features.encode(data.columns, dtype)
            relations = None
        return cls(data.ids, x, y, np.flatnonzero(train), np.flatnonzero(val), data.edges.adjacency, {}, relations)

    def features(self, device: torch.device | str) -> Features:
        if isinstance(self.x, np.ndarray):
            return torch.from_numpy(self.x).to(device)
        return SparseMatrix.from_scipy(self.x, getattr(torch, self.x.dtype.name), device)

    def with_features(self, extra: np.ndarray) -> "Subgraph":
        extra = extra.astype(self.x.dtype)
        if isinstance(self.x, np.ndarray):
            return replace(self, x=np.hstack([self.x, extra]))
        return replace(self, x=scipy.sparse.hstack([self.x, scipy.sparse.csr_array(extra)], "csr"))

    def with_neighbours(self, k: int) -> "Subgraph":
        """Also link each node with the `k` own nodes whose features are most like its own."""
        if not k:
            return self
        if not np.isfinite(self.x if isinstance(self.x, np.ndarray) else self.x.data).all():
            raise InputError(
                f"model.knn: a feature is too large for {self.x.dtype} once standardised, so nodes cannot be "
                "compared; look for extreme values in the node table"
            )
        source, target = knn_graph(self.features("cpu"), k).numpy()
        nearest = scipy.sparse.csr_array((np.ones(len(source)), (target, source)), self.adjacency.shape)
        return replace(self, adjacency=self.adjacency.maximum(nearest))


def build_orders(job: Settings, graph: Graph | None, holder: str) -> None:
    """Build NodeFormer's higher orders ahead of their use. Raises `InputError` for one that is too dense."""
    model = job.model
    if graph is None or not job.spec.network.attends or model.orders is None or model.orders < 2:
        return
    try:
        relation(graph, model.orders)
    except DenseOrderError as error:
        raise InputError(
            f"model.orders: order {error.order} links more than {error.limit:,} pairs of nodes in the graph of "
            f"{holder}, which is too dense; train with model.orders = {error.order - 1}"
        ) from None


class SubgraphTrainer:
    """Under `exact` the graph reaches over the borders. With mini-batches the data stays on the CPU."""

    def __init__(self, link: Link, config: TrainingConfig, subgraph: Subgraph) -> None:
        self.link = link
        self.config = config
        self.subgraph = subgraph
        self.home = torch.device("cpu") if config.training.batch_size else config.device
        borders = subgraph.borders if config.privacy.cross_edges == "exact" else {}
        foreign = [incoming_rows(border, len(subgraph.ids)) for border in borders.values()]
        adjacency = scipy.sparse.hstack([subgraph.adjacency, *foreign], "csr") if foreign else subgraph.adjacency
        self.graph = Graph(SparseMatrix.from_scipy(adjacency, config.dtype, self.home), subgraph.relations)
        build_orders(config.job, self.graph, link.name)
        routes = {
            peer: Route(self.tensor(border.senders).long(), border.incoming.shape[1])
            for peer, border in borders.items()
        }
        self.context = LinkContext(link, routes, masked=config.privacy.secure_aggregation)
        self.x = subgraph.features(self.home)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.home)

    @cached_property
    def sampler(self) -> NeighbourSampler:
        return NeighbourSampler(self.graph, self.config.device)

    @cached_property
    def hashes(self) -> np.ndarray:
        return id_hashes(self.subgraph.ids)

    def outputs(self, model: nn.Module) -> Tensor:
        """For all nodes, in evaluation."""
        if isinstance(model, GNN) and self.config.model.fanout:
            # An LSTM is at home only with lists as short as those that it was trained on.
            sample = (self.config.model.fanout, self.hashes) if self.config.model.aggregator == "lstm" else ()
            return predict_layerwise(model, self.x, self.sampler, *sample)
        chunk = self.config.training.batch_size
        if isinstance(model, NodeFormer) and chunk:
            return predict_streamed(model, self.x, self.graph, chunk_size=chunk, context=self.context)
        with torch.no_grad():
            return model.eval()(self.x, self.graph, context=self.context)

    def scores(self, model: nn.Module) -> np.ndarray:
        return self.config.task.scores(self.outputs(model))

    def learned_graph(self, model: nn.Module, k: int) -> LearnedGraph | None:
        if not (isinstance(model, NodeFormer) and k):
            return None
        chunk = self.config.training.batch_size or len(self.subgraph.ids)
        return learned_graph(model, self.x, self.graph, k=k, chunk_size=chunk, context=self.context)

    def local_trainer(self, stage: Stage, rows: np.ndarray | None = None, y: np.ndarray | None = None) -> "NodeTrainer":
        """By default with the training rows and labels."""
        kind = SampledTrainer if self.config.model.fanout else NodeTrainer
        return kind(self, stage, self.subgraph.train if rows is None else rows, self.subgraph.y if y is None else y)

    def train(self, stage: Stage, rows: np.ndarray | None = None, y: np.ndarray | None = None) -> tuple[nn.Module, int]:
        """Take part in one stage. Returns the model and its round."""
        local_trainer = self.local_trainer(stage, rows, y)
        return local_trainer.model, take_part(self.link, self.config, stage, local_trainer)


class NodeTrainer:
    def __init__(self, trainer: SubgraphTrainer, stage: Stage, train: np.ndarray, y: np.ndarray) -> None:
        self.model = stage.initial_model(trainer.config)
        self._trainer = trainer
        self._config = trainer.config
        self._stage = stage
        self._party = list(stage.sizes).index(trainer.link.name)
        self._y = trainer.tensor(y)
        self._val = trainer.tensor(trainer.subgraph.val)
        self._val_y = trainer.tensor(trainer.subgraph.y[trainer.subgraph.val])
        self._trains = trainer.tensor(np.isin(np.arange(len(self._y)), train))
        self._batch = NodeBatch(torch.arange(len(self._y), device=trainer.home), trainer.x, trainer.graph)
        self._epoch: Iterator[NodeBatch] = iter(())
        self._next_round = -1
        self.steps = trainer.config.training.local_steps or math.ceil(trainer.config.training.local_epochs or 1)

    def begin(self, number: int) -> None:
        seed_for = self._config.seed_for
        stage = self._stage
        seed_torch(seed_for(stage.number, self._party, number))
        if isinstance(self.model, NodeFormer):
            self.model.step = seed_for(stage.number, number)
            self.model.seed_noise(seed_for(stage.number, self._party, 0, 0))
        if self._config.training.batch_size:
            epoch, position = divmod(number, stage.batches)
            if position == 0 or number != self._next_round:
                shuffle = torch.Generator().manual_seed(seed_for(stage.number, self._party, epoch, 1))
                x = self._trainer.x
                graph = self._trainer.graph
                device = self._config.device
                batches = node_batches(x, graph, generator=shuffle, num_batches=stage.batches, device=device)
                self._epoch = islice(batches, position, None)
            self._batch = next(self._epoch)
            self._next_round = number + 1
            build_orders(self._config.job, self._batch.graph, self._trainer.link.name)

    def backward(self, factor: float) -> float:
        # With no rows the loss is zero but still depends on the outputs, so the party joins every collective.
        batch = self._batch
        stage = self._stage
        self.model.zero_grad()
        outputs = self.model.train()(batch.x, batch.graph, context=self._trainer.context)
        rows = self._trains[batch.nodes].nonzero()[:, 0]
        y = self._y[batch.nodes[rows]].to(outputs.device)
        chosen = outputs.index_select(0, rows.to(outputs.device))
        loss = self._config.task.loss(chosen, y) * (stage.batches / stage.train_rows)
        extra = self.model.extra_loss() * self._edge_share(self.model) if isinstance(self.model, NodeFormer) else 0
        ((loss + extra) * factor).backward()
        return loss.item()

    def _edge_share(self, model: NodeFormer) -> float:
        """This party's weight in the edge loss: exact where training is to equal pooled, else by its nodes."""
        config = self._config
        sizes = self._stage.sizes
        if config.privacy.cross_edges == "exact" and config.model.attention and config.model.edge_loss:
            count = torch.tensor([model.extra_loss_count(self._batch.graph) * _COUNT_SCALE], dtype=torch.float64)
            return (count / self._trainer.context.secure_sum(count)).item()
        return sizes[self._trainer.link.name].nodes / sum(one.nodes for one in sizes.values())

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        outputs = self._trainer.outputs(self.model).index_select(0, self._val)
        y = self._val_y
        return self._config.task.scores(outputs), y.cpu().numpy(), self._config.task.loss(outputs, y).item()


def sampled_epoch(training: Training, sizes: Mapping[str, Sizes]) -> tuple[int, int]:
    """The batches into which every party cuts its training nodes, and how many of them a round takes."""
    batches = math.ceil(max(one.train for one in sizes.values()) / (training.batch_size or math.inf)) or 1
    return batches, math.ceil(batches * training.local_epochs) if training.local_epochs else training.local_steps or 1


class SampledTrainer(NodeTrainer):
    """GraphSAGE in mini-batches. Each call of `backward` takes the next batch, with neighbours drawn for it."""

    def __init__(self, trainer: SubgraphTrainer, stage: Stage, train: np.ndarray, y: np.ndarray) -> None:
        super().__init__(trainer, stage, train, y)
        self._batches, self.steps = sampled_epoch(trainer.config.training, stage.sizes)
        self._train = train
        self._shuffled = (-1, [train])

    def begin(self, number: int) -> None:
        seed = self._config.seed_for(self._stage.number, self._party, number)
        seed_torch(seed)
        self._rng = np.random.default_rng(seed)
        self._step = number * self.steps

    def _next_rows(self) -> np.ndarray:
        epoch, position = divmod(self._step, self._batches)
        if epoch != self._shuffled[0]:
            rng = np.random.default_rng(self._config.seed_for(self._stage.number, self._party, epoch, 1))
            self._shuffled = epoch, np.array_split(rng.permutation(self._train), self._batches)
        self._step += 1
        return self._shuffled[1][position]

    def backward(self, factor: float) -> float:
        trainer = self._trainer
        config = self._config
        rows = self._next_rows()
        self.model.zero_grad()
        if not len(rows):
            return 0.0
        fanout = config.model.fanout or ()
        ordered = config.model.aggregator == "lstm"
        blocks = trainer.sampler.sample(rows, fanout, self._rng, shuffled=ordered)
        x = take_rows(trainer.x, blocks[0].nodes, config.device)
        outputs = self.model.train()(x, [block.graph for block in blocks])
        loss = config.task.loss(outputs, self._y[rows].to(config.device)) * (self._batches / self._stage.train_rows)
        (loss * factor).backward()
        return loss.item()
