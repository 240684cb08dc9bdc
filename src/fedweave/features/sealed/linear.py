"""A linear model on features that are propagated along the edges. It is fitted with propagation and without."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from fedweave.core.sealed_roles import Fitted, Margins, OpenModel, begin_linear
from fedweave.data.columns import Columns
from fedweave.data.layout import Layout
from fedweave.data.party import PartyData
from fedweave.data.splits import TRAIN, VAL
from fedweave.data.weighing import total_mass
from fedweave.features.sealed.graph import Graph
from fedweave.features.sealed.roles import GraphRoles, later_view, notes_of
from fedweave.features.sealed.tables import NodeTables
from fedweave.mpc import Mpc, encode
from fedweave.mpc.functions import FRACTION
from fedweave.store.model import StoredModel
from fedweave.training.callbacks import Callbacks
from fedweave.training.config import TrainingConfig
from fedweave.training.sealed.linear import Inputs, Lsqr, own_targets
from fedweave.training.sealed.means import Mean
from fedweave.training.sealed.objective import SealedObjective, fixed
from fedweave.training.sealed.propagation import Propagated, SparseInputs, WithoutRare, propagated, unit_words
from fedweave.training.sealed.ranks import Ranks
from fedweave.training.sealed.sample import Sample, apportioned
from fedweave.training.sealed.shared_columns import shared_labels

_MOST_VALIDATED = 2**13
_LARGEST_SCORE = 2**10
_CONSTANT = 0.1


def _block(ranks: Ranks, columns: Columns) -> Any:
    """CSR. Ranks around their middle, words at length 1, and a constant. No row is longer than `LONGEST_ROW`."""
    dense = np.nan_to_num(ranks.of(columns).T - 0.5) * 2 / np.sqrt(max(len(ranks), 1))
    features = ranks.features
    blocks = [scipy.sparse.csr_array(dense), scipy.sparse.csr_array(np.full((columns.count, 1), _CONSTANT))]
    if features.sparse or features.listed:
        blocks.append(unit_words(features.words(columns)))
    return scipy.sparse.hstack(blocks, "csr")


def column_names(tables: NodeTables) -> list[str | None]:
    """None stands for a type's constant."""
    return [
        name for one in tables.ranks.values() for name in (*one.names, None, *one.features.sparse, *one.features.listed)
    ]


def own_features(tables: NodeTables, data: PartyData) -> Any:
    """CSR, `[the party's nodes, columns]`. Each type has its own columns."""
    widths = [len(one) + 1 + len(one.features.sparse) + len(one.features.listed) for one in tables.ranks.values()]
    starts = dict(zip(tables.ranks, np.cumsum([0, *widths]).tolist(), strict=False))
    shape = len(data.content.network.ids), sum(widths)
    matrix = scipy.sparse.csr_array(shape)
    for kind, rows, columns in tables.held(data):
        entries = _block(tables.ranks[kind], columns).tocoo()
        matrix += scipy.sparse.csr_array((entries.data, (entries.row + rows.start, entries.col + starts[kind])), shape)
    return matrix


def _inputs(
    graph: Graph, config: TrainingConfig, tables: NodeTables, data: PartyData | None, mean: Mean | None
) -> Inputs:
    """Without propagation only training rows bear on a weight, and with it all nodes do."""
    mpc = graph.mpc
    places = graph.places
    entries = None
    holders = None
    if data:
        own = own_features(tables, data)
        entries = own[np.argsort(places.slot)].tocoo()
        rows = np.flatnonzero(data.rows(TRAIN)), slice(None)
        holders = np.stack([(own[some] != 0).sum(axis=0) for some in rows[: 2 if mean else 1]])
    shape = places.count, len(column_names(tables))
    inputs: Inputs = SparseInputs(mpc, entries, shape, places.sizes, places.joined, places.by_party)
    inputs = Propagated(mpc, inputs, mean, config.model.propagation) if mean else inputs
    return WithoutRare(mpc, inputs, holders, config.privacy.min_count)


