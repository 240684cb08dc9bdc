"""NodeFormer's formulas as they are written: the tests' oracle, and the benchmark's baseline.

It reads a `NodeFormer`'s weights and random draws, and shares none of its arithmetic. It is what
a careful first version would be: linear in nodes and edges, with each sparse matrix and its
transpose built once, and everything else left to autograd.
"""

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import elu

from fedweave.nn.nodeformer.layer import NodeFormerLayer
from fedweave.nn.nodeformer.model import NodeFormer
from fedweave.nn.sparse import Features, SparseMatrix, dropout


class LiteralGraph:
    """The first-order edges with self-loops, and each order's matrix of 1/√(deg(u)·deg(v))."""

    def __init__(self, edge_index: Tensor, num_nodes: int, orders: int, dtype: torch.dtype) -> None:
        device = edge_index.device
        source, target = edge_index.cpu().numpy()
        edges = scipy.sparse.csr_array((np.ones(len(source)), (target, source)), (num_nodes, num_nodes))
        linked = (edges + scipy.sparse.eye_array(num_nodes)).sign()
        self.targets, self.sources = (torch.from_numpy(ends).long().to(device) for ends in linked.nonzero())
        self.degree = torch.from_numpy(linked.sum(1)).to(device, dtype)
        self.relations = []
        for order in range(orders):
            linked = (linked @ linked).sign() if order else linked
            scale = scipy.sparse.diags_array(linked.sum(1) ** -0.5)
            self.relations.append(SparseMatrix.from_scipy(scale @ linked @ scale, dtype, device))


def literal_forward(model: NodeFormer, x: Features, graph: LiteralGraph | None) -> tuple[Tensor, Tensor]:
    """The logits, and the term to add to the task's loss."""
    z = elu(model.norms[0](model.input(dropout(x, model.input_dropout, model.training))))
    states = [dropout(z, model.dropout, model.training)]
    edge_losses = []
    for depth, layer in enumerate(model.layers, start=1):
        out, edge_term = literal_layer(layer, states[-1], graph)
        z = model.norms[depth](out + states[-1])
        states.append(dropout(elu(z) if model.activation else z, model.dropout, model.training))
        edge_losses.append(-layer.edge_loss * edge_term)
    logits = model.output(torch.cat(states, dim=1) if model.jumping_knowledge else states[-1])
    return logits, torch.stack(edge_losses).mean()


def literal_features(layer: NodeFormerLayer, z: Tensor, projection: Tensor) -> tuple[Tensor, Tensor]:
    """q' and k', `[N, H, m]`: φ(x) = exp(Ωx - |x|²/2)/√m, each less a maximum that cancels."""
    features = []
    for linear, over in ((layer.query, (2,)), (layer.key, (0, 2))):
        x = linear(z).unflatten(1, (layer.heads, -1)) / (layer.temperature**0.5 * layer.channels**0.25)
        exponent = x @ projection.T - x.square().sum(2, keepdim=True) / 2
        features.append((exponent - exponent.detach().amax(over, keepdim=True)).exp() / len(projection) ** 0.5)
    return features[0], features[1]


def literal_layer(layer: NodeFormerLayer, z: Tensor, graph: LiteralGraph | None) -> tuple[Tensor, Tensor]:
    """The layer's output, and the mean over edges and heads of ln(π_uv)/deg(u)."""
    v = layer.value(z).unflatten(1, (layer.heads, -1))
    edge_term = z.new_zeros(())
    if layer.attention == "off":
        out = torch.zeros_like(v)
    else:
        projection, noise = layer.draw(z)
        q, k = literal_features(layer, z, projection)
        noisy = k[:, :, None] if noise is None else k[:, :, None] * (noise - noise.amax(0)).exp()[..., None]
        numerator = torch.einsum("uhm,hkmd->uhkd", q, torch.einsum("vhkm,vhd->hkmd", noisy, v))
        denominator = torch.einsum("uhm,hkm->uhk", q, noisy.sum(0))
        out = (numerator / denominator[..., None]).mean(2)
        if graph is not None and layer.training:
            pairs = (q.index_select(0, graph.targets) * k.index_select(0, graph.sources)).sum(2)
            attention = pairs / torch.einsum("uhm,hm->uh", q, k.sum(0)).index_select(0, graph.targets)
            edge_term = (attention.log() / graph.degree[graph.targets, None]).mean()
    for order, relation in enumerate([] if graph is None else graph.relations):
        strength = layer.relation_strength[order]
        strength = strength.sigmoid() if layer.bias_transform == "sigmoid" else strength
        out = out + strength[:, None] * (relation @ v.flatten(1)).view_as(v)
    return layer.output(out.flatten(1)), edge_term
