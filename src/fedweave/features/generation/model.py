"""A graph as a sequence of decisions, and the network that makes them.

Nodes are added in breadth-first order, as in GraphRNN (You et al., 2018). A new node is offered to
each earlier node that may still get neighbours, and takes an edge of some kind or none. Then it is
given its own kind. One that took no edge starts another component, or ends the graph.

In place of a recurrent state, each decision sees what has been drawn: degrees, kinds and distances.
Distances let rings close at the right size.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from fedweave.nn.sparse import dropout

EDGE, KIND, KIND_OR_END = range(3)
"""What a decision is about."""
_FAR = 8
_SIZES = np.array([1, 2, 3, 5, 7, 9, 11, 13, 15, 17, 20, 23, 26, 30, 36, 48, 64, 128])
_LEVELS = np.array([1, 2, 3, 4, 6, 9, 13])

Choose = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From the graphs that are to decide, their features and the decisions' forms, to a choice for each."""


@dataclass(frozen=True)
class Alphabet:
    """A choice is 0 for no edge, then each kind of edge, then each kind of node, and last the end."""

    node_kinds: int
    edge_kinds: int

    @property
    def first_node(self) -> int:
        return 1 + self.edge_kinds

    @property
    def end(self) -> int:
        return self.first_node + self.node_kinds

    def allowed(self) -> np.ndarray:
        """`[3, num_choices]`, by the form of the decision."""
        choices = np.arange(self.end + 1)
        kinds = choices >= self.first_node
        return np.stack([~kinds, kinds & (choices < self.end), kinds])


