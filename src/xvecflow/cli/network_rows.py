"""A graph as the rows of a table: one for each layer, or each part that can be extracted."""

from typing import NamedTuple

from xvecflow.models.xconfig.embedding import choose_layers, extractable
from xvecflow.models.xconfig.graph import Graph
from xvecflow.models.xconfig.locality import own_reach


class Context(NamedTuple):
    left: int = 0
    right: int = 0
    whole: bool = False


class LayerRow(NamedTuple):
    name: str
    size: int | None
    """None for an output layer whose speakers are not known."""
    parameters: int
    context: tuple[int, int] | None
    """The first and last frame of the features that reach a frame. None after the pooling."""
    sees_all: bool
    """Whether the whole input counts as well, as through a mean or an LSTM."""
    stride: int
    extractable: bool
    chosen: bool

    def cells(self, chosen: str) -> list[str]:
        context = "pooled"
        if self.context:
            context = "{:+d}..{:+d}".format(*self.context) if any(self.context) else "0"
            context += " and all" * self.sees_all + f", 1 in {self.stride}" * (self.stride > 1)
        return [
            self.name,
            f"{self.size:,}" if self.size else "speakers",
            context,
            f"{self.parameters:,}" if self.parameters else "",
            f"yes ({chosen})" if self.chosen else "yes" * self.extractable,
        ]


def layer_rows(graph: Graph, layer: str | None) -> list[LayerRow]:
    names = {node.name: name for name, node in extractable(graph).items()}
    chosen = graph.find(choose_layers(graph, [layer or "auto"], graph.origin)[0])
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
