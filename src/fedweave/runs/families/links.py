"""Link prediction, and the completion of knowledge graphs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from torch import nn

from fedweave.data.layout import Layout, Summary
from fedweave.data.link_rows import read_links
from fedweave.data.network import NODE_TYPES, RELATIONS
from fedweave.data.pair_rows import PairReader
from fedweave.data.pairs import ASKED, NON_EDGE, pairs_of
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.nn.pairs import LinkScorer
from fedweave.protocols.horizontal.links import FINGERPRINT, POPULARITY, LinkMethod, featureless
from fedweave.protocols.horizontal.method import Method
from fedweave.protocols.horizontal.pairs import counts_width
from fedweave.runs.evaluation import Measured
from fedweave.runs.families.pairs import PairFamily
from fedweave.runs.finished import Finished
from fedweave.store.model import StoredModel
from fedweave.tasks import Task
from fedweave.tasks.links import Links

_MANY_NODES = 100_000


class LinkPrediction(PairFamily):
    @property
    def method(self) -> Method:
        return LinkMethod()

    def rows(self, reader: PairReader, *, labelled: bool) -> PartyData:
        data, keys = read_links(reader, labelled=labelled), reader.keys
        if self.job.model.suggestions and (count := len(reader.network.ids)) > _MANY_NODES:
            reader.problems.warn(
                f"suggestions score all pairs of the {count:,} nodes of {data.name}; "
                "set model.suggestions = 0 to skip them"
            )
        for table in (table for table in reader.edge_tables if keys.label[0] in table.columns and labelled):
            reader.problems.warn(
                f"{table.name}: every row is taken for a link, whatever its {keys.label[0]!r}; remove any that is "
                'none, or use task = "edge-classification"'
            )
        return data

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(parties, summaries, layout)
        if not any(sizes.val for sizes in layout.sizes.values()):
            yield "there are no validation links, so every round is run and the last one is kept"

    def task(self, schema: Schema) -> Task:
        typed = len(schema.facts[RELATIONS]) > 1 or schema.facts[NODE_TYPES] != [""] or bool(self.keys.edge_type)
        return Links(self.job.training, typed=typed)

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        directed = self.keys.directed
        encoder = self.encoder(
            schema, counts_width(schema, directed=directed) + FINGERPRINT * bool(featureless(schema))
        )
        return LinkScorer(encoder, self.job.model.hidden, len(schema.facts[RELATIONS]), directed=directed)

    def measure(self, run: Finished) -> Measured:
        """Adds the ranking by popularity among all parties' links, where they were pooled."""
        found = super().measure(run)
        if "pooled" not in run.scores:
            return found
        (fit,), other = run.baselines["pooled"].values(), replace(run, scores={})
        other.scores = {"pooled": self.unpool(run.parties, self.pool(run.parties, {}), fit.variants[POPULARITY])}
        overall = self.test_rows(other)[1].metrics(run.ending.recipe.task)["pooled"]
        return replace(found, details=found.details | {"pairs": found.details["pairs"] | {"popularity": overall}})

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        role = pairs_of(data).marks.role
        linked = pa.array((role != NON_EDGE).astype(int), mask=role == ASKED)
        return {**super().columns(task, model, data, scores), "linked": linked}
