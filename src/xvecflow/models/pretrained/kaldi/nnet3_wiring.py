"""The lines that connect the nodes of an nnet3 model."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

from xvecflow.errors import InputError
from xvecflow.formats.kaldi_nnet3 import Component, read_nnet3
from xvecflow.formats.kaldi_stream import cut_or_damaged
from xvecflow.models.pretrained.kaldi.nnet3_components import STAGES
from xvecflow.models.xconfig.descriptors import Descriptor, Term, parse_descriptor
from xvecflow.models.xconfig.lines import INTEGER, Line, read_lines, shorten

# Kaldi's scripts wrap a pooling node like this, to no effect.
_ROUNDED = re.compile(r"Round\(([^ ,()]+), ?1\)")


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
    input_name: str
    input_dim: int
    nodes: Mapping[str, WiredNode]
    output: str
    """The node that the model puts out."""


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
        raise cut_or_damaged(path, "it has no input, or no output that is one node")
    return Wiring(*inputs.popitem(), nodes, output)


def only_node(inputs: Descriptor) -> str | None:
    """The node that a descriptor passes on unchanged, if that is all it does."""
    node = inputs[0][0].node
    return node if inputs == ((Term(node),),) else None


def format_descriptor(inputs: Descriptor, rename: Callable[[str], str]) -> str:
    """In the notation that nnet3 and xconfig share."""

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
