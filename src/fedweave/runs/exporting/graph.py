"""An ONNX graph in the making."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 20
ML = "ai.onnx.ml"
_ML_OPSET = 5
_IR_VERSION = 10
_INNER = "fedweave/"
"""Begins the name of each value that is neither an input nor an output."""

DOUBLE = TensorProto.DOUBLE
INT64 = TensorProto.INT64
STRING = TensorProto.STRING


class Graph:
    """A value is its name. In place of one, an operator also takes a constant: a Python float is a double."""

    def __init__(self) -> None:
        self.proto = onnx.GraphProto(name="fedweave")
        self._numbers = count()

    def _name(self) -> str:
        return f"{_INNER}{next(self._numbers)}"

    def input(self, name: str, kind: int, description: str, shape: Sequence[int] = ()) -> str:
        self.proto.input.append(helper.make_tensor_value_info(name, kind, ["rows", *shape], description))
        return name

    def output(self, name: str, kind: int, value: str) -> None:
        self.proto.node.append(helper.make_node("Identity", [value], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, kind, ["rows"]))

    def constant(self, value: Any) -> str:
        name = self._name()
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        name = self._name()
        self.proto.node.append(helper.make_node(operator, names, [name], **attributes))
        return name

    def side_by_side(self, columns: Sequence[str]) -> str:
        """`[rows, len(columns)]`."""
        return self.op("Concat", *(self.op("Unsqueeze", one, [1]) for one in columns), axis=1)

    def call(self, called: onnx.ModelProto, argument: str) -> str:
        """Take in the nodes of a model with one input and one output."""
        inner = onnx.compose.add_prefix_graph(called.graph, f"{self._name()}/")
        for node in inner.node:
            del node.metadata_props[:]  # The exporter's notes have paths of this machine.
        self.proto.node.append(helper.make_node("Identity", [argument], [inner.input[0].name]))
        self.proto.node.extend(inner.node)
        self.proto.initializer.extend(inner.initializer)
        return inner.output[0].name

    def model(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET)]
        opsets += [helper.make_opsetid(ML, _ML_OPSET)] if any(node.domain == ML for node in self.proto.node) else []
        return helper.make_model(self.proto, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="fedweave")
