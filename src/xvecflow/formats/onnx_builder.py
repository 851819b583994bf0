"""Collects the nodes and constants of one ONNX graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8

Operand = str | int | float | Sequence[int] | NDArray[Any]
"""A value's name, or a constant."""

_END = 2**62


class OnnxBuilder:
    def __init__(self, name: str) -> None:
        self._name = name
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *operands: Operand, name: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its first output."""
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        name = name or f"{self._name}/{len(self._nodes)}/{operator}"
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def slice(self, value: str, axis: int, start: int, stop: int | None) -> str:
        return self("Slice", value, [start], [_END if stop is None else stop], [axis])

    def concat(self, values: Sequence[str]) -> str:
        return values[0] if len(values) == 1 else self("Concat", *values, axis=-1)

    def call(self, graph: onnx.GraphProto, operand: str) -> str:
        """Add the nodes of a whole graph with one input, and return the name of its output."""
        inner = onnx.compose.add_prefix_graph(graph, f"{self._name}/{len(self._nodes)}/")
        self("Identity", operand, name=inner.input[0].name)
        self._nodes += inner.node
        self._constants += inner.initializer
        return str(inner.output[0].name)

    def graph(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        return helper.make_graph(self._nodes, self._name, inputs, outputs, self._constants)

    def _constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        if array.dtype != np.int8:
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"{self._name}/constant/{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name
