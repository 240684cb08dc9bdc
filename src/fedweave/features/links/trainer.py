"""What edge classification and link prediction share: views of the graph as tensors, and the rounds over them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc
import scipy.sparse
import torch
from torch import Tensor, nn

from fedweave.comm.collectives import LinkContext, Route
from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.round_roles import RoundRoles
from fedweave.data import cells, digests
from fedweave.data.cells import Words
from fedweave.data.columns import Columns, dense
from fedweave.data.cross_edges import refuse_ambiguous
from fedweave.data.derived import derive
from fedweave.data.layout import Layout, Summary
from fedweave.data.network import RELATIONS
from fedweave.data.node_views import take_columns
from fedweave.data.party import Part, PartyData
from fedweave.data.schema import Schema
from fedweave.data.splits import TRAIN, VAL
from fedweave.errors import ProtocolError
from fedweave.features.links.data import SUMMARY
from fedweave.features.links.pairs import (
    EDGE,
    FOLDS,
    Memory,
    Pairs,
    Plan,
    View,
    by_node,
    loss_shares,
    measured,
    one_hot,
    order_by_content,
    pairs_of,
    periods,
)
from fedweave.nn import Graph, SparseMatrix
from fedweave.nn.context import ONE_MACHINE, Context
from fedweave.nn.sparse import Features
from fedweave.protocols.cross_edges import find_owners
from fedweave.settings.base import Settings
from fedweave.store.model import StoredModel
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import PartyFit, Prediction
from fedweave.training.networks import seed_torch
from fedweave.training.personal import finish
from fedweave.training.stages import take_part

_WANTED = "far ends"
_EDGES = "digests of cross-party edges"
_SCORES = "scores of cross-party edges"

MEMORY = "edges"
"""The key of a `Memory` among a model's own notes."""


def owned_by_peers(link: Link, pairs: Pairs) -> dict[str, np.ndarray]:
    """By peer, the far nodes that it owns, in the order of their ids. Every party calls this at once."""
    far = pairs.far_nodes()
    nodes = pairs.nodes
    held = find_owners(link, far, nodes.ids.filter(nodes.listed))
    refuse_ambiguous(far, held)
    theirs = {peer: np.flatnonzero(nodes.far)[held[peer]] for peer in link.peers}
    return {peer: one[np.asarray(pc.sort_indices(nodes.ids.take(one)))] for peer, one in theirs.items()}


@dataclass(frozen=True)
class Crossing:
    """By peer: the own nodes whose vectors it wants, and the far nodes whose vectors it sends."""

    sent: Mapping[str, np.ndarray]
    received: Mapping[str, np.ndarray]

    @classmethod
    def agree(cls, link: Link, pairs: Pairs) -> "Crossing":
        received = owned_by_peers(link, pairs)
        nodes = pairs.nodes
        sent = {}
        for peer, wanted in received.items():
            link.send(peer, Kind.OVERLAP, _WANTED, {"ids": nodes.ids.take(wanted)})
        for peer in link.peers:
            rows = cells.positions(link.recv(peer, _WANTED)["ids"], nodes.ids.filter(nodes.listed))
            if np.any(rows < 0):
                raise ProtocolError(f"{peer} asked {link.name} for a node that it does not own")
            sent[peer] = np.flatnonzero(nodes.listed)[rows]
        return cls(sent, received)


class FarRows(Context):
    """An exchange that puts the owner's row in the place of each far node's, which the party knows only in part.

    Args:
        position: of each of the party's nodes among the rows, or -1. Those that it owns are all there.
    """

    def __init__(self, link: Link, crossing: Crossing, position: np.ndarray, device: torch.device) -> None:
        routes = {
            peer: Route(torch.from_numpy(position[own]).to(device), len(crossing.received[peer]))
            for peer, own in crossing.sent.items()
        }
        self._context = LinkContext(link, routes)
        count = int(np.sum(position >= 0))
        places = position[np.concatenate(list(crossing.received.values()))]
        order = np.arange(count)
        order[places[places >= 0]] = count + np.flatnonzero(places >= 0)
        self._order = torch.from_numpy(order).to(device)

    def exchange(self, rows: Tensor) -> Tensor:
        return self._context.exchange(rows).index_select(0, self._order)


