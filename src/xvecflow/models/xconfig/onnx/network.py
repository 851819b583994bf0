"""A network's nodes, wired together in an ONNX graph.

It is written from the graph, not traced, so that it does not vary with torch's version.
"""

from collections.abc import Callable, Sequence

import onnx
from onnx import TensorProto, helper

from xvecflow.formats.arrays import Arrays
from xvecflow.formats.onnx_builder import IR_VERSION, OPSET, OnnxBuilder
from xvecflow.models.embedder import ONNX_INPUT
from xvecflow.models.xconfig.descriptors import Term
from xvecflow.models.xconfig.interpreter.network import Network, weights_by_node
from xvecflow.models.xconfig.nodes import Node, needed_for
from xvecflow.models.xconfig.onnx.layers import add_operation
from xvecflow.models.xconfig.operations import Pooling

AddOperation = Callable[[OnnxBuilder, Node, Arrays, str], str]


def onnx_model(
    network: Network, layers: Sequence[str], operate: AddOperation = add_operation
) -> onnx.ModelProto:
    """From [batch, frames, features] to the x-vectors of each layer."""
    graph, add = network.graph, OnnxBuilder("network")
    wanted = [graph.nodes[graph.layers.get(layer, layer)] for layer in layers]
    outputs = [add("Identity", each) for each in _add_nodes(add, network, wanted, operate)]
    shape: list[str | int] = ["batch", "frames", graph.input.dim]
    whole = add.graph(
        [helper.make_tensor_value_info(ONNX_INPUT, TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=IR_VERSION)


def _add_nodes(
    add: OnnxBuilder, network: Network, wanted: Sequence[Node], operate: AddOperation
) -> list[str]:
    """Return the names of the wanted nodes' values."""
    graph, weights = network.graph, weights_by_node(network)
    values = {graph.input.name: ONNX_INPUT}

    def value_of(term: Term, node: Node) -> str:
        value, source = values[term.node], graph.nodes[term.node]
        before = node.left + term.offset - source.left
        after = node.right - term.offset - source.right
        if source.level == "frame" and (before or after):
            value = add.slice(value, 1, before, -after or None)
        return value if term.scale == 1 else add("Mul", value, term.scale)

    for node in needed_for([node.name for node in wanted], graph.nodes)[1:]:
        parts = [[value_of(term, node) for term in part] for part in node.inputs]
        given = add.concat([add("Sum", *part) if part[1:] else part[0] for part in parts])
        if isinstance(node.operation, Pooling):
            first = max(-node.left, 0) // node.input_stride
            last = (node.operation.last_frame - node.left) // node.input_stride
            given = add.slice(given, 1, first, last + 1)
        values[node.name] = operate(add, node, weights[node.name], given)
    return [values[node.name] for node in wanted]