def _at_least(counts: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return (counts[..., None] >= levels).reshape(len(counts), -1)


class Growth:
    """Many graphs drawn at once. Training and sampling differ only in who chooses."""

    def __init__(self, alphabet: Alphabet, count: int, capacity: int) -> None:
        self.alphabet = alphabet
        self.capacity = capacity
        slots = capacity + 1
        self.sizes, self.offered, self.first_open = (np.zeros(count, int) for _ in range(3))
        """The new node is number `sizes`. It is being offered to node `offered`."""
        self.kinds = np.zeros((count, slots, alphabet.node_kinds), np.int16)
        self.neighbours = np.zeros_like(self.kinds)
        self.degrees = np.zeros((count, slots, alphabet.edge_kinds), np.int16)
        self.edges = np.zeros((count, slots, slots), np.int16)
        """The choice that was made for each pair, below the diagonal."""
        self.distances = np.full((count, slots, slots), _FAR, np.int8)
        self.distances[:, np.arange(slots), np.arange(slots)] = 0
        self.totals = np.zeros((count, alphabet.end + 1), int)
        self.growing = np.ones(count, bool)

    def _described(self, graphs: np.ndarray, nodes: np.ndarray) -> list[np.ndarray]:
        degrees = self.degrees[graphs, nodes]
        return [
            self.kinds[graphs, nodes] > 0,
            _at_least(degrees, _LEVELS[:3]),
            _at_least(degrees.sum(axis=1), _LEVELS),
            _at_least(self.neighbours[graphs, nodes], _LEVELS[:2]),
        ]

    def features(self, graphs: np.ndarray) -> np.ndarray:
        """Of the next decision of each of these graphs, as zeros and ones."""
        new = self.sizes[graphs]
        offered = self.offered[graphs]
        totals = self.totals[graphs]
        nodes = np.arange(new.max() + 1)
        steps = np.arange(1, _FAR + 1)
        still_open = (nodes > offered[:, None]) & (nodes < new[:, None])
        to_open = np.where(still_open, self.distances[graphs, offered, : len(nodes)], 0)
        cycles = totals[:, 1 : self.alphabet.first_node].sum(axis=1) - new + 1
        columns = [
            *self._described(graphs, new),
            *self._described(graphs, offered),
            *self._described(graphs, np.minimum(offered + 1, new)),
            self.distances[graphs, new, offered][:, None] == steps,
            (to_open[:, :, None] == steps).any(axis=1),
            _at_least(new - offered, _LEVELS),
            _at_least(offered - self.first_open[graphs], _LEVELS[:3]),
            _at_least(new, _SIZES),
            _at_least(cycles, _LEVELS),
            _at_least(totals[:, 1:-1], _LEVELS[::2]),
        ]
        return np.hstack(columns)

    def _link(self, graphs: np.ndarray, choices: np.ndarray) -> None:
        new = self.sizes[graphs]
        old = self.offered[graphs]
        # Breadth first, no later node has a neighbour before this one's first.
        first = ~self.degrees[graphs, new].any(axis=1)
        self.first_open[graphs[first]] = old[first]
        self.edges[graphs, new, old] = choices
        self.degrees[graphs, new, choices - 1] += 1
        self.degrees[graphs, old, choices - 1] += 1
        self.neighbours[graphs, new] += self.kinds[graphs, old]
        self.distances[graphs, new] = np.minimum(self.distances[graphs, new], self.distances[graphs, old] + 1)

    def _place(self, graphs: np.ndarray, kinds: np.ndarray) -> None:
        new = self.sizes[graphs]
        used = self.sizes[graphs].max(initial=0) + 1
        self.kinds[graphs, new, kinds] = 1
        self.neighbours[graphs, :, kinds] += self.edges[graphs, new] > 0
        reach = self.distances[graphs, new, :used]
        through = reach[:, :, None] + reach[:, None, :]
        self.distances[graphs, :used, :used] = np.minimum(self.distances[graphs, :used, :used], through)
        alone = ~self.degrees[graphs, new].any(axis=1)
        self.first_open[graphs[alone]] = new[alone]
        self.sizes[graphs] += 1
        self.offered[graphs] = self.first_open[graphs]

    def run(self, choose: Choose) -> None:
        alphabet = self.alphabet
        while len(graphs := np.flatnonzero(self.growing & (self.sizes < self.capacity))):
            new = self.sizes[graphs]
            may_end = ~self.degrees[graphs, new].any(axis=1) & (new > 0)
            forms = np.where(self.offered[graphs] < new, EDGE, np.where(may_end, KIND_OR_END, KIND))
            choices = choose(graphs, self.features(graphs), forms)
            linked = (forms == EDGE) & (choices > 0)
            placed = (forms != EDGE) & (choices < alphabet.end)
            self._link(graphs[linked], choices[linked])
            self.offered[graphs[forms == EDGE]] += 1
            self._place(graphs[placed], choices[placed] - alphabet.first_node)
            self.totals[graphs, choices] += 1
            self.growing[graphs[choices == alphabet.end]] = False


def breadth_first(adjacency: np.ndarray) -> list[int]:
    """The nodes from the first on, with each one's neighbours in their own order."""
    order: dict[int, None] = {}
    for root in range(len(adjacency)):
        queue = [root] if root not in order else []
        order[root] = None
        for node in queue:
            found = [other for other in np.flatnonzero(adjacency[node]).tolist() if other not in order]
            order |= dict.fromkeys(found)
            queue += found
    return list(order)


def decisions(alphabet: Alphabet, graphs: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, ...]:
    """What draws these graphs: how many decisions each takes, and their features, forms and choices.

    Args:
        graphs: each one's kinds of nodes, and its adjacency with 1 + the kind of each edge, in breadth-first order.
    """
    growth = Growth(alphabet, len(graphs), max(len(kinds) for kinds, _ in graphs) + 1)
    nodes = np.full(growth.edges.shape[:2], alphabet.end)
    edges = np.zeros_like(growth.edges)
    for index, (kinds, adjacency) in enumerate(graphs):
        nodes[index, : len(kinds)] = kinds + alphabet.first_node
        edges[index, : len(kinds), : len(kinds)] = adjacency
    log = []

    def choose(which: np.ndarray, features: np.ndarray, forms: np.ndarray) -> np.ndarray:
        new = growth.sizes[which]
        choices = np.where(forms == EDGE, edges[which, new, growth.offered[which]], nodes[which, new])
        log.append((which, np.packbits(features, axis=1), forms.astype(np.int8), choices.astype(np.int16)))
        return choices

    growth.run(choose)
    owners, *rest = map(np.concatenate, zip(*log, strict=True))
    order = np.argsort(owners, kind="stable")
    return np.bincount(owners), *(part[order] for part in rest)


class Generator(nn.Module):
    """A perceptron that scores the choices of one decision."""

    allowed: Tensor

    def __init__(self, alphabet: Alphabet, hidden: int, layers: int, rate: float) -> None:
        super().__init__()
        self.alphabet = alphabet
        self.rate = rate
        self.width = Growth(alphabet, 1, 1).features(np.zeros(1, int)).shape[1]
        self.layers = nn.ModuleList(nn.Linear(hidden if depth else self.width, hidden) for depth in range(layers))
        self.output = nn.Linear(hidden, alphabet.end + 1)
        self.register_buffer("allowed", torch.from_numpy(alphabet.allowed()), persistent=False)

    def log_probabilities(self, features: Tensor, forms: Tensor) -> Tensor:
        h = features[:, : self.width]
        for layer in self.layers:
            h = dropout(layer(h).relu(), self.rate, self.training)
        return self.output(h).masked_fill(~self.allowed[forms], -torch.inf).log_softmax(dim=1)

    def forward(self, features: Tensor, forms: Tensor, choices: Tensor, owners: Tensor, count: int) -> Tensor:
        """`[count, 1]`: the negative log-likelihood of each graph, whose decisions `owners` marks."""
        chosen = self.log_probabilities(features, forms).gather(1, choices[:, None])
        return chosen.new_zeros(count, 1).index_add(0, owners, -chosen)

    @torch.no_grad()
    def sample(self, count: int, capacity: int, rng: np.random.Generator, never: Sequence[int] = ()) -> Growth:
        """`never` lists choices that are not to be made."""

        def choose(_: np.ndarray, features: np.ndarray, forms: np.ndarray) -> np.ndarray:
            like = self.output.weight
            logits = self.log_probabilities(
                torch.from_numpy(features).to(like), torch.from_numpy(forms).to(like.device)
            )
            logits[:, list(never)] = -torch.inf
            return (logits.cpu().numpy() + rng.gumbel(size=logits.shape)).argmax(axis=1)

        self.eval()
        growth = Growth(self.alphabet, count, capacity)
        growth.run(choose)
        return growth
