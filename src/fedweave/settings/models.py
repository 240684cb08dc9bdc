"""The networks that several features build, by the name that a job gives them."""

from typing import NamedTuple

from fedweave.settings.keys import NODEFORMER, Keys, dotted


class Network(NamedTuple):
    code: str
    """Its class under `fedweave`, as `module:Class`."""
    keys: Keys = frozenset()
    """Those that it reads beyond its size and its dropout."""
    reads_edges: bool = True
    """It passes messages along them, which `privacy.cross_edges` can extend to other parties."""
    attends: bool = False
    """Each node attends to all others, so that a party without labels has a part in the gradient too."""
    takes_batches: bool = False
    """It can train on some of a graph's nodes at a time."""
    splits_width: bool = False
    """Its heads divide `model.hidden` among them."""
    relational: bool = False
    """It tells the relations apart."""
    derives: bool = False
    """It gets the features derived from the edges unless the job says otherwise, whatever columns the nodes have."""


_ROOT = dotted(model="root_weight")

GRAPH_NETWORKS = {
    "gcn": Network("core.graph_networks:GCN", _ROOT),
    "sage": Network("core.graph_networks:GraphSAGE", _ROOT | dotted(model="aggregator fanout"), takes_batches=True),
    "gat": Network("core.graph_networks:GAT", _ROOT | dotted(model="heads"), splits_width=True),
    "gin": Network("core.graph_networks:GIN", _ROOT),
    "mlp": Network("core.graph_networks:NodeMLP", _ROOT, reads_edges=False),
    "nodeformer": Network(
        "core.graph_networks:AllPairs", NODEFORMER | dotted(model="heads"), attends=True, takes_batches=True
    ),
}

RELATIONAL_NETWORKS = {"rgcn": Network("", dotted(model="bases"), relational=True)}
"""Each feature builds its own, since their relations differ."""

OTHER = Network("")
"""Stands for a feature's own model, or a user's."""
