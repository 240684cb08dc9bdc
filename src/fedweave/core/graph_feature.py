"""What the tasks on whole graphs share: reading, pooling and dividing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fedweave.core import advice
from fedweave.core.feature import Feature, columns_with_gaps
from fedweave.core.partition import Partition, Partitioner, label_strata
from fedweave.core.standard_inputs import StandardInputs, molecule_inputs
from fedweave.data.cells import Words
from fedweave.data.collection import FORM, MOLECULES, open_collection, pooled, read_collection, with_molecule_ids
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import Known, PartyData, PartyFiles
from fedweave.data.pooling import Holders
from fedweave.data.rdkit_release import rdkit_facts
from fedweave.data.schema import Schema
from fedweave.data.tables import Table
from fedweave.errors import Problems
from fedweave.settings.graphs import has_molecules
from fedweave.store.model import StoredModel
from fedweave.store.result import Counts
from fedweave.tasks import Task


def _strata(data: PartyData) -> np.ndarray:
    """With several labels, each row goes by the rarest class that it has. Without any, by its size."""
    if not data.labels:
        return label_strata(replace(data, labels=[data.content.graphs.sizes.astype(float)]))
    columns = [label for label in data.labels if isinstance(label, Words)]
    if len(columns) < 2:
        return label_strata(data)
    shares = np.array([label.translate(label.counts() / max(label.counts().sum(), 1), np.inf) for label in columns])
    return np.where(shares.min(axis=0) < 0.5, shares.argmin(axis=0), -1)


class WholeGraphs(Feature):
    unit = "graphs"

    @property
    def max_nodes(self) -> int | None:
        """The limit of a feature that generates graphs, and so reads them as kinds of nodes and edges."""
        return None

    def open(self, name: str, problems: Problems) -> PartyFiles:
        return open_collection(self.job, name, problems)

    def read(self, files: PartyFiles, problems: Problems, known: Known | None, *, labelled: bool) -> PartyData | None:
        data = read_collection(self.job, files, problems, known, labelled=labelled, max_nodes=self.max_nodes)
        if data is None or data.facts[FORM] != MOLECULES:
            return data
        of_rdkit = rdkit_facts(self.job, known.facts if known else {}, skeletons=self.max_nodes is not None)
        return replace(data, facts={**data.facts, **of_rdkit})

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from advice.about_columns(self.job, parties, summaries, layout)
        for part, one in layout.parts.items():
            holders = {name: replace(data, columns=data.parts[part].columns) for name, data in parties.items()}
            told = {name: summary.parts[part] for name, summary in summaries.items()}
            yield from (f"{part}: {text}" for text in advice.about_columns(self.job, holders, told, one))
        if layout.label_count:
            yield from advice.about_labels(parties, layout)

    def counts(self, data: PartyData) -> Counts:
        return super().counts(data).model_copy(update={"edges": len(data.content.graphs.ends)})

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        return pooled(list(parties.values()))

    def standard_inputs(self, data: PartyData, schema: Schema) -> StandardInputs | None:
        chemistry = data.content.chemistry
        return molecule_inputs(data, schema, chemistry) if chemistry and not data.content.own_labels else None

    def guess(self, task: Task, data: PartyData) -> np.ndarray:
        return np.where(data.content.graphs.sizes[:, None] > 0, super().guess(task, data), np.nan)

    def divide(self, data: PartyData, tables: Mapping[str, Table], partitioner: Partitioner) -> Partition:
        keys = data.keys
        graphs = data.content.graphs
        key = "table" if "table" in tables else "graphs"
        # Row numbers are written out, since each new file would count its own from 0 again.
        rows = with_molecule_ids(tables[key], keys)[0] if key == "table" else tables[key]
        owner, names = partitioner.deal(rows, _strata(data))
        owners = {key: owner}
        for part, part_rows, starts in (
            ("nodes", graphs.node_rows, graphs.node_starts),
            ("edges", graphs.edge_rows, graphs.edge_starts),
        ):
            if part in tables:
                owners[part] = np.full(len(tables[part]), -1)
                owners[part][part_rows] = np.repeat(owner, np.diff(starts))
        whole = {**tables, key: rows}
        return Partition(
            rows=dict(zip(names, np.bincount(owner, minlength=len(names)).tolist(), strict=True)),
            tables=lambda party: {name: one.arrow.filter(owners[name] == party) for name, one in whole.items()},
        )

    def unscored(self, data: PartyData, scores: np.ndarray) -> tuple[np.ndarray, str]:
        cause = "their structures do not parse" if has_molecules(self.job) else "they have no nodes"
        return super().unscored(data, scores)[0], cause

    def columns(self, task: Task, model: StoredModel, data: PartyData, scores: np.ndarray) -> Mapping[str, Any]:
        return columns_with_gaps(task, scores, data.keys.label)
