"""Node classification and regression."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from torch import nn

from fedweave.data import cells
from fedweave.data.columns import listed_node_columns
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import Known, PartyData
from fedweave.data.pooling import Holders, pooled_adjacency
from fedweave.data.rows import read_party
from fedweave.data.schema import Schema
from fedweave.data.tables import Table
from fedweave.errors import Problems
from fedweave.job import Party
from fedweave.protocols.horizontal.method import Method
from fedweave.protocols.horizontal.nodes import NodeMethod
from fedweave.runs import models
from fedweave.runs.dealing import Dealer, Shares, label_strata
from fedweave.runs.families.base import Family
from fedweave.tasks import Task


def _holders(tables: Mapping[str, Table], data: PartyData, owner: np.ndarray) -> dict[str, list[np.ndarray]]:
    """By table, for each column that names a node, the party of that node in each row, or -1."""
    keys = data.keys
    id_columns = {"nodes": [keys.id], "edges": [keys.source, keys.target], "labels": [keys.id]}
    if "features" in tables:
        id_columns["features"] = [listed_node_columns(tables["features"], keys)]

    def party_of(key: str, columns: list[str]) -> np.ndarray:
        ids, _ = cells.as_ids(tables[key], columns, key)
        return np.append(owner, -1)[cells.positions(ids, data.ids)]

    return {key: [party_of(key, columns) for columns in id_columns[key]] for key in tables}


def _part(table: Table, ends: list[np.ndarray], party: int, names: list[str], owner_column: str | None) -> pa.Table:
    """The rows that name one of a party's nodes. Edges get the `owner_column`, if there is one."""
    rows = np.flatnonzero(np.any([end == party for end in ends], axis=0))
    part = table.arrow.take(rows)
    if owner_column is None or len(ends) == 1:
        return part
    source, target = (end[rows] for end in ends)
    far = np.where(source == party, target, source)
    return part.append_column(owner_column, pa.array(["", *names]).take(far + 1))


class Nodes(Family):
    unit = "nodes"

    @property
    def method(self) -> Method:
        return NodeMethod()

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
        return read_party(self.job, name, keys, tables, problems, known.kinds if known else None, labelled=labelled)

    def try_own_model(self) -> None:
        models.try_own_model(self.job.model, weighted=any(self.job.party(name).weight for name in self.job.parties))

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        yield from super().advice(parties, summaries, layout)
        if not (layout.numbers or layout.categories or layout.listed):
            yield "no feature column is left, so the model sees the shape of the graph alone"
        if self.job.model.name == "nodeformer" and any(data.keys.weight for data in parties.values()):
            yield "data.weight: NodeFormer sees only whether an edge is there, and not its weight"

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return models.node_defaults(self.job, schema.features, train_rows / task.width)

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        return models.build_model(self.job, task.width, width)

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        whole = super().pool(parties, matches)
        return replace(whole, edges=replace(whole.edges, adjacency=pooled_adjacency(parties, matches)))

    def divide(self, data: PartyData, tables: Mapping[str, Table], dealer: Dealer) -> Shares:
        owner, names = dealer.deal(tables["nodes"], label_strata(data), data.edges.adjacency)
        holders, column = _holders(tables, data, owner), None
        if dealer.owner_column and "edges" in tables:
            column = "owner"
            while column in tables["edges"].columns:
                column += "_"
        source, target = holders.get("edges", np.zeros((2, 0), int))
        return Shares(
            rows=dict(zip(names, np.bincount(owner, minlength=len(names)).tolist(), strict=True)),
            tables=lambda party: {key: _part(one, holders[key], party, names, column) for key, one in tables.items()},
            data_keys={"owner": column},
            edges=int(np.sum((source >= 0) | (target >= 0))),
            cut_edges=int(np.sum((source != target) & (source >= 0) & (target >= 0))),
        )
