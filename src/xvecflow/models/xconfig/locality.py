"""Whether a network's frame layers can run once over a recording, for all its stretches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xvecflow.models.xconfig import context_operations as context
from xvecflow.models.xconfig.descriptors import Term
from xvecflow.models.xconfig.graph import Graph
from xvecflow.models.xconfig.nodes import Node, needed_for
from xvecflow.models.xconfig.operations import AttentivePooling, Pooling


class Locality(NamedTuple):
    poolings: list[Node]
    mean_norms: list[Node]
    """Those that subtract the mean of the features themselves."""
    reach: int
    """No pooled frame depends on features further away, but through `mean_norms`."""
    stride: int
    """Input that begins at a multiple of this keeps the same frames. It divides `reach`."""


def locality(graph: Graph, layers: Sequence[str]) -> Locality | None:
    """Return None if what `layers` pool, or how they weight it, depends on the whole input."""
    nodes = needed_for([graph.layers.get(name, name) for name in layers], graph.nodes)
    poolings = [node for node in nodes if isinstance(node.operation, Pooling)]
    plain_input = ((Term(graph.input.name),),)
    mean_norms = [
        node
        for node in nodes
        if node.operation == context.MeanNorm() and node.inputs == plain_input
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
        case context.Conv1d(kernel=kernel, dilation=dilation):
            return kernel // 2 * dilation
        case context.Res2(groups, kernel, dilation):
            return (groups - 1) * (kernel // 2) * dilation
        case context.Conv2d(kernel=kernel):
            return kernel // 2
        case context.AcrossFrames() | AttentivePooling(global_context=True):
            return None
    return 0
