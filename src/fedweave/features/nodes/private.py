"""Node tasks in which no message is passed during training: an encoder, noisy sums drawn once, and a head.

The sums are stored with the party's model, by id. Prediction reads no edge, and so spends nothing.

The two networks of GAP (Sajadmanesh et al., 2023). Neither sees an edge.

Sums over neighbours, with noise at every hop (Sajadmanesh et al., 2023).
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedweave.comm.disclosure import Kind
from fedweave.comm.link import Link
from fedweave.core.roles import Roles
from fedweave.core.row_inputs import FeatureRows
from fedweave.data import cells
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.features.nodes.feature import Nodes
from fedweave.nn.sparse import Features, Linear, dropout
from fedweave.privacy.noise import Gaussian
from fedweave.store.model import StoredModel
from fedweave.tasks import Task
from fedweave.training.batches import BatchTrainer, outputs
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import Stage, TrainingConfig
from fedweave.training.fit import CoordinatorFit, PartyFit, Prediction
from fedweave.training.loop import curve
from fedweave.training.stages import best_weights, coordinate, take_part
from fedweave.training.weights import as_arrays

_INNER = 64


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """As `float64`. A row that has no finite length becomes zero."""
    rows = np.asarray(rows, np.float64)
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(rows, axis=1, keepdims=True)
        return np.where(np.isfinite(norms) & (norms > 1e-30), rows / norms, 0.0)


def bounded_edges(adjacency: Any, *, directed: bool, max_degree: int | None) -> tuple[Any, float]:
    """The matrix that sums over neighbours, and the L2 sensitivity of its product with rows of length 1.

    Repeated edges count once, and loops not at all. Without `max_degree` the unit is an edge, which
    changes one sum, or two if it has no direction.

    With it, the unit is a node. One that sends along d > D edges gives each the weight √(D/d), so it moves
    the sums by at most √D. Dropping edges would not do: without one node, each of its neighbours would keep
    another edge, and those may all meet in one sum. Here a neighbour's weights rise by at most 1/(2√D) in norm,
    so a node that at most D others send to has the sensitivity 1.5 √D. Its own sum is used only as its own
    input to clipped steps, and is not counted.
    """
    edges = scipy.sparse.csr_array(adjacency).tocoo()
    edges.sum_duplicates()
    kept = (edges.row != edges.col) & (edges.data != 0)
    receivers = edges.row[kept]
    senders = edges.col[kept]
    weights = np.ones(len(senders))
    sensitivity = 1.0 if directed else math.sqrt(2)
    if max_degree is not None:
        weights = np.sqrt(np.minimum(1, max_degree / np.bincount(senders)[senders]))
        sensitivity = 1.5 * math.sqrt(max_degree)
    return scipy.sparse.csr_array((weights, (receivers, senders)), edges.shape), sensitivity


def noisy_hops(edges: Any, rows: np.ndarray, hops: int, sensitivity: float, noise: float) -> np.ndarray:
    """`[num_nodes, hops * width]`. Each hop sums the one before, scaled to length 1. `noise` is 0 in a baseline."""
    sums = []
    for _ in range(hops):
        rows = edges @ unit_rows(rows)
        rows = Gaussian(sensitivity, noise, rows.size)(rows) if noise else rows
        sums.append(rows)
    return np.hstack(sums)


def noisy_far_degrees(own: np.ndarray, far: np.ndarray, nodes: int, noise: float) -> np.ndarray:
    """Each node's number of neighbours elsewhere, from the two ends of each edge to one.

    Such an edge moves one count here and one at the party of its far end, and is in no sum. So these counts
    have a budget of their own, beside the sums'.
    """
    counts = np.bincount(np.unique(far.astype(np.int64) * nodes + own) % nodes, minlength=nodes).astype(float)
    return Gaussian(math.sqrt(2), noise, nodes)(counts) if noise else counts


class Encoder(nn.Module):
    """Predicts from a node's features alone."""

    def __init__(self, width: int, hidden: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.first = Linear(width, hidden)
        self.last = nn.Linear(hidden, outputs)
        self.dropout = dropout

    def hidden(self, x: Features) -> Tensor:
        return self.first(x).tanh()

    def forward(self, x: Features) -> Tensor:
        return self.last(dropout(self.hidden(x), self.dropout, self.training))

    def described(self, x: Features) -> Tensor:
        """A node's own inputs to the head: the outputs, then the hidden vector."""
        hidden = self.hidden(x)
        return torch.cat([self.last(hidden), hidden], dim=1)


class Head(nn.Module):
    """Corrects the encoder's outputs, from its hidden vector and each hop's noisy sum.

    Where the paper keeps only a sum's direction, this also reads its length, which tells the degree.
    Its last input is the logarithm of the number of neighbours at other parties.
    """

    def __init__(self, hidden: int, hops: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.sizes = [outputs, *[hidden] * (hops + 1), 1]
        self.dropout = dropout
        self.first = nn.Linear(hidden + hops * (hidden + 1) + 1, _INNER)
        self.last = nn.Linear(_INNER, outputs)
        nn.init.zeros_(self.last.weight)

    def forward(self, x: Tensor) -> Tensor:
        outputs, own, *sums, elsewhere = x.split(self.sizes, dim=1)
        directions = [functional.normalize(one, dim=1) * own.shape[1] ** 0.5 for one in sums]
        lengths = [one.norm(dim=1, keepdim=True).add(0.1).log() * 2 for one in sums]
        hidden = self.first(torch.cat([own, *directions, *lengths, elsewhere], dim=1)).relu()
        return outputs + self.last(dropout(hidden, self.dropout, self.training))


class PrivateNodes(Nodes):
    @property
    def roles(self) -> Roles:
        return NoisyAggregation()

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(parties, summaries, layout)
        job = self.job
        most = self.job.privacy.max_degree
        if job.spec.noisy_hops and "name" in job.model.given():
            yield f"model.name: under this privacy.unit, noisy sums over neighbours take the place of {job.model.title}"
        for name, data in parties.items() if job.privacy.unit == "node" and job.spec.noisy_hops else ():
            hubs = int(np.sum(np.diff(data.edges.adjacency.indptr) > most))
            if hubs:
                yield (
                    f"{name}: {hubs:,} nodes have more than {most:,} edges, which the epsilon does not cover; "
                    "raise privacy.max_degree to cover them, at the price of more noise"
                )

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        words = schema.features.mostly_sparse
        return {"model.dropout": 0.5 if words else 0.1, "training.weight_decay": 5e-4 if words else 0.0}

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        return Encoder(width, self.job.model.hidden, task.width, self.job.model.dropout or 0.0)


_ENCODED = "that the encoder is saved"
_SUMS = "sums"
_IDS = "ids of the sums"
_HEAD = "head."
Weights = Mapping[str, np.ndarray]


def _split(weights: Weights) -> tuple[Weights, Weights]:
    head = {name.removeprefix(_HEAD): one for name, one in weights.items() if name.startswith(_HEAD)}
    return {name: one for name, one in weights.items() if not name.startswith(_HEAD)}, head


def _joined(encoder: Weights, head: Weights) -> Weights:
    return {**encoder, **{_HEAD + name: one for name, one in head.items()}}


def _for_head(config: TrainingConfig) -> TrainingConfig:
    model = config.model
    return replace(
        config, build=lambda _: Head(model.hidden, config.job.spec.noisy_hops, config.task.width, model.dropout or 0)
    )


def _features(config: TrainingConfig, data: PartyData) -> FeatureRows:
    matrix = config.schema.features.encode(data.columns, config.training.dtype)
    if config.schema.features.mostly_sparse:  # Rows that sum to 1 are too small for tanh, and for clipped gradients.
        matrix = matrix * 4
    return FeatureRows(matrix, config.device, stays_sparse=True)


def _described(encoder: nn.Module, features: FeatureRows) -> np.ndarray:
    assert isinstance(encoder, Encoder)
    with torch.no_grad():
        return encoder.described(*features.inputs(np.arange(len(features)))).cpu().numpy()


def _with_sums(config: TrainingConfig, described: np.ndarray, sums: np.ndarray) -> FeatureRows:
    return FeatureRows(np.hstack([described, sums.astype(described.dtype)]), config.device)


def _scores(config: TrainingConfig, model: nn.Module, rows: FeatureRows) -> np.ndarray:
    return config.task.scores(outputs(model, rows, np.arange(len(rows))))


def _draw_sums(config: TrainingConfig, data: PartyData, hidden: np.ndarray) -> np.ndarray:
    privacy = config.privacy
    most = privacy.max_degree if privacy.unit == "node" else None

    def draw(noise: float) -> dict[str, np.ndarray]:
        edges, sensitivity = bounded_edges(data.edges.adjacency, directed=data.keys.directed, max_degree=most)
        sums = noisy_hops(edges, hidden, config.job.spec.noisy_hops, sensitivity, noise)
        sums /= max(1.0, noise * sensitivity * math.sqrt(hidden.shape[1]))  # Noise alone has length 1.
        cross = data.edges.cross
        degrees = np.zeros(len(sums))
        if privacy.unit == "edge":  # One release, with what all the hops spend together.
            degrees = noisy_far_degrees(cross.own, cross.far, len(sums), noise / math.sqrt(config.job.spec.noisy_hops))
        return {_SUMS: np.column_stack([sums, np.log1p(degrees.clip(min=0))])}

    return config.protection.once("aggregation", draw)[_SUMS]


def _wait_for_peers(link: Link) -> None:
    """Each has then saved the finished encoder, so that no resumed run sets kept sums beside an earlier one."""
    for peer in link.peers:
        link.send(peer, Kind.SEALED, _ENCODED, {})
    for peer in link.peers:
        link.recv(peer, _ENCODED)


class NoisyAggregation(Roles):
    def _stages(self, config: TrainingConfig, layout: Layout, previous: StoredModel | None) -> tuple[Stage, Stage]:
        stage = self.first_stage(config, layout, None)
        encoder, head = _split(previous.weights if previous else {})
        first = replace(stage, title="encoder" if config.job.spec.noisy_hops else stage.title, start=encoder or None)
        return first, replace(stage, number=1, start=head or None)

    def party(
        self, link: Link, config: TrainingConfig, layout: Layout, data: PartyData, previous: StoredModel | None
    ) -> PartyFit:
        first, second = self._stages(config, layout, previous)
        features = _features(config, data)
        trainer = BatchTrainer(link.name, config, first, features, data)
        rounds = take_part(link, config, first, trainer)
        encoder = trainer.model
        edge_free = _scores(config, encoder, features)
        if not config.job.spec.noisy_hops:
            return PartyFit(weights=as_arrays(encoder.state_dict()), rounds=rounds, prediction=Prediction(edge_free))
        if config.job.topology == "peers":
            _wait_for_peers(link)
        described = _described(encoder, features)
        sums = _draw_sums(config, data, described[:, config.task.width :])
        rows = _with_sums(config, described, sums)
        trainer = BatchTrainer(link.name, _for_head(config), second, rows, data)
        rounds += take_part(link, config=trainer.config, stage=second, trainer=trainer)
        return PartyFit(
            weights=_joined(as_arrays(encoder.state_dict()), as_arrays(trainer.model.state_dict())),
            rounds=rounds,
            prediction=Prediction(_scores(config, trainer.model, rows)),
            own={_SUMS: sums.astype(described.dtype)},
            own_notes={_IDS: data.ids.to_pylist()},
            variants={"The encoder alone, which reads no edge": edge_free},
        )

    def coordinator(
        self, link: Link, config: TrainingConfig, layout: Layout, callbacks: Callbacks, previous: StoredModel | None
    ) -> CoordinatorFit:
        stage, second = self._stages(config, layout, previous)
        state = coordinate(link, config, stage, callbacks)
        weights = best_weights(config, stage, state)
        rounds = state.best_round
        if config.job.spec.noisy_hops:
            head = _for_head(config)
            state = coordinate(link, head, second, callbacks)
            weights = dict(_joined(weights, best_weights(head, second, state)))
            rounds = rounds + state.best_round
        return CoordinatorFit(weights=weights, rounds=rounds, curves={"federated": curve(state)}, missed=state.missed)

    def score(self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel) -> Prediction:
        """A node without stored sums is scored by the encoder alone."""
        first, second = _split(model.weights)
        features = _features(config, data)
        encoder = config.network(model.schema.features.width, 0, first)
        scores = _scores(config, encoder, features)
        if _SUMS in model.own:
            stored = cells.positions(data.ids, pa.array(model.own_notes[_IDS], data.ids.type))
            known = stored >= 0
            if known.any():
                rows = _with_sums(config, _described(encoder, features)[known], model.own[_SUMS][stored[known]])
                scores[known] = _scores(config, _for_head(config).network(0, 0, second), rows)
        return Prediction(scores)
