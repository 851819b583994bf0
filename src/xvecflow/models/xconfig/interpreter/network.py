"""The torch network that an xconfig graph describes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Protocol, cast

import torch
from torch import Tensor, nn

from xvecflow.arrays import Float32s, Indexes
from xvecflow.formats.arrays import Arrays
from xvecflow.models.embedder import Embedder, PooledPieces
from xvecflow.models.xconfig.cpu.folding import Folding
from xvecflow.models.xconfig.cpu.winograd import convolve, even_splice, transform_weights
from xvecflow.models.xconfig.descriptors import Term
from xvecflow.models.xconfig.graph import Graph
from xvecflow.models.xconfig.interpreter.layers import (
    build_module,
    convolve_frames,
    convolves,
    without_autocast,
)
from xvecflow.models.xconfig.interpreter.padding import to_lengths, zero_padding
from xvecflow.models.xconfig.nodes import Node, module_name, needed_for
from xvecflow.models.xconfig.operations import FLOATING, Affine, Pooling
from xvecflow.models.xconfig.spec import XconfigSpec

# A node to compute, and the values that no later node needs.
_Step = tuple[Node, list[str]]

# The step size at which the semi-orthogonal constraint converges quadratically.
FULL_SPEED = 1 / 8


class FastPath(Protocol):
    """Computes some of the graph's nodes in place of their modules."""

    def __contains__(self, node: Node) -> bool: ...

    def compute(self, node: Node, frames: Tensor, spliced: Callable[[], Tensor]) -> Tensor:
        """`frames` is the value of the node's first source; `spliced` returns its whole input."""


