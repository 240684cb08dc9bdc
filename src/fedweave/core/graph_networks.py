"""The networks on a graph's nodes. `settings/models.py` gives each its name."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

from torch import nn

from fedweave.data.schema import Schema
from fedweave.nn import GNN, GATLayer, GCNLayer, GINLayer, Layer, SAGELayer, SAGELSTMLayer, SAGEPoolLayer
from fedweave.nn.nodeformer import NodeFormer
from fedweave.nn.nodeformer.relations import DENSE_PAIRS
from fedweave.settings.base import Settings
from fedweave.settings.keys import NODEFORMER

_MANY_LABELS = 100
"""Training rows for each output, from which a separate weight for a node's own features pays."""
_LABELS_FOR_A_WORD = 2


class GraphNetwork(ABC):
    """How one kind of network is built, and the defaults that suit it. `words` says that the features are sparse."""

    adam_rate = 0.01
    weight_decay = 5e-4
    """For words. Other features get none."""

    def __init__(self, job: Settings) -> None:
        self.job = job

    @abstractmethod
    def build(self, width: int, outputs: int) -> nn.Module: ...

    def dropout(self, *, words: bool) -> float:
        return 0.5 if words else 0.2

    def plain_rate(self, *, squared_error: bool) -> float:
        """For steps without Adam. A squared error has no bound, and steps that suit other losses make it diverge."""
        return 0.05 if squared_error else 0.5

    def root_weight(self, rows_per_output: float, *, words: bool) -> bool:
        return not words or rows_per_output >= _MANY_LABELS

    def heads(self) -> int:
        return 1

    def against_overfitting(self, schema: Schema, train_rows: int) -> dict[str, Any]:
        """By dotted key, the defaults that take the place of the usual ones where nodes are classified."""
        return {}


class Stack(GraphNetwork):
    """Layers of one kind, one upon another."""

    @abstractmethod
    def layer(self, inputs: int, channels: int, *, is_last: bool, root_weight: bool) -> Layer: ...

    def build(self, width: int, outputs: int) -> nn.Module:
        model = self.job.model
        widths = [width, *[model.hidden] * (model.layers - 1), outputs]
        layers = [
            self.layer(inputs, channels, is_last=depth == model.layers, root_weight=bool(model.root_weight))
            for depth, (inputs, channels) in enumerate(pairwise(widths), 1)
        ]
        return GNN(layers, dropout=model.dropout or 0.0, input_dropout=model.input_dropout or 0.0)


class GCN(Stack):
    def layer(self, inputs: int, channels: int, *, is_last: bool, root_weight: bool) -> Layer:
        return GCNLayer(inputs, channels, root_weight=root_weight)


class GraphSAGE(Stack):
    def layer(self, inputs: int, channels: int, *, is_last: bool, root_weight: bool) -> Layer:
        model = self.job.model
        if model.aggregator == "mean":
            return SAGELayer(inputs, channels, root_weight=root_weight)
        kind = SAGEPoolLayer if model.aggregator == "pool" else SAGELSTMLayer
        return kind(inputs, channels, inner=model.hidden, root_weight=root_weight)

    def root_weight(self, rows_per_output: float, *, words: bool) -> bool:
        return True


class GAT(Stack):
    def layer(self, inputs: int, channels: int, *, is_last: bool, root_weight: bool) -> Layer:
        heads: dict[str, Any] = {} if is_last else {"heads": self.job.model.heads}
        return GATLayer(inputs, channels, root_weight=root_weight, **heads)

    def heads(self) -> int:
        return next(heads for heads in (4, 2, 1) if self.job.model.hidden % heads == 0)


class GIN(Stack):
    def layer(self, inputs: int, channels: int, *, is_last: bool, root_weight: bool) -> Layer:
        return GINLayer(inputs, channels, hidden=self.job.model.hidden, root_weight=root_weight)

    def plain_rate(self, *, squared_error: bool) -> float:
        """A sum over neighbours has no bound either."""
        return 0.01 if squared_error else 0.05


class NodeMLP(Stack):
    def layer(self, inputs: int, channels: int, *, is_last: bool, root_weight: bool) -> Layer:
        return Layer(inputs, channels, root_weight=root_weight)

    def root_weight(self, rows_per_output: float, *, words: bool) -> bool:
        return False


class AllPairs(GraphNetwork):
    adam_rate = 0.005
    weight_decay = 5e-3

    def build(self, width: int, outputs: int) -> nn.Module:
        job = self.job
        model = job.model
        own = {path.partition(".")[2] for path in NODEFORMER} - {"attention"}
        keys = model.model_dump(include={"heads", "dropout", "input_dropout", *own})
        attention = job.privacy.attention if model.attention else "off"
        return NodeFormer(
            width, model.hidden, outputs, num_layers=model.layers, attention=attention, seed=job.seed, **keys
        )

    def dropout(self, *, words: bool) -> float:
        return 0.3

    def against_overfitting(self, schema: Schema, train_rows: int) -> dict[str, Any]:
        """With few labels for each word it would learn the words by heart, so it is made to lean on the graph."""
        job = self.job
        features = schema.features
        has_few_labels = features.mostly_sparse and train_rows < _LABELS_FOR_A_WORD * features.width
        if job.edition == 1 or not has_few_labels or not any(party.has_edges for party in job.parties.values()):
            return {}
        is_small = schema.rows is not None and schema.rows**2 <= DENSE_PAIRS and not schema.parts
        keys = {"model.edge_loss": 0.1, "model.orders": 2 if is_small and job.privacy.cross_edges != "exact" else 1}
        return keys | ({"model.input_dropout": 0.75} if job.model.dropout is None else {})
