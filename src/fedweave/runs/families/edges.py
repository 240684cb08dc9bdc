"""Edge classification."""

from collections.abc import Iterator, Mapping

from torch import nn

from fedweave.data.layout import Layout, Summary
from fedweave.data.pair_rows import PairReader, read_labelled_edges
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.nn.pairs import EdgeClassifier
from fedweave.protocols.horizontal.edges import EdgeMethod, input_widths
from fedweave.protocols.horizontal.method import Method
from fedweave.runs import advice
from fedweave.runs.families.pairs import PairFamily
from fedweave.tasks import Task


class EdgeClassification(PairFamily):
    @property
    def method(self) -> Method:
        return EdgeMethod()

    def rows(self, reader: PairReader, *, labelled: bool) -> PartyData:
        return read_labelled_edges(reader, labelled=labelled)

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from advice.about_columns(self.job, parties, summaries, layout)
        yield from advice.about_labels(parties, layout)
        yield from super().advice(parties, summaries, layout)

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        (of_node, of_edge), model = input_widths(self.job, schema), self.job.model
        encoder, directed = self.encoder(schema, of_node), self.keys.directed
        return EdgeClassifier(encoder, model.hidden, of_edge, task.width, directed=directed, rate=model.dropout or 0.0)
