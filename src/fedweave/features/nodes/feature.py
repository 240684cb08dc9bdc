"""Node classification and regression."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from fedweave.core import network_advice, node_models
from fedweave.core.feature import Feature
from fedweave.core.method import Method
from fedweave.core.network_partition import COPIED, among_first, deal_network
from fedweave.core.partition import Partition, Partitioner, label_strata
from fedweave.data.derived import is_derived
from fedweave.data.layout import Layout, Summary
from fedweave.data.network import read_network
from fedweave.data.network_pooling import with_pooled_graph
from fedweave.data.node_graph import LABELLED_TYPE, read_node_graph
from fedweave.data.node_views import relation_count
from fedweave.data.party import Known, PartyData
from fedweave.data.pooling import Holders, pooled_adjacency
from fedweave.data.schema import Schema
from fedweave.data.tables import Table
from fedweave.data.timeline import start_keys
from fedweave.errors import Problems
from fedweave.features.nodes.networks import NetworkMethod
from fedweave.features.nodes.node_methods import node_method
from fedweave.nn import GNN, Layer
from fedweave.nn.relational import RelationalLayer
from fedweave.settings.networks import beyond_plain
from fedweave.settings.tables import Party
from fedweave.store.result import Counts
from fedweave.tasks import Task

_BASES = 8


class Nodes(Feature):
    unit = "nodes"

    @property
    def method(self) -> Method:
        return NetworkMethod() if beyond_plain(self.job) else node_method(self.job)

    def read(
        self,
        name: str,
        keys: Party,
        tables: dict[str, Table],
        problems: Problems,
        known: Known | None,
        *,
        labelled: bool,
    ) -> PartyData | None:
        return read_node_graph(self.job, name, keys, tables, problems, known, labelled=labelled)

    def try_own_model(self) -> None:
        node_models.try_own_model(
            self.job.model, weighted=any(self.job.party(name).weight for name in self.job.parties)
        )

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(network_advice.with_given_columns(parties), summaries, layout)
        yield from network_advice.about_networks(parties, layout)
        if not (layout.numbers or layout.categories or layout.listed or layout.parts):
            yield "no feature column is left, so the model sees the shape of the graph alone"
        elif layout.numbers and all(map(is_derived, layout.numbers)) and not (layout.categories or layout.listed):
            yield "no feature column is left in the node table, so the features are derived from the edges"
        if self.job.model.name == "nodeformer" and any(data.keys.weight for data in parties.values()):
            yield "data.weight: NodeFormer sees only whether an edge is there, and not its weight"

    def counts(self, data: PartyData) -> Counts:
        counts = super().counts(data)
        if data.content is None:
            return counts
        edges = data.content.network.edges
        return counts.model_copy(update={"edges": int(np.sum((edges.source >= 0) & (edges.target >= 0)))})

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        defaults = node_models.node_defaults(self.job, schema.features, train_rows / task.width)
        return defaults | ({"model.bases": _BASES} if self.job.model.name == "rgcn" else {})

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        model = self.job.model
        if model.name != "rgcn":
            return node_models.build_model(self.job, task.width, width)
        relations = relation_count(schema, directed=self.job.party(next(iter(self.job.parties))).directed)
        # The first layer brings the types' columns to one width, which every relation's weight then shares.
        widths = [*[model.hidden] * (model.layers - 1), task.width]
        layers = [
            Layer(width, model.hidden),
            *(RelationalLayer(model.hidden, one, relations, model.bases) for one in widths),
        ]
        return GNN(layers, dropout=model.dropout or 0.0, input_dropout=model.input_dropout or 0.0)

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        whole = super().pool(parties, matches)
        if beyond_plain(self.job):
            return with_pooled_graph(whole, parties)
        return replace(whole, edges=replace(whole.edges, adjacency=pooled_adjacency(parties, matches)))

    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        """The labelled type is dealt out. A party gets those nodes of the other types that its edges touch."""
        kind = data.facts.get(LABELLED_TYPE, "")
        count = len(data.ids)
        network = read_network(data.name, data.keys, tables, [data.name], Problems(), first=kind)
        table = network.types[kind].table
        is_projected = network.typed and partitioner.by == "louvain"
        assert table is not None
        adjacency = among_first(network, count) if is_projected else data.edges.adjacency
        owner, names = partitioner.deal(table, label_strata(data), adjacency)
        owner = np.append(owner, np.full(len(network.ids) - count, COPIED))
        shares = deal_network(network, tables, data.keys, owner, names, owner_column=partitioner.owner_column)
        keys = {"label_type": kind} if kind else {}
        keys |= start_keys(data.content.starts) if data.content and data.content.starts else {}
        return replace(shares, data_keys=shares.data_keys | keys)
