"""Which layers give x-vectors, and Kaldi's extract.config that names one."""

import re
from collections.abc import Sequence

from xvecflow.errors import InputError, did_you_mean
from xvecflow.models.xconfig.graph import Graph
from xvecflow.models.xconfig.lines import NAME, read_lines, shorten
from xvecflow.models.xconfig.nodes import Node
from xvecflow.models.xconfig.operations import Affine

_EXAMPLE = "output-node name=output input=tdnn6.affine"
# Kaldi's scripts wrap the pooling node like this, to no effect.
_ROUNDED = re.compile(r"Round ?\( ?([^ ,]+) ?, ?1 ?\)")


def extractable(graph: Graph) -> dict[str, Node]:
    """The nodes that can give an x-vector, under the names that users know them by."""
    nodes = [node for node in graph.nodes.values() if node.level == "segment"][:-1]
    return {
        node.name if node.name.startswith(f"{node.layer}.") else node.layer: node for node in nodes
    }


def choose_layers(graph: Graph, names: Sequence[str], origin: str) -> list[str]:
    """Resolve `auto` and check every name. `origin` says where the names were given."""
    if not names:
        raise InputError(f"{origin}: no layer is named.\n{_choices(graph)}")
    chosen = [_first_affine(graph) if name == "auto" else name for name in names]
    for name in chosen:
        if fault := _fault(graph, name):
            raise InputError(f"{origin}: {fault}\n{_choices(graph)}")
    return list(dict.fromkeys(chosen))


def parse_extract_config(text: str, origin: str) -> str:
    """Return the node that a Kaldi extract.config names."""
    lines = [line for line in read_lines(text, origin, {}) if line.kind]
    if not lines:
        raise InputError(f"{origin} is empty. It should be one line, such as: {_EXAMPLE}")
    if len(lines) > 1:
        raise lines[1].error(f"only one line is supported, such as: {_EXAMPLE}")
    (line,) = lines
    keys = set(line.options) - {"objective"}
    if line.kind != "output-node" or keys != {"name", "input"}:
        raise line.error(f"expected a line such as: {_EXAMPLE}")
    written = line.options["input"].strip("\"'")
    node = found[1] if (found := _ROUNDED.fullmatch(written)) else written
    if not NAME.fullmatch(node):
        raise line.error(f"input={shorten(written)} must name one node, as in: {_EXAMPLE}")
    return node


def format_extract_config(graph: Graph, layer: str) -> str:
    """The extract.config with which Kaldi extracts from this layer."""
    (name,) = choose_layers(graph, [layer], "extract.config")
    return f"output-node name=output input={graph.layers.get(name, name)}\n"


def _first_affine(graph: Graph) -> str:
    """The first affine node after pooling, past any bottleneck; failing that, the pooling."""
    nodes = extractable(graph)
    affine = {
        node.layer: name for name, node in nodes.items() if isinstance(node.operation, Affine)
    }
    return next(iter(affine.values() or nodes))


def _fault(graph: Graph, name: str) -> str:
    node = graph.find(name)
    if node is None:
        hint = did_you_mean(name, [*extractable(graph), "auto"])
        return f"{graph.origin} has no layer '{shorten(name)}'.{hint}"
    if node.level == "frame":
        return (
            f"'{name}' is a frame-level layer of {graph.origin}: it comes before the pooling, "
            "so it gives a vector for every frame and none for the utterance."
        )
    if node is graph.output:
        return f"'{name}' is the output layer of {graph.origin}, which scores training speakers."
    return ""


def _choices(graph: Graph) -> str:
    sizes = ", ".join(f"{name} ({node.dim})" for name, node in extractable(graph).items())
    return (
        f"Use {_first_affine(graph)}, which is what 'auto' chooses, or another layer after the "
        f"pooling.\nValid layers and their sizes: {sizes}."
    )
