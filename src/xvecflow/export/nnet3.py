"""A network as an nnet3 model, with the nodes that Kaldi's scripts would make of its xconfig."""

from collections.abc import Mapping
from pathlib import Path

from xvecflow.errors import InputError
from xvecflow.formats.kaldi_nnet3 import Fields, write_nnet3
from xvecflow.models.pretrained.kaldi.nnet3_components import (
    Weights,
    as_component,
    nonlinearity,
    pooling_components,
)
from xvecflow.models.pretrained.kaldi.nnet3_wiring import format_descriptor
from xvecflow.models.xconfig.graph import Graph
from xvecflow.models.xconfig.lines import read_lines
from xvecflow.models.xconfig.nodes import Node
from xvecflow.models.xconfig.operations import StatsPooling


def write_network(path: Path, graph: Graph, weights: Mapping[str, Weights]) -> None:
    """`weights` holds each node's, by its name."""
    wiring = [f"input-node name=input dim={graph.input.dim}"]
    components: dict[str, tuple[str, Fields]] = {}

    def add(name: str, component: tuple[str, Fields], inputs: str) -> None:
        components[name] = component
        wiring.append(f"component-node name={name} component={name} input={inputs}")

    def rename(name: str) -> str:
        return "input" if name == graph.input.name else name

    for node in list(graph.nodes.values())[1:]:
        inputs = format_descriptor(node.inputs, rename)
        if node.name in ("input", "output"):
            raise _refusal(graph, node, "has a name that Kaldi reserves")
        if isinstance(node.operation, StatsPooling):
            sums = f"{node.layer}-extraction-0-{node.operation.last_frame}"
            extraction, pooling = pooling_components(node.input_dim, node.operation)
            add(sums, extraction, inputs)
            add(node.name, pooling, sums)
        elif component := as_component(node, weights[node.name]):
            add(node.name, component, inputs)
        else:
            raise _refusal(graph, node, "cannot be exported to Kaldi")
    softmax = f"{graph.output.layer}.log-softmax"
    add(softmax, ("LogSoftmax", nonlinearity(graph.output.dim)), graph.output.name)
    wiring.append(f"output-node name=output input={softmax} objective=linear")
    write_nnet3(path, wiring, components)


def _refusal(graph: Graph, node: Node, fault: str) -> InputError:
    lines = read_lines(graph.resolved_text(), graph.origin, {})
    kinds = {line.options.get("name", "").strip("\"'"): line.kind for line in lines}
    return InputError(
        f"{graph.origin}: the {kinds[node.layer]} '{node.layer}' {fault}. "
        "For Kaldi, train with 'network: tdnn', 'etdnn' or 'small'; or export this one to ONNX."
    )
