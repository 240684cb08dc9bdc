"""Plain torch models that know nothing of parties."""

from fedweave.nn.context import Context
from fedweave.nn.gnn import GNN
from fedweave.nn.graph import Graph
from fedweave.nn.layers import GATLayer, GCNLayer, Layer, SAGELayer
from fedweave.nn.sparse import SparseMatrix

__all__ = ["GNN", "Context", "GATLayer", "GCNLayer", "Graph", "Layer", "SAGELayer", "SparseMatrix"]
