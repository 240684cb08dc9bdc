"""Each own column's part in the margin of a sealed linear model, from the weights that every party has."""

from dataclasses import replace

import numpy as np
import scipy.sparse

from fedweave.comm.link import Link
from fedweave.core.attribution.base import NEIGHBOURS, Attributing, Attribution, Output, own_columns
from fedweave.core.sealed_roles import OpenModel
from fedweave.core.whole_models import as_scored
from fedweave.data.party import PartyData
from fedweave.features.sealed.linear import LinearRoles, column_names, own_features
from fedweave.features.sealed.tables import NodeTables
from fedweave.store.model import StoredModel
from fedweave.training.config import TrainingConfig
from fedweave.training.sealed.propagation import staying


def _degrees(data: PartyData) -> np.ndarray:
    """Along the edges that the party lists."""
    network = data.content.network
    edges = network.edges
    ends = np.append(edges.source, edges.target)
    weights = np.ones(len(ends)) if edges.weight is None else np.tile(edges.weight, 2)
    return np.bincount(ends[ends >= 0], weights[ends >= 0], len(network.ids))


class AttributedLinearRoles(LinearRoles, Attributing):
    """A node's columns count as far as they stay at it, against the party's mean. What is left is its neighbours'."""

    def attribution(
        self, link: Link, config: TrainingConfig, data: PartyData, model: StoredModel, rows: np.ndarray, column: int
    ) -> Attribution:
        known = OpenModel.of(model)
        tables = NodeTables.stored(known.schema, known.arrays)
        output = Output.of(config, len(known.arrays["base"]), column)
        weights = known.arrays["weights"][output.number].astype(float)
        x = own_features(tables, as_scored(data))[: len(data.ids)]
        means = x.mean(axis=0)
        cells = own_columns(known.schema.features)
        names = [name and cells.get(name, name) for name in column_names(tables)]
        held = [place for place in np.unique(x[rows].indices) if names[place]]
        distinct, places = np.unique([str(names[place]) for place in held], return_inverse=True)
        by_name = scipy.sparse.csr_array((weights[held], (held, places)), (len(weights), len(distinct)))
        shares = staying(_degrees(data)[rows], known.notes["steps"])
        parts = ((x[rows] @ by_name).toarray() - means @ by_name) * shares[:, None]
        base = float(known.arrays["base"][output.number] + means @ weights)
        return replace(output.attribution(distinct.tolist(), parts, base), rest=NEIGHBOURS)