def _solver(graph: Graph, config: TrainingConfig, layout: Layout, features: Inputs, data: PartyData | None) -> Lsqr:
    mpc = graph.mpc
    places = graph.places
    outputs = SealedObjective.of(config).outputs
    train_rows = sum(sizes.train for sizes in layout.sizes.values())
    held_out = {party: sizes.model_copy(update={"train": 0}) for party, sizes in layout.sizes.items()}
    sample = Sample.of(held_out, 0, _MOST_VALIDATED, config.privacy.min_count)
    own = None
    drawn: Sequence[np.ndarray | None] = None, None, None
    if data:
        y = config.schema.labels.encode(data.labels)
        given = data.row_weights()
        train = given * data.rows(TRAIN)
        mass = total_mass(layout.sizes)
        train = apportioned(train, train.sum(), mass.train, train_rows) if mass else train
        own = own_targets(config, y, train, train_rows).reshape(2 * outputs, -1)
        own = np.pad(own, ((0, 0), (0, len(places.slot) - len(y))))
        rows, weights = sample.draw(mpc.name, config.seed, np.zeros(len(y), bool), data.rows(VAL), data.strata(), given)
        drawn = y[rows], weights, places.slot[rows]
    shared = places.share(mpc, 2 * outputs, own)
    validation = None
    if sample.val_rows:
        validation = shared_labels(mpc, config, sample, drawn[0], drawn[1]), sample.selector(mpc, places.rows, drawn[2])
    return Lsqr(mpc, config, features, mpc.mask(shared[:outputs])[0], shared[outputs:], train_rows, validation)


def _margins(graph: Graph, model: OpenModel, data: PartyData | None, mean: Mean | None) -> Margins:
    """Each party applies the weights to its own features, and only the propagation is on shares."""
    mpc = graph.mpc
    places = graph.places
    weights = model.arrays["weights"]
    own = None
    if data:
        scores = own_features(NodeTables.stored(model.schema, model.arrays), data) @ weights.T.astype(float)
        own = fixed(np.clip(scores.T, -_LARGEST_SCORE, _LARGEST_SCORE))
    steps = model.notes["steps"]
    mean = mean or (graph.mean() if steps else None)
    spread = propagated(mpc, mean, places.share(mpc, len(weights), own), steps, exact=True)
    margins = spread[:, : places.row_count] + encode(model.arrays["base"], FRACTION)[:, None]
    return Margins(margins, places.rows, places.slot[: places.rows.get(mpc.name, 0)])


class LinearRoles(GraphRoles):
    def train(
        self,
        mpc: Mpc,
        config: TrainingConfig,
        layout: Layout,
        callbacks: Callbacks,
        data: PartyData | None,
        previous: StoredModel | None,
    ) -> Fitted:
        begin_linear(callbacks, previous)
        callbacks.progress("sharing features and edges", 0, 1)
        schema = config.schema
        least = config.privacy.min_count
        tables = NodeTables.agreed(mpc, schema, layout, data, least, with_words=False)
        graph = Graph(mpc, schema, notes_of(config), data, loops=True)
        steps = config.model.propagation
        mean = graph.mean() if steps else None
        features = _inputs(graph, config, tables, data, mean)
        solution = _solver(graph, config, layout, features, data).solve(callbacks.progress)
        arrays = tables.arrays() | {"weights": solution.opened(mpc), "base": SealedObjective.of(config).base}
        model = OpenModel(schema, arrays, notes_of(config) | {"steps": steps if solution.form else 0})
        is_other, later = later_view(schema, graph, data)
        margins = _margins(graph, model, later, None if is_other else mean)
        return Fitted(model, solution.state, margins, {"steps": model.notes["steps"]})

    def margins(self, mpc: Mpc, model: OpenModel, data: PartyData | None, own_notes: Mapping[str, Any]) -> Margins:
        graph = Graph(mpc, model.schema, model.notes, data, loops=True)
        return _margins(graph, model, later_view(model.schema, graph, data)[1], None)
