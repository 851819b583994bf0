"""An nnet3 model as an xconfig. Its nodes are gathered into the layers that would make them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from xvecflow.errors import InputError
from xvecflow.formats.kaldi_nnet3 import Component
from xvecflow.models.pretrained.kaldi.nnet3_components import (
    check_sizes,
    stats_config,
    xconfig_options,
)
from xvecflow.models.pretrained.kaldi.nnet3_wiring import (
    WiredNode,
    Wiring,
    format_descriptor,
    read_wiring,
)
from xvecflow.models.xconfig.descriptors import Descriptor, Term
from xvecflow.models.xconfig.graph import Graph, build_graph
from xvecflow.models.xconfig.layer_types import LAYER_TYPES

_ALONE = ("affine", "linear", "batchnorm", "renorm", "no-op")
_LONGEST_LAYER = 3


@dataclass(frozen=True)
class Translation:
    graph: Graph
    components: Mapping[str, Component]
    """By our nodes' names. The output layer's is absent if the model was cut short."""
    names: Mapping[str, str]
    """Our name for each of Kaldi's nodes. They differ only in models wired by hand."""
    output: str
    """The node of ours that Kaldi's model puts out."""


def translate_nnet3(path: Path, extracted: str | None) -> Translation:
    """`extracted` is the node that extract.config names, which is thus no output layer."""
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
    """The affine node before a log-softmax, or one that is put out but not extracted."""
    nodes = [wiring.nodes[wiring.output], *wiring.nodes.values()]
    softmaxes = [node.source for node in nodes if node.stage == "log-softmax"]
    plain = extracted not in (None, wiring.output) or wiring.output == "output.affine"
    for name in softmaxes or [wiring.output] * plain:
        if name and name in wiring.nodes and wiring.nodes[name].stage == "affine":
            return wiring.nodes[name]
    return None


class _Layers:
    """The lines of the input and the hidden layers."""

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
        """The most nodes from `first` on that make one layer of an affine and further stages."""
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
        """As briefly as a person would write it."""
        previous = next(reversed(self._ends))
        offsets = [part[0].offset for part in inputs]
        if inputs == tuple((Term(previous, offset),) for offset in offsets):
            return "" if offsets == [0] else f"Append({','.join(map(str, offsets))})"
        return format_descriptor(inputs, lambda n: self._ends.get(n) or self.names.get(n, n))


def _layer_type(chain: list[WiredNode]) -> str:
    return "-".join([*(node.stage for node in chain[1:]), "layer"])