def merge_scores(
    link: Link, pairs: Pairs, owners: Mapping[str, np.ndarray], scores: np.ndarray, taught: np.ndarray
) -> np.ndarray:
    """Give each edge that two parties list the mean of their scores. None leaves for a row that was trained on."""
    shared = {}
    merged = scores.copy()
    for peer, theirs in owners.items():
        rows = np.flatnonzero(np.isin(pairs.sides, theirs).any(axis=0) & (pairs.marks.role == EDGE) & ~taught)
        keys = digests.distinct(pairs.marks.digest[rows])
        shared[peer] = rows[np.argsort(keys)], np.sort(keys)
        link.send(peer, Kind.OVERLAP, _EDGES, {"digests": shared[peer][1]})
    for peer, (rows, keys) in shared.items():
        both = rows[np.isin(keys, link.recv(peer, _EDGES)["digests"])]
        shared[peer] = both, keys
        link.send(peer, Kind.SCORES, _SCORES, {"scores": scores[both]})
    for peer, (rows, _) in shared.items():
        theirs = link.recv(peer, _SCORES)["scores"]
        if theirs.shape != scores[rows].shape:
            raise ProtocolError(f"{peer} did not score the edges that it shares with {link.name}")
        merged[rows] = (scores[rows] + theirs) / 2
    return merged


def relation_count(schema: Schema) -> int:
    """For inputs by relation: none where there is only one."""
    count = len(schema.facts[RELATIONS])
    return count if count > 1 else 0


def counts_width(schema: Schema, *, directed: bool) -> int:
    """Of `PairBench.counts`."""
    return 1 + (schema.parts[SUMMARY].width + (1 + directed) * relation_count(schema) if SUMMARY in schema.parts else 0)


@dataclass(frozen=True)
class Scene:
    """One view as tensors, over the nodes that it touches and, without a time, all that the party lists."""

    view: View
    nodes: np.ndarray
    """In a scene that is learned from, by their digests: dropout goes by position."""
    position: np.ndarray
    """Of each of the party's nodes among these, or -1."""
    x: Features
    counts: Tensor
    graph: Graph
    context: Context
    sides: Tensor
    """`[2, num_rows]`: the ends of the view's rows."""
    extra: Any = None
    """What the task adds."""

    def encode(self, model: Any) -> Tensor:
        return model.encoder(self.x, self.counts, self.graph, self.context)


