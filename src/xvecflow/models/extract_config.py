"""Kaldi's extract.config, which names the layer that gives x-vectors in any kind of network."""

import re

from xvecflow.errors import InputError
from xvecflow.models.spec import NetworkSpec
from xvecflow.models.xconfig.lines import read_lines, shorten

LAYER_NAME = re.compile(r"\w[\w.-]*")
"""Allows more than Kaldi does, since a submodule's name may begin with a digit."""

_LONGEST_NAME = 200
_EXAMPLE = "output-node name=output input=tdnn6.affine"
# Kaldi's scripts wrap the pooling node like this, to no effect.
_ROUNDED = re.compile(r"Round ?\( ?([^ ,]+) ?, ?1 ?\)")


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
    if not LAYER_NAME.fullmatch(node) or len(node) > _LONGEST_NAME:
        raise line.error(f"input={shorten(written)} must name one node, as in: {_EXAMPLE}")
    return node


def format_extract_config(spec: NetworkSpec, layer: str) -> str:
    """The extract.config with which Kaldi extracts from this layer."""
    (name,) = spec.choose_layers([layer], "extract.config")
    return f"output-node name=output input={spec.find(name)}\n"
