"""A graph hypernetwork (Litany et al., 2022): one GNN makes the weights of networks of different architectures.

A network's graph has a node for each parameter tensor, and an edge to it from each tensor that was used just
before. The GNN turns a node into coefficients, and a linear decoder turns those into weights. The paper has a
decoder for each exact shape; here, as in Knyazev et al. (2021), tensors of one kind share a decoder whose output
is cut to size, so that networks of different widths also learn from each other.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_DEPTHS = 16
_WIDTH = 32
_SCALE = 0.05
"""Of a decoder's entries: about that of plain weights, so that the usual learning rates hold."""


@dataclass(frozen=True)
class Node:
    name: str
    """Of the parameter."""
    kind: str
    """Its layer's class, its own name in that layer, its kernel, and whether the layer is the first or the last."""
    shape: torch.Size
    depth: int
    sources: frozenset[str]
    mean: float
    deviation: float
    """These two are the layer's own idea of a good start."""


def _sources(output: Tensor, layers: Mapping[int, str]) -> dict[str, set[str]]:
    """For each layer, those whose outputs it takes, read off autograd's graph. `layers` is by a parameter's id."""
    found: dict[str, set[str]] = {}
    carries: dict[Any, tuple[set[str], set[str]]] = {None: (set(), set())}
    pending: list[Any] = [output.grad_fn]
    while pending:
        step = pending.pop()
        before = [one for one, _ in step.next_functions]
        waiting = [one for one in before if one not in carries]
        if waiting:
            pending += [step, *waiting]
            continue
        # A step carries bare weights, not yet applied to anything, or the output of some layers.
        bare, outputs = (set().union(*(carries[one][part] for one in before)) for part in (0, 1))
        if id(getattr(step, "variable", None)) in layers:
            bare = {layers[id(step.variable)]}
        elif bare and (outputs or len(before) > 1 or "Embedding" in step.name()):
            for layer in bare:
                found.setdefault(layer, set()).update(outputs - bare)
            outputs = bare
            bare = set()
        carries[step] = bare, outputs
    return found


def describe(network: nn.Module, batch: Sequence[Any], names: Sequence[str]) -> list[Node]:
    """The graph of the parameters with these names, from one pass over a made-up batch."""
    tensors = {name: network.get_parameter(name) for name in names}
    layers = {name: name.rpartition(".")[0] for name in names}
    sources = _sources(network.eval()(*batch), {id(tensors[name]): layers[name] for name in names})
    network.train()
    depths: dict[str, int] = {}
    for layer, before in sources.items():
        depths[layer] = 1 + max((depths[one] for one in before if one in depths), default=-1)
    used = {one for before in sources.values() for one in before}

    def node(name: str, tensor: Tensor) -> Node:
        layer = layers[name]
        depth = depths.get(layers[name], 0)
        place = ("first" if depth == 0 else "") + ("" if layer in used else "last")
        kind = f"{type(network.get_submodule(layer)).__name__} {name.rpartition('.')[2]} {tensor.dim()}"
        inputs = frozenset(other for other in names if layers[other] in sources.get(layer, ()))
        if tensor.dim() > 1:
            fan_in = tensor[0].numel()
            start = 0.0, 1.0 if "Embedding" in kind else (3 * fan_in) ** -0.5
        else:
            start = round(tensor.mean().item()) if tensor.min() == tensor.max() else 0.0, _SCALE
        return Node(name, f"{kind} {list(tensor.shape[2:])} {place}", tensor.shape, depth, inputs, *start)

    return [node(name, tensor.detach()) for name, tensor in tensors.items()]