class PairBench(ABC):
    """A party's pairs, and the models that it runs on them. Every party makes it at once.

    Args:
        memory: of the model that scores, where this is not training.
    """

    links: bool

    def __init__(self, link: Link, config: TrainingConfig, data: PartyData, memory: Memory | None = None) -> None:
        self.link = link
        self.config = config
        self.data = data
        pairs = pairs_of(data)
        self.pairs = pairs
        self.together = bool(link.peers)
        self.sides = pairs.sides
        self.y = config.schema.labels.encode(data.labels)
        memory = memory or memorise(config, data, links=self.links)
        self.memory = memory
        self.plan = Plan(pairs, *self.visible(), memory.starts, config.seed, self.links, order_by_content(data))
        self._node_order = np.argsort(pairs.nodes.digest, kind="stable")
        self.relation = pairs.ends.numbered(config.schema.facts[RELATIONS])
        self.shares = loss_shares(pairs.marks, together=self.together)
        self.crossing = Crossing.agree(link, pairs) if config.privacy.cross_edges == "exact" and link.peers else None
        self._x, self._x_rows = pairs.features(data.parts, config.schema, config.training.dtype)

    @abstractmethod
    def visible(self) -> tuple[np.ndarray, np.ndarray]:
        """`Plan.shown` and `Plan.taught`."""

    @abstractmethod
    def loss(self, model: Any, scene: Scene, step: int) -> Tensor:
        """This party's part of the sum over the view's rows. With none it is zero, but joins every exchange."""

    @abstractmethod
    def outputs(self, model: Any, scene: Scene) -> Tensor:
        """For the view's rows, as the task takes them."""

    @abstractmethod
    def predict(self, model: nn.Module) -> Prediction: ...

    def scores(self, model: nn.Module, scene: Scene) -> np.ndarray:
        """For the view's rows, from this party alone."""
        with torch.no_grad():
            return self.config.task.scores(self.outputs(model.eval(), scene))

    def tensor(self, values: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(np.ascontiguousarray(values))
        return tensor.to(self.config.device, self.config.dtype if tensor.is_floating_point() else torch.int64)

    def features(self, matrix: Any) -> Features:
        if scipy.sparse.issparse(matrix):
            return SparseMatrix.from_scipy(matrix, self.config.dtype, self.config.device)
        return self.tensor(matrix)

    def counts(self, view: View, nodes: np.ndarray, position: np.ndarray) -> list[np.ndarray]:
        """Blocks of inputs for these nodes: whether each is far, and what follows from the view's edges."""
        pairs = self.pairs
        schema = self.config.schema
        blocks = [self.pairs.nodes.far[nodes, None].astype(float)]
        if SUMMARY in schema.parts:
            sides = position[self.sides[:, view.edges]]
            features = schema.parts[SUMMARY]
            edges = replace(pairs.ends.take(view.edges), source=sides[0], target=sides[1])
            numbers = {name: values[view.edges] for name, values in pairs.numbers.items()}
            columns = Columns(len(nodes), derive(edges, numbers, len(nodes), directed=pairs.directed))
            for name in features.kinds.keys() - columns.numbers.keys():
                columns.add_empty(name)
            # Few edges in a view can put a node far outside the range that the whole graph has.
            blocks.append(dense(features.encode(columns, "float64")).clip(-8, 8))
            relations = one_hot(self.relation[view.edges, None], relation_count(schema))
            blocks += map(np.log1p, by_node(sides, relations, len(nodes), directed=pairs.directed))
        return blocks

    def _graph(self, view: View, position: np.ndarray, count: int) -> Graph:
        """Messages pass both ways. In a directed graph the way back is a relation of its own."""
        source, target = position[self.sides[:, view.edges]]
        relation = self.relation[view.edges]
        back = relation + len(self.config.schema.facts[RELATIONS]) if self.pairs.directed else relation
        weight = None if self.pairs.ends.weight is None else np.tile(self.pairs.ends.weight[view.edges], 2)
        edges = np.append(source, target), np.append(target, source), np.append(relation, back)
        return Graph.from_typed_edges(*edges, count, weight, self.config.dtype, self.config.device)

    def scene(self, view: View, *, whole: bool = False) -> Scene:
        """Unless `whole`, it has no node that only other rows name, so that those rows change nothing in it."""
        used = (self.pairs.nodes.listed & (self.pairs.ends.time is None)) | whole
        used[self.sides[:, view.edges]] = True
        used[self.sides[:, view.rows]] = True
        nodes = np.flatnonzero(used) if whole else self._node_order[used[self._node_order]]
        position = np.full(len(used), -1)
        position[nodes] = np.arange(len(nodes))
        own = np.flatnonzero(self._x_rows[nodes] >= 0)
        entries = np.ones(len(own), self._x.dtype), (own, self._x_rows[nodes[own]])
        x = scipy.sparse.csr_array(entries, (len(nodes), self._x.shape[0])) @ self._x
        context = FarRows(self.link, self.crossing, position, self.config.device) if self.crossing else ONE_MACHINE
        counts = self.tensor(np.hstack(self.counts(view, nodes, position)))
        graph = self._graph(view, position, len(nodes))
        sides = self.tensor(position[self.sides[:, view.rows]])
        return Scene(view, nodes, position, self.features(x), counts, graph, context, sides)

    def scenes(self, rows: np.ndarray, needed: slice = slice(None), *, whole: bool = False) -> Iterator[Scene]:
        """Those with any of these rows. Where vectors cross, all parties must run the same ones: the `needed`."""
        views = self.plan.views(rows)
        for view in views[needed] if self.crossing else (view for view in views if len(view.rows)):
            yield self.scene(view, whole=whole)


class PairTrainer:
    """Each step learns the rows of one view."""

    def __init__(self, trainer: PairBench, stage: Stage) -> None:
        self.model = stage.initial_model(trainer.config)
        self.steps = trainer.config.training.local_steps or 1
        self._trainer = trainer
        self._stage = stage
        self._step = 0
        self._party = list(stage.sizes).index(trainer.link.name)
        self._train = list(trainer.scenes(trainer.data.rows(TRAIN), slice(FOLDS)))
        validates = trainer.data.rows(VAL) & measured(trainer.pairs.marks, together=trainer.together)
        self._val = list(trainer.scenes(validates, slice(FOLDS, None)))

    def begin(self, number: int) -> None:
        seed_torch(self._trainer.config.seed_for(self._stage.number, self._party, number))
        self._step = number * self.steps

    def backward(self, factor: float) -> float:
        self.model.zero_grad()
        if not self._train:
            return 0.0
        scene = self._train[self._step % len(self._train)]
        self._step = self._step + 1
        loss = self._trainer.loss(self.model.train(), scene, self._step) * (len(self._train) / self._stage.train_rows)
        (loss * factor).backward()
        return loss.item()

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        trainer = self._trainer
        task = self._trainer.config.task
        if not self._val:
            return np.zeros((0, task.width)), trainer.y[:0], 0.0
        with torch.no_grad():
            outputs = torch.cat([trainer.outputs(self.model.eval(), scene) for scene in self._val])
        y = trainer.y[np.concatenate([scene.view.rows for scene in self._val])]
        return task.scores(outputs), y, task.loss(outputs, trainer.tensor(y)).item()


def _within(words: Words, rows: np.ndarray) -> Words:
    """With gaps outside a mask of rows, and no name that only those have."""
    held = words.counts(rows) > 0
    return Words(np.where(rows, words.translate(held.cumsum() - 1, -1), -1), words.names.filter(held))


def as_in_training(data: PartyData) -> PartyData:
    """So that later edges, and the nodes that only they name, have no say in which categories the model has."""
    past = {name: _within(words, data.rows(TRAIN)) for name, words in data.columns.categories.items()}
    parts = {
        name: Part(take_columns(part.columns, np.flatnonzero(part.train)), part.train[part.train])
        for name, part in data.parts.items()
        if name != SUMMARY
    }
    return replace(data, columns=replace(data.columns, categories=past), parts={**data.parts, **parts})


class PairRoles(RoundRoles):
    trainer: type[PairBench]

    def summarise(self, job: Settings, data: PartyData) -> Summary:
        summary = super().summarise(job, as_in_training(data) if data.keys.time else data)
        validates = data.rows(VAL) & measured(pairs_of(data).marks, together=len(job.parties) > 1)
        return summary.model_copy(update={"sizes": summary.sizes.model_copy(update={"val": int(validates.sum())})})

    def variants(self, trainer: Any) -> dict[str, np.ndarray]:
        return {}

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        trainer = self.trainer(link, config, data)
        stage = self.first_stage(config, layout, previous)
        local_trainer = PairTrainer(trainer, stage)
        fit = finish(config, local_trainer, take_part(link, config, stage, local_trainer), trainer.predict)
        notes = {**fit.own_notes, MEMORY: trainer.memory.as_notes()}
        return replace(fit, own_notes=notes, variants={**fit.variants, **self.variants(trainer)})

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        network = config.network(model.schema.features.width, 0, model.all_weights)
        return self.trainer(link, config, data, recall(model.own_notes, data)).predict(network)


def memorise(config: TrainingConfig, data: PartyData, *, links: bool) -> Memory:
    pairs = pairs_of(data)
    taught = data.rows(TRAIN)
    times = pairs.ends.time
    classes = np.where(taught[:, None], np.nan_to_num(config.schema.labels.encode(data.labels), nan=-1), -1)
    starts = [] if times is None else periods(times[taught], renewed=not links)
    return Memory(pairs.marks.digest, data.split, classes.astype(int), starts)


def recall(own_notes: Mapping[str, Any], data: PartyData) -> Memory:
    """A model that the party did not train remembers nothing of its edges, and takes its periods from them."""
    pairs = pairs_of(data)
    memory = Memory.stored(own_notes.get(MEMORY, {}), len(data.labels)).of_rows(pairs.marks.digest)
    if pairs.ends.time is not None and not memory.starts:
        return replace(memory, starts=periods(pairs.ends.time, renewed=False))
    return memory