class Network(Embedder):
    replayable = True

    def __init__(self, graph: Graph) -> None:
        if not graph.output.dim:
            raise ValueError("the graph was built without the number of speakers")
        super().__init__(XconfigSpec.of(graph))
        self.graph = graph
        for node in list(graph.nodes.values())[1:-1]:
            self.add_module(module_name(node.name), build_module(node))
        self._add_classifier()
        self._plans: dict[tuple[tuple[str, ...], ...], list[_Step]] = {}
        self._splices = {name: even_splice(node) for name, node in graph.nodes.items()}
        self._splice_steps = {name: node.splice_step for name, node in graph.nodes.items()}
        self._folding: FastPath | None = None
        self._constraints = {
            f"{module_name(node.name)}.weight": node.operation.orthonormal
            for node in graph.nodes.values()
            if isinstance(node.operation, Affine) and node.operation.orthonormal
        }

    def forward(
        self, features: Tensor, lengths: Tensor | None = None, layers: Sequence[str] | None = None
    ) -> list[Tensor]:
        """Return the named segment-level nodes, or the output layer's input, as [batch, dim].

        `features` is [batch, time, dim]. `lengths` may also be a boolean or integer [batch, time]
        mask of the real frames, which come first. Each length must reach the receptive field.
        Neither is checked, since that would synchronise the GPU.
        """
        self._check(features)
        if layers is None:
            wanted = tuple(term.node for term in self.graph.output.terms)
        else:
            wanted = tuple(map(self._segment_node, layers))
        if lengths is not None:
            lengths = to_lengths(lengths, features)
            features = zero_padding(features, lengths)
        values = self._evaluate({self.graph.input.name: features}, wanted, lengths)
        if layers is None:
            return [self._gather(self.graph.output, values)]
        return [values[name] for name in wanted]

    def with_embedding(self, features: Tensor) -> list[Tensor]:
        self._check(features)
        layer = self._segment_node(self.spec.default_layer)
        wanted = (layer, *(term.node for term in self.graph.output.terms))
        values = self._evaluate({self.graph.input.name: features}, wanted)
        return [self._gather(self.graph.output, values), values[layer]]

    def frames_to_pool(self, known: Mapping[str, Tensor], poolings: Sequence[Node]) -> list[Tensor]:
        """Return each pooling's input, given the unpadded features and perhaps later nodes."""
        values = self._evaluate(known, [term.node for node in poolings for term in node.terms])
        return [self._gather(node, values) for node in poolings]

    def after_pooling(self, pooled: Mapping[str, Tensor], nodes: Sequence[str]) -> list[Tensor]:
        """Return the named segment-level nodes, given the values of the poolings before them."""
        wanted = list(map(self._segment_node, nodes))
        values = self._evaluate(pooled, wanted)
        return [values[name] for name in wanted]

    @contextmanager
    def folded(self) -> Iterator[None]:
        self._folding = Folding(self.graph, self._module)
        try:
            yield
        finally:
            self._folding = None

    def constrain(self) -> None:
        """Move constrained weights towards semi-orthogonality. Call it every few training steps."""
        for name, scale in self._constraints.items():
            if (weight := self.get_parameter(name)).requires_grad:
                with without_autocast(weight.device):
                    orthonormalise(weight.detach(), scale)

    def modules_of(self, part: str) -> list[nn.Module]:
        return [self._module(n) for n in self.graph.nodes.values() if part in (n.layer, n.name)]

    def in_int8(self, layers: Sequence[str]) -> Callable[[Float32s], list[Tensor]]:
        # Imported here, since it needs an optional package.
        from xvecflow.models.xconfig.cpu.int8 import Int8Layers

        fast, wanted = Int8Layers(self.graph, self._module), list(map(self._segment_node, layers))

        def embed(frames: Float32s) -> list[Tensor]:
            features = {self.graph.input.name: torch.from_numpy(frames[None])}
            values = self._evaluate(features, wanted, fast=fast)
            return [values[name] for name in wanted]

        return embed

    def pool_pieces(
        self, layers: Sequence[str], frames: Float32s, cuts: Indexes, mean_frames: int, block: int
    ) -> PooledPieces:
        # Imported here, since it imports this module.
        from xvecflow.models.xconfig.cpu.shared_frames import SharedFrames

        return SharedFrames(self, layers, frames, cuts, mean_frames, block)

    def _check(self, features: Tensor) -> None:
        dim, frames = self.graph.input.dim, self.graph.receptive_field
        if features.dim() != 3 or features.shape[2] != dim or features.shape[1] < frames:
            raise ValueError(
                f"{self.graph.origin} takes [batch, {frames} or more frames, {dim}], "
                f"but the features are {list(features.shape)}"
            )

    def _segment_node(self, name: str) -> str:
        node = self.graph.find(name)
        if node is None or node.level != "segment" or node is self.graph.output:
            raise ValueError(f"'{name}' is no segment-level hidden node of {self.graph.origin}")
        return node.name

    def _module(self, node: Node) -> nn.Module:
        return cast(nn.Module, self._modules[module_name(node.name)])

    def _evaluate(
        self,
        known: Mapping[str, Tensor],
        wanted: Sequence[str],
        lengths: Tensor | None = None,
        fast: FastPath | None = None,
    ) -> dict[str, Tensor]:
        """Compute `wanted` from the `known` nodes, freeing each value after its last use."""
        # Read once, since another thread may begin or end its own folding meanwhile.
        values, fast = dict(known), fast or self._folding
        for node, unneeded in self._plan(tuple(wanted), tuple(known)):
            if fast is not None and node in fast:
                spliced = partial(self._gather, node, values)
                values[node.name] = fast.compute(node, values[node.terms[0].node], spliced)
            else:
                values[node.name] = self._compute(node, values, lengths)
            for name in unneeded:
                del values[name]
        return values

    def _plan(self, wanted: tuple[str, ...], known: tuple[str, ...]) -> list[_Step]:
        if (wanted, known) not in self._plans:
            given = (self.graph.input.name, *known)
            unknown = {name: node for name, node in self.graph.nodes.items() if name not in given}
            nodes = needed_for(wanted, unknown)
            last_user = {term.node: node.name for node in nodes for term in node.terms}
            unneeded: dict[str, list[str]] = {node.name: [] for node in nodes}
            for name, user in last_user.items():
                if name not in wanted:
                    unneeded[user].append(name)
            self._plans[wanted, known] = [(node, unneeded[node.name]) for node in nodes]
        return self._plans[wanted, known]

    def _compute(self, node: Node, values: Mapping[str, Tensor], lengths: Tensor | None) -> Tensor:
        module, splice = self._module(node), self._splices[node.name]
        if splice and splice.is_worthwhile(frames := values[node.terms[0].node]):
            assert isinstance(module, nn.Linear)
            return convolve(frames, transform_weights(module.weight, splice), module.bias, splice)
        if (step := self._splice_steps[node.name]) and convolves(
            module, values[node.terms[0].node]
        ):
            assert isinstance(module, nn.Linear)
            return convolve_frames(values[node.terms[0].node], module, step)
        inputs = self._gather(node, values)
        stride = node.input_stride
        if lengths is not None:
            lengths = lengths - (node.left + node.right) if inputs.dim() == 3 else None
        if lengths is not None and stride > 1:
            lengths = (lengths + (stride - 1)) // stride
        if isinstance(node.operation, Pooling):
            # As in Kaldi, only the frames at times 0 to last_frame are pooled.
            start = max(-node.left, 0) // stride
            stop = (node.operation.last_frame - node.left) // stride + 1
            inputs = inputs[:, start:stop]
            lengths = None if lengths is None else lengths.clamp_max(stop) - start
        result: Tensor = module(inputs, lengths)
        return result

    def _gather(self, node: Node, values: Mapping[str, Tensor]) -> Tensor:
        """Evaluate the node's descriptor."""
        parts = []
        for first, *others in node.inputs:
            total = self._term(first, node, values)
            for other in others:
                total = total + self._term(other, node, values)
            parts.append(total)
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)

    def _term(self, term: Term, node: Node, values: Mapping[str, Tensor]) -> Tensor:
        value, source = values[term.node], self.graph.nodes[term.node]
        before = node.left + term.offset - source.left
        after = node.right - term.offset - source.right
        if source.level == "frame" and (before or after):
            value = value[:, before : value.shape[1] - after]
        return value if term.scale == 1 else value * term.scale


def module_of(network: Network, node: str) -> nn.Module:
    is_output = node == network.graph.output.name
    return network.classifier if is_output else network.get_submodule(module_name(node))


def weights_by_node(network: Network) -> dict[str, Arrays]:
    nodes = list(network.graph.nodes)[1:]
    return {
        node: {name: x.cpu().numpy() for name, x in module_of(network, node).state_dict().items()}
        for node in nodes
    }


def orthonormalise(weight: Tensor, scale: float) -> None:
    """Move the matrix one step, in place, towards singular values that all equal `scale`.

    This is the semi-orthogonal constraint of Povey and others (2018), for factorised TDNNs.
    """
    wide = weight if weight.shape[0] <= weight.shape[1] else weight.T
    products = wide @ wide.T
    if scale == FLOATING:
        trace, squares = products.diagonal().sum(), products.square().sum()
        target = squares / trace
        # 1 for equal singular values. Like Kaldi, slow down where they are far from it.
        spread = len(products) * target / trace
        step = FULL_SPEED / (1 + (spread > 1.02) + 2 * (spread > 1.1)) / target
    else:
        target = products.new_full((), scale**2)
        step = FULL_SPEED / target
    products.diagonal().sub_(target)
    # Far from the target, a full step would overshoot it further each time.
    step = torch.minimum(step, 0.25 / products.square().sum().sqrt())
    wide.sub_(4 * step * (products @ wide))
