"""Folding batch norms into the affine layers before them, for faster extraction on a CPU.

A batch norm with a positive scale turns relu(z) into max(scale * z + offset, offset). So it can
move into the affine layer, and ReLU and batch norm together become one in-place clamp.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.cpu import products
from xvecflow.models.xconfig.cpu.winograd import Splice, convolve, even_splice, transform_weights
from xvecflow.models.xconfig.descriptors import Term
from xvecflow.models.xconfig.graph import Graph
from xvecflow.models.xconfig.interpreter.layers import BatchNorm
from xvecflow.models.xconfig.nodes import Node


class Folding:
    """A `FastPath` for affine, ReLU and batch-norm chains. Weights are read at first use."""

    def __init__(self, graph: Graph, module_of: Callable[[Node], Any]) -> None:
        self._module_of, self._chains = module_of, _chains(graph)
        self._absorbed = {node.name for chain in self._chains.values() for node in chain}
        self._layers: dict[str, _Layer] = {}

    def __contains__(self, node: Node) -> bool:
        return node.name in self._chains or node.name in self._absorbed

    def compute(self, node: Node, frames: Tensor, spliced: Callable[[], Tensor]) -> Tensor:
        if node.name in self._absorbed:
            return frames
        if node.name not in self._layers:
            _, norm = self._chains[node.name]
            modules = self._module_of(node), self._module_of(norm)
            self._layers[node.name] = _Layer(*modules, even_splice(node))
        return self._layers[node.name](frames, spliced)


def _chains(graph: Graph) -> dict[str, tuple[Node, Node]]:
    """Return the ReLU and the batch norm that follow each affine node with no other reader."""
    readers = defaultdict(list)
    for node in graph.nodes.values():
        for term in node.terms:
            readers[term.node].append(node)
    next_of = {
        name: first
        for name, (first, *others) in readers.items()
        if not others and first.terms == [Term(name)] and first.level == "frame"
    }
    return {
        name: (relu, norm)
        for name, relu in next_of.items()
        if isinstance(graph.nodes[name].operation, op.Affine)
        and relu.operation == op.Activation("relu")
        and (norm := next_of.get(relu.name))
        and isinstance(norm.operation, op.BatchNorm)
        and not (norm.operation.learnt or norm.operation.block_dim)
    }


class _Layer:
    def __init__(self, affine: nn.Linear, norm: BatchNorm, splice: Splice | None) -> None:
        scale, self._floor = norm.scale_and_offset(norm.dim)
        self._bias = self._floor if affine.bias is None else self._floor + scale * affine.bias
        self._weight, self._splice = affine.weight * scale[:, None], splice
        self._transformed: Tensor | None = None

    def __call__(self, frames: Tensor, spliced: Callable[[], Tensor]) -> Tensor:
        if self._splice and self._splice.is_worthwhile(frames):
            if self._transformed is None:
                # Stored as a linear layer's are, or oneDNN would copy them at every call.
                self._transformed = transform_weights(self._weight, self._splice).mT.contiguous().mT
            values = convolve(frames, self._transformed, self._bias, self._splice)
        else:
            values = products.affine(spliced(), self._weight, self._bias)
        return values.clamp_min_(self._floor)
