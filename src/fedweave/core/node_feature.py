"""What the tasks on a graph's nodes share: reading, pooling and dividing."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fedweave.core import node_models
from fedweave.core.feature import Feature
from fedweave.core.network_partition import COPIED, among_first, deal_network
from fedweave.core.partition import Partition, Partitioner, label_strata
from fedweave.data.network import read_network
from fedweave.data.network_pooling import with_pooled_graph
from fedweave.data.node_graph import LABELLED_TYPE, read_node_graph
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.pooling import Holders, pooled_adjacency
from fedweave.data.tables import Table
from fedweave.data.timeline import start_keys
from fedweave.errors import Problems
from fedweave.settings.networks import beyond_plain
from fedweave.store.result import Counts


class NodeFeature(Feature):
    unit = "nodes"

    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        return read_node_graph(self.job, files, problems, known, labelled=labelled)

    def try_own_model(self) -> None:
        node_models.try_own_model(
            self.job.model, weighted=any(self.job.party(name).weight for name in self.job.parties)
        )

    def counts(self, data: PartyData) -> Counts:
        counts = super().counts(data)
        if data.content is None:
            return counts
        edges = data.content.network.edges
        return counts.model_copy(update={"edges": int(np.sum((edges.source >= 0) & (edges.target >= 0)))})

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
