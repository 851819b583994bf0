"""The `NetworkSpec` of an xconfig network, and the analyses of its graph that it is based on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from xvecflow.config.model_card import XCONFIG
from xvecflow.formats.atomic import write_text
from xvecflow.models.spec import LayerRow, NetworkSpec
from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.descriptors import Term
from xvecflow.models.xconfig.graph import Graph, build_graph
from xvecflow.models.xconfig.nodes import Node, needed_for


@dataclass(frozen=True, kw_only=True)
class XconfigSpec(NetworkSpec):
    file_name = XCONFIG

    graph: Graph
    text: str

    @classmethod
    def parse(cls, text: str, origin: str, feature_dim: int, classes: int = 0) -> Self:
        graph = build_graph(text, origin, feat_dim=feature_dim, num_targets=classes or None)
        return cls.of(graph, text)

    @classmethod
    def of(cls, graph: Graph, text: str | None = None) -> Self:
        nodes, hidden = graph.extractable, list(graph.nodes.values())[1:-1]
        trained = (name for node in hidden if node.parameters for name in (node.layer, node.name))
        return cls(
            graph=graph,
            text=text or graph.resolved_text(),
            origin=graph.origin,
            warnings=graph.warnings,
            feature_dim=graph.input.dim,
            classes=graph.output.dim,
            classifier_input=graph.output.input_dim,
            embedding_layers={name: node.dim for name, node in nodes.items()},
            default_layer=_first_affine(nodes),
            parts=tuple(dict.fromkeys(trained)),
            parameters=graph.parameters,
            multiply_adds=graph.multiply_adds,
            values_per_frame=graph.values_per_frame,
            min_frames=graph.receptive_field,
            max_frames=graph.max_chunk,
        )

    def node(self, layer: str) -> Node:
        return self.graph.nodes[self.graph.layers.get(layer, layer)]

    def canonical(self) -> str:
        return self.graph.canonical()

    def with_classes(self, classes: int) -> Self:
        return self.parse(self.text, self.origin, self.feature_dim, classes)

    def as_initial(self, origin: str, folder: Path) -> Self:
        return self.parse(self.graph.resolved_text(), origin, self.feature_dim)

    def find(self, name: str) -> str | None:
        node = self.graph.find(name)
        return node.name if node else None

    def size_of(self, layer: str) -> int:
        return self.node(layer).dim

    def rows(self, chosen: str) -> list[LayerRow]:
        return layer_rows(self.graph, self.node(chosen))

    def save(self, folder: Path) -> None:
        write_text(folder / XCONFIG, self.graph.resolved_text())

    def training_flags(self) -> dict[str, object]:
        return {"xconfig": self.text}

    @property
    def int8_share(self) -> float:
        total = sum(node.multiply_adds for node in self.graph.nodes.values())
        return sum(node.multiply_adds for node in dense_nodes(self.graph)) / total if total else 1

    def shares_frames(self, layers: Sequence[str]) -> bool:
        return locality(self.graph, layers) is not None

    def _why_not_extractable(self, layer: str) -> str:
        if self.node(layer).level == "frame":
            return self._frame_level(layer)
        if self.node(layer) is self.graph.output:
            return (
                f"'{layer}' is the output layer of {self.origin}, which scores training speakers."
            )
        return ""


def _first_affine(nodes: dict[str, Node]) -> str:
    """The first affine node after pooling, past any bottleneck; failing that, the pooling."""
    affine = {
        node.layer: name for name, node in nodes.items() if isinstance(node.operation, op.Affine)
    }
    return next(iter(affine.values() or nodes))


class Context(NamedTuple):
    left: int = 0
    right: int = 0
    whole: bool = False


def layer_rows(graph: Graph, chosen: Node) -> list[LayerRow]:
    """Return a row for each layer, and for each node that x-vectors can be taken from."""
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
    """Return each node's context, including that of convolutions, which `Node.left` omits."""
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


class Locality(NamedTuple):
    """What is needed to run the frame-level layers once over a recording, for all its windows."""

    poolings: list[Node]
    mean_norms: list[Node]
    """The nodes that subtract the mean from the input features."""
    reach: int
    """The context on each side that a pooled frame depends on, apart from `mean_norms`."""
    stride: int
    """Blocks must start at a multiple of this to subsample the same frames. It divides `reach`."""


def locality(graph: Graph, layers: Sequence[str]) -> Locality | None:
    """Return None if what `layers` pool, or how they weight it, depends on the whole input."""
    nodes = needed_for([graph.layers.get(name, name) for name in layers], graph.nodes)
    poolings = [node for node in nodes if isinstance(node.operation, op.Pooling)]
    plain_input = ((Term(graph.input.name),),)
    mean_norms = [
        node for node in nodes if node.operation == op.MeanNorm() and node.inputs == plain_input
    ]
    padded: dict[str, int] = {}
    for node in nodes:
        own = 0 if node in mean_norms else own_reach(node)
        if own is None:
            return None
        before = max((padded[term.node] for term in node.terms), default=0)
        padded[node.name] = before + own * node.input_stride
    spliced = max(abs(node.left) + abs(node.right) for node in nodes)
    stride = math.lcm(*(node.stride for node in nodes))
    reach = stride * math.ceil((max(padded.values()) + spliced + 1) / stride)
    return Locality(poolings, mean_norms, reach, stride)


def own_reach(node: Node) -> int | None:
    """Input frames that the operation itself reads on each side. None if it reads them all."""
    match node.operation:
        case op.Conv1d(kernel=kernel, dilation=dilation):
            return kernel // 2 * dilation
        case op.Res2(groups, kernel, dilation):
            return (groups - 1) * (kernel // 2) * dilation
        case op.Conv2d(kernel=kernel):
            return kernel // 2
        case op.AcrossFrames() | op.AttentivePooling(global_context=True):
            return None
    return 0


def dense_nodes(graph: Graph) -> list[Node]:
    """Return the frame-level matrix products that int8 extraction quantises.

    Those that read the features are left out: their ranges differ too much to share one scale.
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
    return isinstance(operation, op.Affine) or (
        isinstance(operation, op.Conv1d) and operation.kernel == 1
    )