class Hypernetwork(nn.Module):
    """Makes the parameters of any of these graphs, each as a mixture of `bases` tensors of its kind."""

    def __init__(self, graphs: Sequence[Sequence[Node]], bases: int) -> None:
        super().__init__()
        self.graphs = graphs
        nodes = [node for graph in graphs for node in graph]
        self.kinds = sorted({node.kind for node in nodes})
        self.decoders = nn.ParameterList()
        for kind in self.kinds:
            largest = map(max, zip(*(node.shape for node in nodes if node.kind == kind), strict=True))
            self.decoders.append(nn.Parameter(torch.randn(bases, *largest) * _SCALE))
        self.embed = nn.Parameter(torch.randn(len(self.kinds) + _DEPTHS, _WIDTH))
        self.layers = nn.ModuleList(nn.Linear(3 * _WIDTH, _WIDTH) for _ in range(2))
        self.coefficients = nn.Linear(_WIDTH, bases)
        self._inputs = [self._tensors(graph) for graph in graphs]

    def _tensors(self, graph: Sequence[Node]) -> tuple[Tensor, Tensor, Tensor]:
        """The nodes' kinds and depths, one-hot, and the matrices that average over sources and over targets."""
        places = [[self.kinds.index(node.kind), len(self.kinds) + node.depth % _DEPTHS] for node in graph]
        features = functional.one_hot(torch.tensor(places), len(self.kinds) + _DEPTHS).sum(dim=1)
        edges = torch.tensor([[float(other.name in node.sources) for other in graph] for node in graph])
        return features, functional.normalize(edges, p=1), functional.normalize(edges.T, p=1)

    def forward(self, index: int) -> dict[str, Tensor]:
        features, forward, backward = (one.to(self.embed) for one in self._inputs[index])
        states = features @ self.embed
        for layer in self.layers:
            states = states + layer(torch.cat([states, forward @ states, backward @ states], dim=1)).tanh() * 0.3
        # Of length one, which keeps the weights at the scale that their layer starts with.
        mixtures = functional.normalize(self.coefficients(states))
        weights = {}
        for node, mixture in zip(self.graphs[index], mixtures, strict=True):
            decoder = self.decoders[self.kinds.index(node.kind)][:, *map(slice, node.shape)]
            weights[node.name] = torch.tensordot(mixture * (node.deviation / _SCALE), decoder, 1) + node.mean
        return weights


class Networks(nn.Module):
    """Networks of several architectures. The first argument of a call says which one."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.extra_loss: Tensor | None = None

    def weights(self, index: int) -> dict[str, Tensor]:
        """Those that take the place of the network's own."""
        return {}

    def forward(self, index: int, *inputs: Any) -> Tensor:
        network = self.networks[index]
        weights = self.weights(index)
        output = (
            torch.func.functional_call(network, weights, inputs, tie_weights=False) if weights else network(*inputs)
        )
        self.extra_loss = getattr(network, "extra_loss", None)
        return output


def _without_parameters(network: nn.Module, names: Sequence[str]) -> dict[str, str]:
    """Turns these parameters into placeholders. Returns the name of what belongs in each; a tied one has several."""
    named = {id(network.get_parameter(name)): name for name in names}
    places = {}
    for path, module in network.named_modules():
        for key, tensor in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            if id(tensor) in named:
                places[f"{path}.{key}".lstrip(".")] = named[id(tensor)]
                delattr(module, key)
                module.register_buffer(key, tensor.detach(), persistent=False)
    return places


class Generated(Networks):
    """Only the hypernetwork is shared. Buffers, and the parameters that it does not make, stay local.

    Args:
        generated: for each network, the names of the parameters to make.
    """

    def __init__(
        self, networks: Sequence[nn.Module], batch: Sequence[Any], generated: Sequence[Sequence[str]], bases: int
    ) -> None:
        super().__init__(networks)
        pairs = list(zip(networks, generated, strict=True))
        self.hypernetwork = Hypernetwork([describe(network, batch, names) for network, names in pairs], bases)
        self._places = [_without_parameters(network, names) for network, names in pairs]
        self.local_parameters = ["networks"] if self.networks.state_dict() else []

    def weights(self, index: int) -> dict[str, Tensor]:
        made = self.hypernetwork(index)
        return {place: made[name] for place, name in self._places[index].items()}
