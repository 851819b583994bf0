"""Reading the nodes of an nnet3 model, and translating them into an xconfig."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

from xvecflow.errors import InputError
from xvecflow.formats.kaldi_io import damaged_copy
from xvecflow.formats.kaldi_nnet3 import Component, read_nnet3
from xvecflow.models.pretrained.kaldi.nnet3_components import (
    STAGES,
    check_sizes,
    stats_config,
    xconfig_options,
)
from xvecflow.models.xconfig.descriptors import Descriptor, Term, parse_descriptor
from xvecflow.models.xconfig.graph import Graph, build_graph
from xvecflow.models.xconfig.layer_types import LAYER_TYPES
from xvecflow.models.xconfig.lines import INTEGER, Line, read_lines, shorten

# Kaldi's scripts wrap a pooling node like this, to no effect.
_ROUNDED = re.compile(r"Round\(([^ ,()]+), ?1\)")

_ALONE = ("affine", "linear", "batchnorm", "renorm", "no-op")
_LONGEST_LAYER = 3


@dataclass(frozen=True)
class WiredNode:
    name: str
    component: Component
    inputs: Descriptor

    @property
    def stage(self) -> str:
        return STAGES[self.component.kind]

    @property
    def source(self) -> str | None:
        return only_node(self.inputs)


@dataclass(frozen=True)
class Wiring:
    """The nodes of an nnet3 model, and how they are connected."""

    input_name: str
    input_dim: int
    nodes: Mapping[str, WiredNode]
    output: str
    """The name of the model's output node."""


def read_wiring(path: Path) -> Wiring:
    text, components = read_nnet3(path, STAGES)
    lines = [line for line in read_lines(text, str(path), {}) if line.kind]
    inputs: dict[str, int] = {}
    nodes: dict[str, WiredNode] = {}
    output = None
    for line in lines:
        name, dim = line.options.get("name", ""), line.options.get("dim", "")
        component = components.get(line.options.get("component", ""))
        if line.kind == "input-node" and not inputs and INTEGER.fullmatch(dim):
            inputs[name] = int(dim)
        elif line.kind == "component-node" and component:
            nodes[name] = WiredNode(name, component, _inputs(line, {*inputs, *nodes}))
        elif line.kind != "output-node":
            raise InputError(
                f"{path}: the {shorten(line.kind)} '{shorten(name)}' cannot be imported. "
                "A model must have one input-node, and then only component and output nodes."
            )
    for line in lines:
        if line.kind == "output-node" and line.options.get("name") == "output":
            output = only_node(_inputs(line, set(nodes)))
    if not inputs or output is None:
        raise damaged_copy(path, "it has no input, or no output that is one node")
    return Wiring(*inputs.popitem(), nodes, output)


def only_node(inputs: Descriptor) -> str | None:
    """The node that a descriptor passes on unchanged, if that is all it does."""
    node = inputs[0][0].node
    return node if inputs == ((Term(node),),) else None


def format_descriptor(inputs: Descriptor, rename: Callable[[str], str]) -> str:
    """Write a descriptor in the notation that nnet3 and xconfig share."""

    def term(each: Term) -> str:
        text = rename(each.node)
        text = text if each.scale == 1 else f"Scale({each.scale}, {text})"
        return f"Offset({text}, {each.offset})" if each.offset else text

    parts = [reduce("Sum({}, {})".format, map(term, part)) for part in inputs]
    return parts[0] if len(parts) == 1 else f"Append({', '.join(parts)})"


def _inputs(line: Line, earlier: set[str]) -> Descriptor:
    text = _ROUNDED.sub(r"\1", line.options.get("input", ""))
    return parse_descriptor(text, line, "", partial(_known, line, earlier))


def _known(line: Line, earlier: set[str], name: str) -> str:
    if name not in earlier:
        raise line.error(f"'{shorten(name)}' is not a node above; recurrence cannot be imported.")
    return name


@dataclass(frozen=True)
class Translation:
    """An nnet3 model as an xconfig graph."""

    graph: Graph
    components: Mapping[str, Component]
    """Keyed by the graph's node names. A model without an output layer has none for it."""
    names: Mapping[str, str]
    """Our name for each of Kaldi's nodes. They differ only in models wired by hand."""
    output: str
    """The graph's name for the node that is the output of Kaldi's model."""


def translate_nnet3(path: Path, extracted: str | None) -> Translation:
    """Group a model's nodes into xconfig layers.

    `extracted` is the node that extract.config names, which cannot be the output layer.
    """
    wiring = read_wiring(path)
    classifier = _classifier(wiring, extracted)
    layers = _Layers(wiring, classifier)
    # A model that was cut short at its embedding gets one class, as every network has an output.
    classes = xconfig_options(classifier.component)["dim"] if classifier else 1
    last = classifier.inputs if classifier else ((Term(wiring.output),),)
    name = classifier.name.removesuffix(".affine") if classifier else "output"
    layers.add("output-layer", name, last, {}, {classifier.name: ".affine"} if classifier else {})
    text, origin = "\n".join(layers.lines), f"{path} (as an xconfig)"
    graph = build_graph(text, origin, feat_dim=wiring.input_dim, num_targets=int(str(classes)))
    components = {
        ours: wiring.nodes[theirs].component
        for theirs, ours in layers.names.items()
        if theirs in wiring.nodes and ours in graph.nodes
    }
    for ours, component in components.items():
        check_sizes(component, graph.nodes[ours])
    return Translation(graph, components, layers.names, layers.names.get(wiring.output, ""))


