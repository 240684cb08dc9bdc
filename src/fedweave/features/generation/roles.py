"""Trains a generator of small graphs by their likelihood, and samples from it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from fedweave.comm.link import Link
from fedweave.core.graph_inputs import GraphBatchRoles, GraphTrainer, scores_where
from fedweave.data.collection import FORM, MOLECULES, PARTS
from fedweave.data.graphs import Sketch, as_tables, sketches_of, spans, starts_of
from fedweave.data.layout import Layout, Summary, merge
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.features.generation.model import Alphabet, Generator, breadth_first, decisions
from fedweave.settings.base import Settings
from fedweave.settings.tables import DataKeys
from fedweave.training.batches import BatchTrainer, Examples
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import Prediction

SAMPLE_FILE = "samples_{}.csv"
_SAMPLES = 300
_AT_ONCE = 512
_MOST_ORDERS = 16
_ORDERS_IN_ALL = 20_000


def kinds_of(schema: Schema) -> list[list[str]]:
    """Of nodes and of edges. Each has one more, for all kinds that are too rare to be named."""
    return [next(iter(schema.parts[part].categories.values()), []) for part in PARTS]


def alphabet_of(schema: Schema) -> Alphabet:
    return Alphabet(*(len(names) + 1 for names in kinds_of(schema)))


def sample_tables(
    config: TrainingConfig, model: nn.Module, keys: DataKeys, count: int, seed: int
) -> dict[str, pa.Table]:
    """New graphs, as tables of graphs, nodes and edges. Kinds without a name are not drawn."""
    assert isinstance(model, Generator) and config.model.max_nodes
    schema = config.schema
    alphabet = model.alphabet
    rng = np.random.default_rng(seed)
    nodes, edges = kinds_of(schema)
    never = [alphabet.end - 1] if nodes else []
    if edges:
        never.append(alphabet.first_node - 1)
    nodes = nodes or [""]
    edges = edges or [""]
    sketches = []
    for start in range(0, count, _AT_ONCE):
        growth = model.sample(min(_AT_ONCE, count - start), config.model.max_nodes, rng, never)
        for size, kinds, links in zip(growth.sizes, growth.kinds, growth.edges, strict=True):
            names = [nodes[kind] for kind in kinds[:size].argmax(axis=1)]
            ends = np.argwhere(links.T)
            sketches.append(Sketch(names, ends, [edges[choice - 1] for choice in links.T[tuple(ends.T)]]))
    columns = {part: name for part in PARTS for name in schema.parts[part].categories}
    return as_tables(sketches, keys, columns, molecules=schema.facts[FORM] == MOLECULES)


class Decisions:
    """Each graph's decisions in some orders of its nodes. Row `k * len(self) + i` is graph i in its order k."""

    def __init__(self, config: TrainingConfig, data: PartyData) -> None:
        self.config = config
        self.alphabet = alphabet_of(config.schema)
        self.count = len(data.ids)
        sizes = data.content.graphs.sizes
        self.usable = (sizes > 0) & (sizes <= config.model.max_nodes)
        self.codes = [{name: code for code, name in enumerate(names)} for names in kinds_of(config.schema)]
        self.sketches = [one for one, usable in zip(sketches_of(data), self.usable, strict=True) if usable]
        self.draw_orders(1)

    def _ordered(self, sketch: Sketch, order: int) -> tuple[np.ndarray, np.ndarray]:
        nodes, edges = (
            np.array([codes.get(name, len(codes)) for name in names], int)
            for codes, names in zip(self.codes, (sketch.nodes, sketch.edges), strict=True)
        )
        adjacency = np.zeros((len(nodes),) * 2, np.int16)
        adjacency[tuple(sketch.ends.T)] = edges + 1
        adjacency[tuple(sketch.ends.T[::-1])] = edges + 1
        # From the graph alone, so that its likelihood is the same whichever others it comes with.
        shuffled = np.random.default_rng([order, *sketch.ends.ravel()]).permutation(len(nodes))
        walk = shuffled[breadth_first(adjacency[shuffled][:, shuffled])]
        return nodes[walk], adjacency[walk][:, walk]

    def draw_orders(self, orders: int) -> None:
        self.orders = orders
        parts = []
        pairs = [(sketch, order) for order in range(orders) for sketch in self.sketches]
        for start in range(0, len(pairs), _AT_ONCE):
            parts.append(decisions(self.alphabet, [self._ordered(*pair) for pair in pairs[start : start + _AT_ONCE]]))
        counts = np.zeros(orders * self.count, int)
        if parts:
            lengths, self.features, self.forms, self.choices = map(np.concatenate, zip(*parts, strict=True))
            counts[np.tile(self.usable, orders)] = lengths
        self.starts = starts_of(counts)

    def __len__(self) -> int:
        return self.count

    def inputs(self, rows: np.ndarray) -> tuple[Any, ...]:
        taken, counts = spans(self.starts, rows)
        device = self.config.device
        features = torch.from_numpy(np.unpackbits(self.features[taken], axis=1)).to(device, self.config.dtype)
        whole = self.forms[taken], self.choices[taken], np.repeat(np.arange(len(rows)), counts)
        return features, *(torch.from_numpy(one).to(device, torch.long) for one in whole), len(rows)


class _Trainer(GraphTrainer):
    examples: Decisions

    def targets(self, data: PartyData) -> np.ndarray:
        return np.zeros((len(data.ids), 1))

    def loss(self, rows: np.ndarray) -> Tensor:
        shown = rows + len(self.examples) * torch.randint(self.examples.orders, (len(rows),)).numpy()
        return self.config.task.loss(self.model(*self.examples.inputs(shown)), self.y[rows])


class GenerationRoles(GraphBatchRoles):
    def merge(self, job: Settings, summaries: Mapping[str, Summary]) -> Layout:
        return merge(summaries, [], None)

    def examples(self, config: TrainingConfig, data: PartyData) -> Examples:
        return Decisions(config, data)

    def local_trainer(
        self, link: Link, config: TrainingConfig, stage: Stage, examples: Examples, data: PartyData
    ) -> BatchTrainer:
        assert isinstance(examples, Decisions)
        examples.draw_orders(int(np.clip(_ORDERS_IN_ALL // stage.train_rows, 1, _MOST_ORDERS)))
        return _Trainer(link.name, config, stage, examples, data)

    def prediction(self, config: TrainingConfig, examples: Examples, data: PartyData, model: nn.Module) -> Prediction:
        assert isinstance(examples, Decisions)
        scores = scores_where(examples.usable, config, examples, model)
        tables = sample_tables(config, model, data.keys, _SAMPLES, config.seed)
        return Prediction(scores, {SAMPLE_FILE.format(name): table for name, table in tables.items()})
