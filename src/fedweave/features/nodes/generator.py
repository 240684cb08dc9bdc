"""FedSage+'s generator of missing neighbours (Zhang et al., 2021), its training, and how it mends a graph."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
from torch import Tensor, nn

from fedweave.data.layout import Sizes
from fedweave.nn import NeighbourSampler, SparseMatrix
from fedweave.nn.graph import Graph
from fedweave.nn.layers import GNN, SAGELayer
from fedweave.nn.sparse import Features, take_rows
from fedweave.store.model import StoredModel
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.networks import seed_torch
from fedweave.training.subgraph import SubgraphTrainer

_PREFIX = "neighbour generator."
_HIDDEN_SHARE = 0.3
_ROUNDS = 60
_AT_ONCE = 128
"""Nodes whose generated features are held at a time."""

State = Mapping[str, np.ndarray]


class NeighbourGenerator(nn.Module):
    """Args:
    most: the most neighbours that a node gets.
    scale: the usual size of one feature, in which the decoder works.
    """

    def __init__(self, in_channels: int, hidden: int, most: int, scale: float = 1.0) -> None:
        super().__init__()
        self.most = most
        self.scale = scale
        self.encoder = GNN([SAGELayer(width, hidden, root_weight=True) for width in (in_channels, hidden)])
        self.count = nn.Linear(hidden + 1, 1)
        self.slots = nn.Linear(hidden, most * hidden)
        self.decoder = nn.Linear(hidden, in_channels)

    def forward(self, x: Features, graph: Graph) -> tuple[Tensor, Tensor]:
        """Each node's embedding, and the number of neighbours that it lacks, not rounded."""
        z = self.encoder(x, graph).tanh()
        # A mean does not show how many neighbours it is over.
        degree = graph.adjacency.pattern.offsets.diff().to(z).log1p()
        return z, self.count(torch.cat([z, degree[:, None]], dim=1))[:, 0]

    def features(self, z: Tensor) -> Tensor:
        """`[len(z), most, in_channels]`. The noise is for training only, so that predictions repeat."""
        noisy = z + 0.3 * torch.randn_like(z) if self.training else z
        return self.decoder(self.slots(noisy).relu().unflatten(1, (self.most, -1))) * self.scale

    def feature_loss(self, z: Tensor, hidden: Tensor, counts: Tensor) -> Tensor:
        """Summed over the first `counts` generated vectors: the mean squared gap to the nearest hidden neighbour.

        Args:
            hidden: `[len(z), most, in_channels]`, of which the first `counts` are real.
        """
        made = self.features(z) / self.scale
        real = hidden / self.scale
        gaps = made.square().sum(2)[:, :, None] - 2 * made @ real.mT + real.square().sum(2)[:, None]
        used = torch.arange(self.most, device=z.device) < counts[:, None]
        return gaps.masked_fill(~used[:, None], torch.inf).amin(2)[used].sum() / hidden.shape[2]


def apart(weights: State) -> tuple[State, State]:
    """Of a stored model: the network's weights, and the generator's, if any."""
    generator = {name.removeprefix(_PREFIX): one for name, one in weights.items() if name.startswith(_PREFIX)}
    return {name: one for name, one in weights.items() if not name.startswith(_PREFIX)}, generator


def together(network: State, generator: State) -> State:
    return {**network, **{_PREFIX + name: one for name, one in generator.items()}}


def generator_config(config: TrainingConfig, hidden: int, most: int) -> TrainingConfig:
    def build(width: int) -> NeighbourGenerator:
        # Words are divided by their sum in a row, so each is small.
        scale = width**-0.5 / 4 if config.schema.features.mostly_sparse else 1.0
        return NeighbourGenerator(width, hidden, most, scale)

    return replace(config, job=config.job.changed({"training.weight_decay": 0.0}), build=build)


def generator_stage(stage: Stage, previous: StoredModel | None) -> Stage:
    """Every node takes part, since no label is needed."""
    sizes = {party: Sizes(nodes=own.nodes, train=own.nodes, val=0) for party, own in stage.sizes.items()}
    start = apart(previous.weights)[1] if previous else None
    return Stage("generating neighbours", 1, stage.width, sizes, min(stage.rounds, _ROUNDS), start=start or None)


def stored_generator(config: TrainingConfig, model: StoredModel, weights: State) -> NeighbourGenerator:
    keys = model.settings["model"]
    generator = generator_config(config, keys["hidden"], keys["missing_neighbours"]).network(
        model.schema.features.width, 0, weights
    )
    assert isinstance(generator, NeighbourGenerator)
    return generator


