"""A node of the graph, with its size, context and level worked out from its inputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from xvecflow.models.xconfig.descriptors import Descriptor, Term
from xvecflow.models.xconfig.lines import Line
from xvecflow.models.xconfig.operations import Affine, Operation, Pooling

MAX_CONTEXT = 5_000


@dataclass(frozen=True)
class Node:
    """One operation, with its inputs.

    Given frames 0 to T-1, a frame-level node has values at the times `left` to T-1-`right`. A
    segment-level node has the context of the frames it pools. Of those times, its input has one in
    every `input_stride`, beginning with the first.
    """

    name: str
    layer: str
    operation: Operation
    inputs: Descriptor = ()
    input_dim: int = 0
    level: Literal["frame", "segment"] = "frame"
    left: int = 0
    right: int = 0
    input_stride: int = 1
    channels: int = 1

    @property
    def dim(self) -> int:
        return self.operation.output_dim(self.input_dim)

    @property
    def parameters(self) -> int:
        return self.operation.parameters(self.input_dim)

    @property
    def stride(self) -> int:
        return self.operation.output_stride(self.input_stride)

    @property
    def multiply_adds(self) -> float:
        """For each input frame. Work that is done once per segment is not counted."""
        each_frame = self.level == "frame" or isinstance(self.operation, Pooling)
        return each_frame * self.operation.multiply_adds(self.input_dim) / self.stride

    @property
    def terms(self) -> list[Term]:
        return [term for part in self.inputs for term in part]

    @property
    def splice_step(self) -> int | None:
        """For an affine layer on evenly spaced frames of one node, such as `Append(-2,0,2)`: 2."""
        terms = self.terms
        steps = {later.offset - earlier.offset for earlier, later in pairwise(terms)}
        alike = all(term.node == terms[0].node and term.scale == 1 for term in terms)
        spliced = isinstance(self.operation, Affine) and len(terms) == len(self.inputs)
        return min(steps) if spliced and alike and len(steps) == 1 and min(steps) > 0 else None

    def canonical(self) -> str:
        inputs = ",".join("+".join(map(str, part)) for part in self.inputs)
        return f"{self.name}({inputs}) {self.operation.canonical()}"


def descriptor_dim(inputs: Descriptor, nodes: Mapping[str, Node], line: Line) -> int:
    for first, *others in inputs:
        for other in others:
            if nodes[other.node].dim != nodes[first.node].dim:
                raise line.error(
                    f"Sum needs equal sizes, but {first.node} has {nodes[first.node].dim} values "
                    f"and {other.node} has {nodes[other.node].dim}."
                )
    return sum(nodes[part[0].node].dim for part in inputs)


def descriptor_channels(inputs: Descriptor, nodes: Mapping[str, Node]) -> int:
    """Return the sources' number of channels, or 1 if they disagree."""
    channels, *others = {nodes[term.node].channels for part in inputs for term in part}
    return 1 if others else channels


def connect(
    name: str,
    layer: str,
    operation: Operation,
    inputs: Descriptor,
    nodes: Mapping[str, Node],
    line: Line,
) -> Node:
    """Make the node that applies `operation` to `inputs`, which name some of `nodes`."""
    sources = [(nodes[term.node], term.offset) for part in inputs for term in part]
    level = _input_level(sources, line)
    left = max(source.left - offset for source, offset in sources)
    right = max(source.right + offset for source, offset in sources)
    if max(abs(left), abs(right)) > MAX_CONTEXT:
        raise line.error(f"the context is over the limit of {MAX_CONTEXT:,} frames on a side.")
    stride = _input_stride(sources, line) if level == "frame" else 1
    if operation.needs_frames and level == "segment":
        raise line.error(
            f"{layer} works across frames, but its input {sources[0][0].layer} comes after "
            "pooling. Move it above the pooling."
        )
    if isinstance(operation, Pooling):
        if level == "segment":
            raise line.error(f"{layer} has no frames to pool: its input is already pooled.")
        if operation.last_frame <= max(left, 0) + right:
            window = "the last number of config=" if "config" in line.options else "max-frames"
            raise line.error(
                f"pooling ends at frame {operation.last_frame}, but the layers above need "
                f"{max(left, 0) + right + 1} frames. Raise {window}."
            )
        level = "segment"
    input_dim = descriptor_dim(inputs, nodes, line)
    channels = operation.output_channels(descriptor_channels(inputs, nodes))
    return Node(name, layer, operation, inputs, input_dim, level, left, right, stride, channels)


def module_name(node: str) -> str:
    """Where a node is in the state dict: `tdnn1.affine` has `nodes/tdnn1/affine.weight`.

    Torch reserves dots and its attributes' names, while no Kaldi name holds a slash.
    """
    return "nodes/" + node.replace(".", "/")


def needed_for(wanted: Iterable[str], nodes: Mapping[str, Node]) -> list[Node]:
    """The wanted nodes and all that they depend on, inputs first."""
    needed = set(wanted)
    for node in reversed(list(nodes.values())):
        if node.name in needed:
            needed.update(term.node for term in node.terms)
    return [node for node in nodes.values() if node.name in needed]


def _input_stride(sources: list[tuple[Node, int]], line: Line) -> int:
    """Return the sources' subsampling factor. Subsampled sources must have the same times."""
    coarse = max((source for source, _ in sources), key=lambda source: source.stride)
    if coarse.stride == 1:
        return 1
    for source, offset in sources:
        if source.stride != coarse.stride:
            raise line.error(
                f"the input mixes {coarse.layer}, which has one frame in {coarse.stride}, with "
                f"{source.layer}, which has one in {source.stride}. Give them the same stride."
            )
        if offset:
            raise line.error(
                f"{source.layer} has one frame in {source.stride}, so it cannot be offset. "
                "Use a conv1d-layer for context."
            )
        if (source.left, source.right) != (coarse.left, coarse.right):
            raise line.error(
                f"{coarse.layer} and {source.layer} have one frame in {coarse.stride}, but at "
                "different times. Give the layers above them the same offsets."
            )
    return coarse.stride


def _input_level(sources: list[tuple[Node, int]], line: Line) -> Literal["frame", "segment"]:
    by_level = {source.level: source.layer for source, _ in sources}
    if len(by_level) > 1:
        raise line.error(
            f"the input mixes {by_level['frame']}, which has a value for every frame, with "
            f"{by_level['segment']}, which comes after pooling and has one for the segment."
        )
    for source, offset in sources:
        if source.level == "segment" and offset:
            raise line.error(
                f"{source.layer} comes after pooling and has no frames to offset by {offset}."
            )
    return sources[0][0].level
