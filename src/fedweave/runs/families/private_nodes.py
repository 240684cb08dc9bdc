"""Node tasks under a guarantee for edges, nodes or records."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import nn

from fedweave.data.layout import Layout, Summary
from fedweave.data.party import PartyData
from fedweave.data.schema import Schema
from fedweave.job.topics.dp import hops
from fedweave.nn.gap import Encoder
from fedweave.protocols.horizontal.method import Method
from fedweave.protocols.horizontal.private.gap import NoisyAggregation
from fedweave.runs.families.nodes import Nodes
from fedweave.tasks import Task


class PrivateNodes(Nodes):
    @property
    def method(self) -> Method:
        return NoisyAggregation()

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(parties, summaries, layout)
        job, most = self.job, self.job.privacy.max_degree
        if hops(job) and "name" in job.model.given():
            yield f"model.name: under this privacy.unit, noisy sums over neighbours take the place of {job.model.title}"
        for name, data in parties.items() if job.privacy.unit == "node" and hops(job) else ():
            if hubs := int(np.sum(np.diff(data.edges.adjacency.indptr) > most)):
                yield (
                    f"{name}: {hubs:,} nodes have more than {most:,} edges, which the epsilon does not cover; "
                    "raise privacy.max_degree to cover them, at the price of more noise"
                )

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        words = schema.features.mostly_sparse
        return {"model.dropout": 0.5 if words else 0.1, "training.weight_decay": 5e-4 if words else 0.0}

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        return Encoder(width, self.job.model.hidden, task.width, self.job.model.dropout or 0.0)
