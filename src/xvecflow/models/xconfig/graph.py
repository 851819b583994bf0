"""An xconfig as a graph that knows each node's size, context and level."""

from collections.abc import Mapping
from dataclasses import dataclass

from xvecflow.errors import InputError, did_you_mean
from xvecflow.models.xconfig.descriptors import (
    Descriptor,
    Term,
    name_back_references,
    parse_descriptor,
)
from xvecflow.models.xconfig.layer_types import KNOWN_TYPES, LAYER_TYPES, advice_on
from xvecflow.models.xconfig.lines import Line, read_lines, shorten
from xvecflow.models.xconfig.nodes import (
    Node,
    connect,
    descriptor_channels,
    descriptor_dim,
    needed_for,
)
from xvecflow.models.xconfig.operations import Classifier, Input, Pooling
from xvecflow.models.xconfig.options import Layer, Options, Step

MAX_LAYERS = 1_000
MAX_PARAMETERS = 2_000_000_000

_NUM_TARGETS = "${num_targets}"


@dataclass(frozen=True)
class Graph:
    """`nodes` runs from the input to the output layer; `layers` names each layer's last node."""

    origin: str
    nodes: Mapping[str, Node]
    layers: Mapping[str, str]
    warnings: tuple[str, ...]
    lines: tuple[str, ...]

    def find(self, name: str) -> Node | None:
        """The node of this name, or the last node of the layer of this name."""
        return self.nodes.get(self.layers.get(name, name))

    @property
    def input(self) -> Node:
        return next(iter(self.nodes.values()))

    @property
    def output(self) -> Node:
        return list(self.nodes.values())[-1]

    @property
    def extractable(self) -> dict[str, Node]:
        """The nodes that can give an x-vector, under the names that users know them by."""
        nodes = [node for node in self.nodes.values() if node.level == "segment"][:-1]
        return {n.name if n.name.startswith(f"{n.layer}.") else n.layer: n for n in nodes}

    @property
    def parameters(self) -> int:
        """The number of weights, including the output layer's once its size is known."""
        return sum(node.parameters for node in self.nodes.values())

    @property
    def multiply_adds(self) -> int:
        """In a forward pass's matrix products and convolutions, for each frame of the features."""
        return round(sum(node.multiply_adds for node in self.nodes.values()))

    @property
    def values_per_frame(self) -> int:
        """The activations for each input frame, which decide how much memory training needs."""
        nodes = self.nodes.values()
        return round(sum(node.dim / node.stride for node in nodes if node.level == "frame"))

    @property
    def receptive_field(self) -> int:
        """The fewest input frames that give an x-vector."""
        pooled = (node for node in self.nodes.values() if isinstance(node.operation, Pooling))
        return 1 + max(0, *(max(node.left, 0) + node.right for node in pooled))

    @property
    def max_chunk(self) -> int:
        """The chunk size that the pooling was written for. Later frames would be left out."""
        operations = (node.operation for node in self.nodes.values())
        return min(each.last_frame for each in operations if isinstance(each, Pooling))

    def canonical(self) -> str:
        """The text for the cache key: only what affects the weights, stable across releases."""
        return "".join(f"{node.canonical()}\n" for node in self.nodes.values())

    def resolved_text(self) -> str:
        """The xconfig as it is used: variables and sizes filled in, what is ignored commented."""
        return "\n".join(self.lines).strip() + "\n"


def build_graph(
    text: str, origin: str, *, feat_dim: int, num_targets: int | None, max_chunk_size: int = 10000
) -> Graph:
    """Parse and check an xconfig. `num_targets` is None until the speakers are known."""
    variables = {
        "feat_dim": str(feat_dim),
        # Left in place, so that nothing but the output layer can depend on the speakers.
        "num_targets": _NUM_TARGETS,
        "max_chunk_size": str(max_chunk_size),
    }
    builder = _Builder(origin, feat_dim, num_targets)
    for line in read_lines(text, origin, variables):
        builder.add(line)
    return builder.finish()


