"""The networks for tables, pictures and texts."""

import math

from torch import nn

from fedweave.core.row_inputs import column_width
from fedweave.data.pictures import agreed_shape
from fedweave.data.schema import Schema
from fedweave.nn.plain import CNN, MLP, SmallCNN
from fedweave.settings.base import Settings
from fedweave.settings.rows import form_of


def input_shape(job: Settings, schema: Schema) -> tuple[int, ...]:
    """Of one row. A picture's is (channels, height, width)."""
    form = form_of(job)
    if form == "images":
        height, width, channels = agreed_shape(schema.facts)
        return channels, height, width
    if form == "text":
        return ((job.model.buckets or 0) + column_width(schema.features),)
    return (schema.features.width,)


class RowMLP:
    """How one kind of network is built."""

    private_rate = 0.01
    """Adam's learning rate under DP-SGD."""

    def __init__(self, job: Settings) -> None:
        self.job = job

    def hidden(self) -> list[int]:
        return [self.job.model.hidden] * (self.job.model.layers - 1)

    def build(self, shape: tuple[int, ...], outputs: int) -> nn.Module:
        model = self.job.model
        return MLP([math.prod(shape), *self.hidden(), outputs], model.dropout or 0.0, model.input_dropout or 0.0)


class Linear(RowMLP):
    private_rate = 0.03

    def hidden(self) -> list[int]:
        return []


class Convolutional(RowMLP):
    def build(self, shape: tuple[int, ...], outputs: int) -> nn.Module:
        model = self.job.model
        channels = model.channels or 1
        if self.job.privacy.unit == "record":
            return SmallCNN(shape, outputs, channels=channels)
        return CNN(
            shape, outputs, channels=channels, layers=model.layers, hidden=model.hidden, dropout=model.dropout or 0.0
        )
