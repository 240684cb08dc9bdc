"""Networks for tables, pictures and texts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from fedweave.core.roles import Roles
from fedweave.core.row_feature import Rows
from fedweave.core.row_inputs import RowRoles
from fedweave.data.layout import Layout, Summary
from fedweave.data.party import PartyData
from fedweave.data.pooling import Holders, stack
from fedweave.data.schema import Schema
from fedweave.data.statistics import agree_schema
from fedweave.features.rows import model as row_models
from fedweave.features.rows.architectures import OWNERS, ArchitectureRoles
from fedweave.own_code import imported
from fedweave.settings import dp
from fedweave.tasks import Task


class RowNetworks(Rows):
    @property
    def roles(self) -> Roles:
        return ArchitectureRoles() if self.job.model.architectures else RowRoles()

    def try_own_model(self) -> None:
        imported(self.job.model.name)

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        if not self.job.model.built_in:  # What a user's model must take is known only now.
            row_models.try_own_model(self.job, schema, task.width)
        return row_models.row_defaults(self.job, train_rows)

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        return row_models.build_model(self.job, schema, task.width)

    def private_defaults(self, train_rows: int) -> dict[str, Any]:
        return dp.sgd_defaults(self.job, train_rows, row_models.network_of(self.job).private_rate)

    def advice(
        self, parties: Mapping[str, PartyData], summaries: Mapping[str, Summary], layout: Layout
    ) -> Iterator[str]:
        if not self.job.model.built_in:
            schema = agree_schema(stack(list(parties.values())), layout, lambda _: np.asarray)
            row_models.try_own_model(self.job, schema, self.task(schema).width)
        yield from super().advice(parties, summaries, layout)

    def pool(self, parties: Mapping[str, PartyData], matches: Mapping[str, Holders]) -> PartyData:
        whole = super().pool(parties, matches)
        if self.job.model.architectures:
            whole = replace(whole, facts={OWNERS: {name: len(data.ids) for name, data in parties.items()}})
        return whole