class _Builder:
    def __init__(self, origin: str, feat_dim: int, num_targets: int | None) -> None:
        self._origin = origin
        self._feat_dim = feat_dim
        self._num_targets = num_targets
        self._lines: list[Line] = []
        self._nodes: dict[str, Node] = {}
        self._layers: dict[str, str] = {}
        self._defined_on: dict[str, Line] = {}
        self._warnings: list[str] = []
        self._output: Node | None = None

    def add(self, line: Line) -> None:
        self._lines.append(line)
        if not line.kind:
            return
        self._check_line(line)
        options = Options(line, self._warnings)
        layer = options.name()
        self._claim(layer, line)
        if line.kind == "input":
            self._size_from_data(options, self._feat_dim, "the features have {} values a frame")
            self._nodes[layer] = Node(layer, layer, Input(self._feat_dim))
            self._layers[layer] = layer
        else:
            self._add_layer(layer, options)
        options.finish()

    def finish(self) -> Graph:
        if self._output is None:
            raise InputError(
                f"{self._origin} has no output layer. "
                f"End it with: output-layer name=output dim={_NUM_TARGETS}"
            )
        nodes = {node.name: node for node in needed_for([self._output.name], self._nodes)}
        self._check_size(nodes)
        used = {node.layer: node.name for node in nodes.values()}
        for layer in self._layers:
            if layer not in used:
                line = self._defined_on[layer]
                self._warnings.append(
                    line.say(f"{layer} does not feed the output and is left out.")
                )
                line.kind = f"# unused: {line.kind}"
        layers = {layer: self._layers[layer] for layer in used}
        lines = tuple(map(str, self._lines))
        return Graph(self._origin, nodes, layers, tuple(self._warnings), lines)

    def _check_line(self, line: Line) -> None:
        if line.kind not in KNOWN_TYPES:
            hint = advice_on(line.kind.lower())
            raise line.error(f"'{shorten(line.kind)}' is not a supported type of layer.{hint}")
        if line.kind == "input" and self._layers:
            raise line.error("a second input is not supported; the features are the only one.")
        if line.kind != "input" and not self._layers:
            raise line.error("the first layer must be: input name=input dim=${feat_dim}")
        if line.kind == "output-layer" and self._output:
            raise line.error("a second output layer is not supported.")
        if line.kind != "output-layer" and any(_NUM_TARGETS in v for v in line.options.values()):
            raise line.error(f"{_NUM_TARGETS} can only be the output layer's dim.")
        if len(self._layers) >= MAX_LAYERS:
            raise line.error(f"the network is over the limit of {MAX_LAYERS:,} layers.")

    def _claim(self, name: str, line: Line) -> None:
        first = self._defined_on.setdefault(name, line)
        if first is not line:
            raise line.error(f"the name '{name}' is already used on line {first.number}.")

    def _add_layer(self, layer: str, options: Options) -> None:
        line = options.line
        inputs = self._read_inputs(options)
        for suffix, operation, own in self._steps(layer, options, inputs):
            self._claim(layer + suffix, line)
            node = connect(layer + suffix, layer, operation, own or inputs, self._nodes, line)
            self._nodes[node.name] = node
            inputs = ((Term(node.name),),)
        self._layers[layer] = node.name
        if line.kind == "output-layer":
            if node.level == "frame":
                raise line.error(
                    "the output layer has a value for every frame, so there is no x-vector. Put "
                    "this above it: stats-layer name=stats config=mean+stddev(0:1:1:10000)"
                )
            self._output = node

    def _steps(self, layer: str, options: Options, inputs: Descriptor) -> list[Step]:
        input_dim = descriptor_dim(inputs, self._nodes, options.line)
        if options.line.kind != "output-layer":
            channels = descriptor_channels(inputs, self._nodes)
            sources = (self._nodes[term.node].layer for part in inputs for term in part)
            source = " and ".join(dict.fromkeys(sources))
            given = Layer(layer, options, inputs, input_dim, channels, source)
            return LAYER_TYPES[options.line.kind](given)
        dim = self._size_from_data(options, self._num_targets, "training has {} speakers")
        return [Step(".affine", Classifier(dim or 0))]

    def _size_from_data(self, options: Options, actual: int | None, fact: str) -> int | None:
        variable = options.text("dim") == _NUM_TARGETS
        written = None if variable else options.size("dim", limit=MAX_PARAMETERS)
        if actual is None:
            return None
        if written not in (None, actual):
            options.warn(f"dim={written}, but {fact.format(actual)}. Using {actual}.")
        options.line.options["dim"] = str(actual)
        return actual

    def _read_inputs(self, options: Options) -> Descriptor:
        line, earlier = options.line, list(self._layers)
        text = name_back_references(options.text("input", "[-1]"), earlier, line)
        if "input" in line.options:
            line.options["input"] = text

        def resolve(name: str) -> str:
            node = self._nodes.get(self._layers.get(name, name))
            if node is None:
                hint = did_you_mean(name, [*earlier, *self._nodes])
                raise line.error(f"no layer above this line is named '{shorten(name)}'.{hint}")
            if node is self._output:
                raise line.error(f"the output layer '{node.layer}' cannot feed another layer.")
            return node.name

        return parse_descriptor(text, line, earlier[-1], resolve)

    def _check_size(self, nodes: Mapping[str, Node]) -> None:
        parameters = sum(node.parameters for node in nodes.values())
        if parameters > MAX_PARAMETERS:
            largest = max(nodes.values(), key=lambda node: node.parameters)
            raise self._defined_on[largest.layer].error(
                f"the network has {parameters:,} parameters, over the limit of "
                f"{MAX_PARAMETERS:,}. {largest.layer} has the most; make it smaller."
            )
