"""All that one party can see of its rows, as the columns of a standard model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from fedweave.data.aggregates import means
from fedweave.data.columns import dense
from fedweave.data.derived import derive
from fedweave.data.edges import Edges
from fedweave.data.graphs import Chemistry
from fedweave.data.node_views import Messages, encode_balanced, encode_nodes, whole
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.data.timeline import dated

_DTYPE = "float32"
_FINGERPRINT = 2048
_FEW_RELATIONS = 8
"""Up to which each relation and direction has its own mean of the neighbours."""


def _side_by_side(blocks: Sequence[Any], *, sparse: bool) -> Any:
    if sparse:
        return scipy.sparse.hstack([scipy.sparse.csr_array(block) for block in blocks], "csr", _DTYPE)
    return np.hstack([dense(block) for block in blocks], dtype=_DTYPE)


@dataclass(frozen=True)
class StandardInputs:
    own: Any
    """A numpy array or a CSR matrix. The party's rows come first, and then any further nodes."""
    neighbours: Sequence[Any] = ()
    """CSR matrices, with the weight of each row of `own` in each row's mean."""
    has_words: bool = False
    """Whether the columns are wide and sparse, and stay so."""

    @property
    def width(self) -> int:
        return self.own.shape[1] * (1 + len(self.neighbours))

    def of(self, rows: np.ndarray) -> Any:
        """The means are taken only now, so that those of a large graph are never all in memory."""
        blocks = [self.own[rows], *(means(side[rows], self.own) for side in self.neighbours)]
        return _side_by_side(blocks, sparse=self.has_words)


def table_inputs(data: PartyData, schema: Schema) -> StandardInputs:
    features = schema.features
    return StandardInputs(encode_balanced(features, data.columns, _DTYPE), has_words=features.mostly_sparse)


def molecule_inputs(data: PartyData, schema: Schema, chemistry: Chemistry) -> StandardInputs:
    columns = schema.features.encode(data.columns, _DTYPE)
    blocks = [columns, np.nan_to_num(chemistry.descriptors), chemistry.fingerprints(_FINGERPRINT)]
    return StandardInputs(_side_by_side(blocks, sparse=True))


def _graph_inputs(schema: Schema, columns: Any, summaries: np.ndarray, sides: Sequence[Any]) -> StandardInputs:
    own = _side_by_side([columns, summaries], sparse=scipy.sparse.issparse(columns))
    has_words = any(features.mostly_sparse for features in (schema.features, *schema.parts.values()))
    return StandardInputs(own, [side.astype(_DTYPE) for side in sides if side.nnz], has_words)


def _edge_summaries(edges: Edges, sides: Sequence[Any]) -> np.ndarray:
    """For each direction: the neighbours and the weight of the edges, within the party, to others, and in all."""
    cross = edges.cross
    count = edges.adjacency.shape[0]
    weight = np.ones(len(cross.own)) if cross.weight is None else cross.weight
    directions = [np.ones(len(weight), bool)] if cross.outgoing is None else [~cross.outgoing, cross.outgoing]
    columns = []
    for inside, chosen in zip(sides, directions * len(sides), strict=False):
        ends = (cross.own[chosen], cross.far[chosen])
        outside = scipy.sparse.csr_array((weight[chosen], ends), (count, len(cross.far_ids)))
        own, far = (np.column_stack([np.diff(one.indptr), one.sum(axis=1)]) for one in (inside, outside))
        columns += [own, far, own + far]
    return np.log1p(np.hstack(columns))


def node_inputs(data: PartyData, schema: Schema) -> StandardInputs:
    """Of a graph that is no more than its rows and their edges."""
    adjacency = scipy.sparse.csr_array(data.edges.adjacency)
    sides = [adjacency, adjacency.T.tocsr()] if data.keys.directed else [adjacency]
    columns = encode_balanced(schema.features, data.columns, _DTYPE)
    return _graph_inputs(schema, columns, _edge_summaries(data.edges, sides), sides)


def network_inputs(data: PartyData, schema: Schema) -> StandardInputs:
    """Of a graph with types, times or counterparties. No node sees anything later than itself."""
    network = data.content.network
    everything = whole(data, schema)
    messages: Messages = everything.content
    count = len(messages.network.ids)
    edges = dated(network.edges, network.time)
    numbers = {} if edges.weight is None else {"weight": edges.weight}
    derived = derive(edges, numbers, len(network.ids), directed=data.keys.directed, horizon=network.time)
    summaries = np.zeros((count, len(derived)))
    summaries[: len(network.ids)] = np.nan_to_num(np.column_stack([one.values for one in derived.values()]))
    relations = np.unique(messages.relation)
    groups = [messages.relation == one for one in relations] if len(relations) <= _FEW_RELATIONS else [slice(None)]
    sides = [
        scipy.sparse.csr_array((messages.weight[one], (messages.target[one], messages.source[one])), (count, count))
        for one in groups
    ]
    columns = encode_nodes(everything.parts, messages.network, schema, _DTYPE, data.columns)
    return _graph_inputs(schema, columns, summaries, sides)
