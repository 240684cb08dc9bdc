"""What every model that predicts the labels of nodes, or of whole graphs, checks in its data."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow.compute as pc

from fedweave.core.advice import about_networks, with_given_columns
from fedweave.core.graph_feature import WholeGraphs
from fedweave.core.node_feature import NodeFeature
from fedweave.data.cells import as_text
from fedweave.data.derived import is_derived
from fedweave.data.layout import Layout, Summary
from fedweave.data.leakage import Copies, find_copies
from fedweave.data.molecules import scaffold_places
from fedweave.data.party import PartyData
from fedweave.data.tables import Table


class LabelledNodes(NodeFeature):
    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(with_given_columns(parties), summaries, layout)
        yield from about_networks(parties, layout)
        if not (layout.numbers or layout.categories or layout.listed or layout.parts):
            yield "no feature column is left, so the model sees the shape of the graph alone"
        elif layout.numbers and all(map(is_derived, layout.numbers)) and not (layout.categories or layout.listed):
            yield "no feature column is left in the node table, so the features are derived from the edges"

    def copies(self, parties: Mapping[str, PartyData]) -> dict[str, Copies]:
        return find_copies((data for data in parties.values() if data.labels), of_nodes=True)


class LabelledGraphs(WholeGraphs):
    def validation_lots(self, data: PartyData, tables: Mapping[str, Table]) -> np.ndarray:
        if self.job.training.split_by != "scaffold":
            return super().validation_lots(data, tables)
        smiles = pc.utf8_trim_whitespace(as_text(tables["table"], data.keys.smiles))
        return scaffold_places(smiles.to_pylist(), self.job.seed)

    def copies(self, parties: Mapping[str, PartyData]) -> dict[str, Copies]:
        return find_copies(data for data in parties.values() if data.labels)
