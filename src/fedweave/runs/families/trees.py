"""Tables, on which boosted trees are grown in place of a network."""

from typing import Any

from torch import nn

from fedweave.data.schema import Schema
from fedweave.errors import InputError
from fedweave.protocols.horizontal.boosting import Boosting
from fedweave.protocols.horizontal.method import Method
from fedweave.runs.families.rows import Rows
from fedweave.tasks import Task


class Trees(Rows):
    @property
    def method(self) -> Method:
        return Boosting()

    def defaults(self, schema: Schema, task: Task, train_rows: int) -> dict[str, Any]:
        return {
            "model.depth": 5,
            "model.bins": 64,
            "model.leaf_rows": min(20, max(5, train_rows // 20)),
            "model.l2": 10.0,
            "training.learning_rate": 0.1,
        }

    def build(self, schema: Schema, task: Task, width: int) -> nn.Module:
        raise InputError('model.name: "boosted-trees" is no network, and this needs one; use "linear" or "mlp"')
