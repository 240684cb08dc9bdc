"""A network's part of the graph, from torch's own exporter."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from fedweave.errors import InputError
from fedweave.runs.exporting.graph import OPSET


class _OneInput(nn.Module):
    """Takes and gives doubles. `route` is whatever the network takes before the rows."""

    def __init__(self, network: nn.Module, route: Sequence[Any], dtype: torch.dtype) -> None:
        super().__init__()
        self.network = network
        self.route = route
        self.kind = dtype

    def forward(self, x: Tensor) -> Tensor:
        is_picture = x.dtype == torch.uint8
        x = x.permute(0, 3, 1, 2).to(self.kind).contiguous() / 255 if is_picture else x.to(self.kind)
        return self.network(*self.route, x).double()


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks are about torch's insides. What counts is that the result is checked."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def traced(network: nn.Module, route: Sequence[Any], dtype: torch.dtype, example: Tensor) -> onnx.ModelProto:
    """From encoded features as doubles, or from pixels as `uint8 [rows, height, width, channels]`, to the outputs."""
    module = _OneInput(network.cpu().requires_grad_(False), route, dtype).eval()
    shapes = ({0: torch.export.Dim("rows")},)
    try:
        with _quietly():
            program = torch.onnx.export(module, (example,), dynamic_shapes=shapes, opset_version=OPSET, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"torch cannot write this network as ONNX ({cause:.300}); a module must treat any rows alike, "
            "with no branch on their values; or use fedweave serve"
        ) from error
    assert program
    return program.model_proto
