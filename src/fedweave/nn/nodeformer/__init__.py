"""NodeFormer: every node attends to every other, in linear time.

Wu et al., "NodeFormer: A Scalable Graph Structure Learning Transformer for Node Classification",
NeurIPS 2022. `literal.py` states the formulas; the other modules compute the same numbers cheaply.
"""

from fedweave.nn.nodeformer.chunks import LearnedGraph, NodeBatch, learned_graph, node_batches, predict_streamed
from fedweave.nn.nodeformer.layer import NodeFormerLayer
from fedweave.nn.nodeformer.model import NodeFormer

__all__ = [
    "LearnedGraph",
    "NodeBatch",
    "NodeFormer",
    "NodeFormerLayer",
    "learned_graph",
    "node_batches",
    "predict_streamed",
]
