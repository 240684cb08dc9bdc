"""Plain torch models that know nothing of parties."""

from fedweave.nn.context import Context
from fedweave.nn.graph import Graph
from fedweave.nn.knn import knn_graph
from fedweave.nn.layers import (
    GNN,
    GATLayer,
    GCNLayer,
    GINELayer,
    GINLayer,
    Layer,
    SAGELayer,
    SAGELSTMLayer,
    SAGEPoolLayer,
)
from fedweave.nn.nodeformer import (
    LearnedGraph,
    NodeBatch,
    NodeFormer,
    NodeFormerLayer,
    learned_graph,
    node_batches,
    predict_streamed,
)
from fedweave.nn.sampling import Block, NeighbourSampler, predict_layerwise
from fedweave.nn.sparse import SparseMatrix

__all__ = [
    "GNN",
    "Block",
    "Context",
    "GATLayer",
    "GCNLayer",
    "GINELayer",
    "GINLayer",
    "Graph",
    "Layer",
    "LearnedGraph",
    "NeighbourSampler",
    "NodeBatch",
    "NodeFormer",
    "NodeFormerLayer",
    "SAGELSTMLayer",
    "SAGELayer",
    "SAGEPoolLayer",
    "SparseMatrix",
    "knn_graph",
    "learned_graph",
    "node_batches",
    "predict_layerwise",
    "predict_streamed",
]
