"""Plain torch models that know nothing of parties."""

from fedweave.nn.context import Context
from fedweave.nn.gnn import GNN
from fedweave.nn.graph import Graph
from fedweave.nn.knn import knn_graph
from fedweave.nn.layers import GATLayer, GCNLayer, Layer, SAGELayer
from fedweave.nn.nodeformer import (
    LearnedGraph,
    NodeBatch,
    NodeFormer,
    NodeFormerLayer,
    learned_graph,
    node_batches,
    predict_streamed,
)
from fedweave.nn.sparse import SparseMatrix

__all__ = [
    "GNN",
    "Context",
    "GATLayer",
    "GCNLayer",
    "Graph",
    "Layer",
    "LearnedGraph",
    "NodeBatch",
    "NodeFormer",
    "NodeFormerLayer",
    "SAGELayer",
    "SparseMatrix",
    "knn_graph",
    "learned_graph",
    "node_batches",
    "predict_streamed",
]
