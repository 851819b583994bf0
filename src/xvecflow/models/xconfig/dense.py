"""The layers that int8 extraction speeds up."""

from xvecflow.models.xconfig.context_operations import Conv1d
from xvecflow.models.xconfig.graph import Graph
from xvecflow.models.xconfig.nodes import Node
from xvecflow.models.xconfig.operations import Affine


def dense_nodes(graph: Graph) -> list[Node]:
    """Return the plain matrix products of each frame.

    Not those of the features, whose ranges differ too much to share one scale.
    """
    return [
        node
        for node in graph.nodes.values()
        if node.level == "frame"
        and _is_product(node)
        and all(term.node != graph.input.name for term in node.terms)
    ]


def _is_product(node: Node) -> bool:
    operation = node.operation
    return isinstance(operation, Affine) or (
        isinstance(operation, Conv1d) and operation.kernel == 1
    )
