"""A graph as the rows of a table: one for each layer, or each part that can be extracted."""

from typing import NamedTuple

from xvecflow.models.spec import LayerRow
from xvecflow.models.xconfig.graph import Graph
from xvecflow.models.xconfig.locality import own_reach
from xvecflow.models.xconfig.nodes import Node


class Context(NamedTuple):
    left: int = 0
    right: int = 0
    whole: bool = False


def layer_rows(graph: Graph, chosen: Node) -> list[LayerRow]:
    names = {node.name: name for name, node in graph.extractable.items()}
    contexts, rows, parameters = _contexts(graph), [], 0
    for node in graph.nodes.values():
        parameters += node.parameters
        if node.name in names or graph.layers[node.layer] == node.name:
            left, right, whole = contexts[node.name]
            pooled = node.level == "segment"
            rows.append(
                LayerRow(
                    name=names.get(node.name, node.layer),
                    size=node.dim or None,
                    parameters=parameters,
                    pooled=pooled,
                    context=None if pooled else (-left, right),
                    sees_all=whole or pooled,
                    stride=1 if pooled else node.stride,
                    extractable=node.name in names,
                    chosen=node is chosen,
                )
            )
            parameters = 0
    return rows


def _contexts(graph: Graph) -> dict[str, Context]:
    """A node's own `left` and `right` leave out convolutions, which pad their input."""
    contexts = {graph.input.name: Context()}
    for node in list(graph.nodes.values())[1:]:
        own = own_reach(node)
        reach = (own or 0) * node.input_stride
        sources = [(contexts[term.node], term.offset) for term in node.terms]
        contexts[node.name] = Context(
            reach + max(source.left - offset for source, offset in sources),
            reach + max(source.right + offset for source, offset in sources),
            own is None or any(source.whole for source, _ in sources),
        )
    return contexts