def _classifier(wiring: Wiring, extracted: str | None) -> WiredNode | None:
    """Find the output layer: the affine node before a log-softmax, or an output not extracted."""
    nodes = [wiring.nodes[wiring.output], *wiring.nodes.values()]
    softmaxes = [node.source for node in nodes if node.stage == "log-softmax"]
    plain = extracted not in (None, wiring.output) or wiring.output == "output.affine"
    for name in softmaxes or [wiring.output] * plain:
        if name and name in wiring.nodes and wiring.nodes[name].stage == "affine":
            return wiring.nodes[name]
    return None


class _Layers:
    """Writes the xconfig lines of the input and the hidden layers."""

    def __init__(self, wiring: Wiring, classifier: WiredNode | None) -> None:
        self.lines = [f"input name={wiring.input_name} dim={wiring.input_dim}"]
        self.names = {wiring.input_name: wiring.input_name}
        self._ends = {wiring.input_name: wiring.input_name}
        self._nodes = [node for node in wiring.nodes.values() if node is not classifier]
        for node in self._nodes:
            ends_model = node.stage == "log-softmax" and classifier
            if node.name not in self.names and not ends_model:
                self._start_layer(node)

    def add(
        self,
        kind: str,
        name: str,
        inputs: Descriptor,
        options: Mapping[str, object],
        suffixes: Mapping[str, str],
    ) -> None:
        """`suffixes` says what each of the layer's nodes adds to its name."""
        values = {"name": name, **options, "input": self._input(inputs)}
        written = (f"{key}={value}" for key, value in values.items() if value != "")
        self.lines.append(" ".join([kind, *written]))
        self.names |= {theirs: name + suffix for theirs, suffix in suffixes.items()}
        self._ends |= dict.fromkeys(list(suffixes)[-1:], name)

    def _start_layer(self, node: WiredNode) -> None:
        after = self._after(node)
        if node.stage == "extraction" and after and after.stage == "pooling":
            config = stats_config(node.component, after.component)
            suffix = f"-pooling-0-{after.component.integer('RightContext')}"
            name = after.name.removesuffix(suffix)
            self.add("stats-layer", name, node.inputs, {"config": config}, {after.name: suffix})
            self.names[node.name] = f"{name}-extraction"
        elif chain := self._chain(node):
            self._add_chain(chain)
        elif node.stage in _ALONE:
            options = xconfig_options(node.component)
            self.add(f"{node.stage}-component", node.name, node.inputs, options, {node.name: ""})
        else:
            raise InputError(
                f"{node.component.path}: {node.name} is a {node.component.kind}Component in a "
                "place where no layer type of docs/networks.md has one, so it cannot be imported."
            )

    def _after(self, node: WiredNode) -> WiredNode | None:
        return next((each for each in self._nodes if each.source == node.name), None)

    def _chain(self, first: WiredNode) -> list[WiredNode]:
        """Return the longest run of nodes from `first` that one layer type can express."""
        after = self._after(first)
        if after and first.name == f"{after.name.removesuffix('.affine')}.linear":
            rest = self._chain(after) if first.stage == "linear" else []
            return [first, *rest] if rest else []
        if first.stage != "affine":
            return []
        chain, layer = [first], first.name.removesuffix(".affine")
        while len(chain) <= _LONGEST_LAYER and (after := self._after(chain[-1])):
            chain.append(after)
        while len(chain) > 1:
            last = chain[-1]
            can_stand_alone = last.stage in _ALONE and not last.component.flag("AddLogStddev")
            apart = can_stand_alone and not last.name.startswith(f"{layer}.")
            if not apart and _layer_type(chain) in LAYER_TYPES and chain[1].stage != "affine":
                return chain
            chain.pop()
        return []

    def _add_chain(self, chain: list[WiredNode]) -> None:
        narrowed = chain[0].stage == "linear"
        options = {"bottleneck-dim": xconfig_options(chain[0].component)["dim"]} if narrowed else {}
        for node in chain[narrowed:]:
            options |= xconfig_options(node.component)
        name = chain[narrowed].name.removesuffix(".affine")
        suffixes = {node.name: f".{node.stage}" for node in chain}
        self.add(_layer_type(chain[narrowed:]), name, chain[0].inputs, options, suffixes)

    def _input(self, inputs: Descriptor) -> str:
        """Return the shortest `input=` value for a descriptor, or nothing for the default."""
        previous = next(reversed(self._ends))
        offsets = [part[0].offset for part in inputs]
        if inputs == tuple((Term(previous, offset),) for offset in offsets):
            return "" if offsets == [0] else f"Append({','.join(map(str, offsets))})"
        return format_descriptor(inputs, lambda n: self._ends.get(n) or self.names.get(n, n))


def _layer_type(chain: list[WiredNode]) -> str:
    return "-".join([*(node.stage for node in chain[1:]), "layer"])
