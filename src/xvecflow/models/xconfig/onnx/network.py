"""A network's nodes, wired together in an ONNX graph."""

from collections.abc import Callable, Sequence

from xvecflow.formats.arrays import Arrays
from xvecflow.models.xconfig.descriptors import Term
from xvecflow.models.xconfig.interpreter.network import Network
from xvecflow.models.xconfig.interpreter.node_weights import weights_by_node
from xvecflow.models.xconfig.nodes import Node, needed_for
from xvecflow.models.xconfig.onnx.builder import OnnxBuilder
from xvecflow.models.xconfig.onnx.layers import add_operation
from xvecflow.models.xconfig.operations import Pooling

AddOperation = Callable[[OnnxBuilder, Node, Arrays, str], str]


def add_network(
    add: OnnxBuilder,
    network: Network,
    wanted: Sequence[Node],
    features: str,
    operate: AddOperation = add_operation,
) -> list[str]:
    """Return the names of the wanted nodes' values."""
    graph, weights = network.graph, weights_by_node(network)
    values = {graph.input.name: features}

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
