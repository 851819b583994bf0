"""A network as a model for onnxruntime, with its dense frame layers in 8-bit integers."""

from collections.abc import Callable, Sequence

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper

from xvecflow.arrays import Float32s
from xvecflow.formats.arrays import Arrays
from xvecflow.formats.onnx_builder import OnnxBuilder
from xvecflow.models.embedder import ONNX_INPUT
from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.graph import Graph
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.models.xconfig.nodes import Node
from xvecflow.models.xconfig.onnx.layers import add_operation, add_stddev, scale_and_offset
from xvecflow.models.xconfig.onnx.network import onnx_model
from xvecflow.models.xconfig.spec import dense_nodes

_RUNTIME = "com.microsoft"
_LARGEST_WEIGHT = 127
# AVX2 adds each pair of neighbours' products in 16 bits. With this sum of their weights, only two
# inputs that are both in the top fifth of their range can be clipped.
_LARGEST_PAIR = 160


def int8_network(network: Network, layers: Sequence[str]) -> Callable[[Float32s], list[Float32s]]:
    """From [frames, features] to the x-vector of each layer."""
    model = onnx_model(network, layers, _Operations(network.graph))
    model.opset_import.append(helper.make_opsetid(_RUNTIME, 1))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    providers = ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
    return lambda frames: session.run(None, {ONNX_INPUT: frames[None]})


class _Operations:
    """A batch norm's offset moves into the next layer's bias, so that a ReLU's zeros stay zeros.

    Otherwise they would all be rounded the same way, and pooling would not average that out.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, self._dense = graph, dense_nodes(graph)
        others = (node for node in graph.nodes.values() if node not in self._dense)
        self._needed_whole = {term.node for node in others for term in node.terms}
        self._offsets: dict[str, NDArray[np.float64]] = {}

    def __call__(self, add: OnnxBuilder, node: Node, weights: Arrays, x: str) -> str:
        if node in self._dense:
            return self._product(add, node, weights, x)
        match node.operation:
            case op.BatchNorm(rms) if node.level == "frame" and node.name not in self._needed_whole:
                scale, self._offsets[node.name] = scale_and_offset(weights, node.dim, rms)
                return add("Mul", x, scale)
            case op.StatsPooling(stddev=True):
                return _statistics(add, x)
        return add_operation(add, node, weights, x)

    def _product(self, add: OnnxBuilder, node: Node, weights: Arrays, x: str) -> str:
        matrix = weights["weight"].T
        pairs = np.add.reduceat(matrix, np.arange(0, len(matrix), 2))
        steps = np.maximum(
            np.abs(matrix).max(axis=0) / _LARGEST_WEIGHT, np.abs(pairs).max(axis=0) / _LARGEST_PAIR
        ).clip(min=1e-20)
        levels = np.rint(matrix / steps).astype(np.int8)
        bias = weights.get("bias", 0) + self._input_offset(node) @ levels * steps
        return add("DynamicQuantizeMatMul", x, levels, steps, "", bias, domain=_RUNTIME)

    def _input_offset(self, node: Node) -> NDArray[np.float64]:
        parts = [np.zeros(self._graph.nodes[part[0].node].dim) for part in node.inputs]
        for total, part in zip(parts, node.inputs, strict=True):
            for term in part:
                total += term.scale * self._offsets.get(term.node, 0.0)
        return np.concatenate(parts)


def _statistics(add: OnnxBuilder, x: str) -> str:
    """Means as products, which onnxruntime computes several times faster than its own."""
    frames = add("Gather", add("Shape", x), [1])
    share = add("Reciprocal", add("Cast", frames, to=TensorProto.FLOAT))
    shares = add("Expand", share, frames)
    mean, square = (add("MatMul", shares, each) for each in (x, add("Mul", x, x)))
    return add.concat([mean, add_stddev(add, add("Sub", square, add("Mul", mean, mean)))])