class GeneratorTrainer:
    """Each step hides some of the party's nodes, and asks those that are left what they have lost."""

    def __init__(self, trainer: SubgraphTrainer, config: TrainingConfig, stage: Stage) -> None:
        model = stage.initial_model(config)
        assert isinstance(model, NeighbourGenerator)
        self.model = model
        self._trainer = trainer
        self._stage = stage
        self.steps = config.training.local_steps or 1

    def begin(self, number: int) -> None:
        party = list(self._stage.sizes).index(self._trainer.link.name)
        seed = self._trainer.config.seed_for(self._stage.number, party, number)
        seed_torch(seed)
        self._rng = np.random.default_rng(seed)

    def backward(self, factor: float) -> float:
        trainer = self._trainer
        model = self.model
        rng = self._rng
        adjacency = trainer.subgraph.adjacency
        device = trainer.home
        dtype = trainer.config.dtype
        hidden = rng.random(adjacency.shape[0]) < _HIDDEN_SHARE
        model.train().zero_grad()
        if hidden.all():
            return 0.0
        left = np.flatnonzero(~hidden)
        rows = adjacency[left]
        graph = Graph(SparseMatrix.from_scipy(rows[:, left], dtype, device))
        z, predicted = model(take_rows(trainer.x, torch.from_numpy(left), device), graph)

        lost = rows[:, np.flatnonzero(hidden)]
        lost.resize(2 * (max(lost.shape),))
        counts = np.diff(lost.indptr)[: len(left)]
        loss = torch.nn.functional.smooth_l1_loss(predicted, trainer.tensor(counts.clip(max=model.most)).to(dtype))
        asked = rng.permutation(np.flatnonzero(counts))[:_AT_ONCE]
        if len(asked):
            sampler = NeighbourSampler(Graph(SparseMatrix.from_scipy(lost)))
            drawn, entries = sampler.draw(asked, model.most, rng)
            real = take_rows(trainer.x, torch.from_numpy(np.flatnonzero(hidden)[lost.indices[entries]]), device)
            padded = z.new_zeros(len(asked), model.most, real.shape[1])
            padded[trainer.tensor(np.arange(model.most) < drawn[:, None])] = real.to_dense()
            loss = loss + model.feature_loss(z[trainer.tensor(asked)], padded, trainer.tensor(drawn)) / len(entries)
        loss = loss * self._stage.share(trainer.link.name)
        (loss * factor).backward()
        return loss.item()

    def validate(self) -> tuple[np.ndarray, np.ndarray, float]:
        raise AssertionError("the generator's stage has no validation rows")


def _as_sparse_as(made: np.ndarray, parents: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """Keep as many of each row's largest entries as its parent has, at the parent's total size."""
    sizes = np.diff(parents.indptr)
    ranked = -np.sort(-np.abs(made), axis=1)
    kept = made * (np.abs(made) >= np.where(sizes > 0, ranked[np.arange(len(made)), sizes - 1], np.inf)[:, None])
    totals = np.abs(kept).sum(axis=1)
    return scipy.sparse.csr_array(kept * (abs(parents).sum(axis=1) / np.where(totals > 0, totals, 1))[:, None])


def mended(trainer: SubgraphTrainer, generator: NeighbourGenerator) -> SubgraphTrainer:
    """The party's graph with each generated neighbour as a further node, after the real ones. Nothing is sent."""
    subgraph = trainer.subgraph
    blocks = []
    with torch.no_grad():
        z, predicted = generator.eval()(trainer.x, trainer.graph)
        counts = predicted.round().clamp(0, generator.most).long().cpu().numpy()
        lacking = np.flatnonzero(counts)
        for rows in np.split(lacking, range(_AT_ONCE, len(lacking), _AT_ONCE)) if len(lacking) else ():
            made = generator.features(z[trainer.tensor(rows)]).cpu().numpy()
            made = made[np.arange(generator.most) < counts[rows, None]]
            is_dense = isinstance(subgraph.x, np.ndarray)
            blocks.append(made if is_dense else _as_sparse_as(made, subgraph.x[np.repeat(rows, counts[rows])]))
    if not blocks:
        return trainer
    parents = np.repeat(np.arange(len(counts)), counts)
    adjacency = subgraph.adjacency
    # A generated edge weighs as much as its node's other edges do on average.
    degree = np.diff(adjacency.indptr)
    weight = np.where(degree > 0, adjacency.sum(axis=1) / np.maximum(degree, 1), 1.0)[parents]
    links = scipy.sparse.csr_array((weight, (parents, np.arange(len(parents)))), (len(counts), len(parents)))
    larger = replace(
        subgraph,
        ids=pa.concat_arrays([subgraph.ids, subgraph.ids.take(parents)]),
        x=np.vstack([subgraph.x, *blocks]) if is_dense else scipy.sparse.vstack([subgraph.x, *blocks], "csr"),
        y=np.vstack([subgraph.y, np.full((len(parents), subgraph.y.shape[1]), np.nan)]),
        adjacency=scipy.sparse.block_array([[adjacency, links], [links.T, None]], format="csr"),
    )
    return SubgraphTrainer(trainer.link, trainer.config, larger)
