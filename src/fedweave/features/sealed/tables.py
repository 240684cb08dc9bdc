"""The columns of each type of node, as ranks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from fedweave.data.aggregates import features_of
from fedweave.data.columns import Columns
from fedweave.data.layout import Layout
from fedweave.data.network import NODE_TYPES
from fedweave.data.node_graph import LABELLED_TYPE
from fedweave.data.node_views import part_name
from fedweave.data.party import Part, PartyData
from fedweave.data.schema import FeatureSchema, Schema
from fedweave.data.splits import TRAIN
from fedweave.mpc import Mpc
from fedweave.training.config import Arrays
from fedweave.training.sealed.ranks import Ranks


def labelled_kind(schema: Schema) -> str:
    return schema.facts.get(LABELLED_TYPE, "")


def _kinds(schema: Schema) -> Iterator[tuple[str, FeatureSchema]]:
    first = labelled_kind(schema)
    for kind in dict.fromkeys([first, *schema.facts.get(NODE_TYPES, ())]):
        features = features_of(schema, kind)
        if features:
            yield kind, features


def _part(schema: Schema, data: PartyData | None, kind: str) -> Part | None:
    if data is None:
        return None
    return Part(data.columns, data.rows(TRAIN)) if kind == labelled_kind(schema) else data.parts.get(part_name(kind))


@dataclass(frozen=True)
class NodeTables:
    schema: Schema
    ranks: Mapping[str, Ranks]
    """By type, the labelled one first."""

    @classmethod
    def agreed(
        cls, mpc: Mpc, schema: Schema, layout: Layout, data: PartyData | None, least: int, *, with_words: bool
    ) -> "NodeTables":
        ranks = {}
        for kind, features in _kinds(schema):
            part = _part(schema, data, kind)
            sizes = (layout if kind == labelled_kind(schema) else layout.parts[part_name(kind)]).sizes
            rows = sum(one.train for one in sizes.values())
            columns, train = (part.columns, part.train) if part else (None, None)
            ranks[kind] = Ranks.agreed(mpc, features, columns, train, rows, least, with_words=with_words)
        return cls(schema, ranks)

    @classmethod
    def stored(cls, schema: Schema, arrays: Arrays) -> "NodeTables":
        return cls(schema, {kind: Ranks.stored(features, arrays, part_name(kind)) for kind, features in _kinds(schema)})

    def arrays(self) -> Arrays:
        return {name: one for kind, ranks in self.ranks.items() for name, one in ranks.arrays(part_name(kind)).items()}

    def held(self, data: PartyData) -> Iterator[tuple[str, slice, Columns]]:
        """Each type of which the party has nodes, with their positions among its own."""
        types = data.content.network.types
        for kind in self.ranks:
            part = _part(self.schema, data, kind)
            if part and part.columns.count:
                yield kind, types[kind].rows, part.columns

    def values(self, data: PartyData) -> dict[str, np.ndarray]:
        """By type, `[columns, all the party's nodes]`. A node of another type has gaps."""
        count = len(data.content.network.ids)
        found = {kind: np.full((len(ranks), count), np.nan) for kind, ranks in self.ranks.items()}
        for kind, rows, columns in self.held(data):
            found[kind][:, rows] = self.ranks[kind].of(columns)
        return found
