"""The matrix products of frame-level layers in 8-bit integers, computed by onnxruntime."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from xvecflow.arrays import Float64s
from xvecflow.models.runtime.quantised import weight_steps
from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.graph import Graph
from xvecflow.models.xconfig.nodes import Node
from xvecflow.models.xconfig.spec import dense_nodes
from xvecflow.onnx_sessions import cpu_session

# torch's own dynamic quantisation is deprecated, and keeps only 7 bits of the input.
_PRODUCT = """
<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
product (float[1, frames, inputs] x) => (float[1, frames, outputs] y) {
    y = com.microsoft.DynamicQuantizeMatMul(x, levels, steps, "", bias)
}
"""


class Int8Layers:
    """A `FastPath` for the graph's `dense_nodes`, and the batch norms that feed only those.

    Such a batch norm only scales: its offset moves into the next layer's bias, so that a ReLU's
    zeros stay zeros. Otherwise they would all get the same rounding error, which pooling would
    not average out.
    """

    def __init__(self, graph: Graph, module_of: Callable[[Node], Any]) -> None:
        dense = dense_nodes(graph)
        others = [node for node in graph.nodes.values() if node not in dense]
        needs_offset = {term.node for node in others for term in node.terms}
        self._layers: dict[str, Callable[[Tensor], Tensor]] = {}
        offsets = {}
        for node in others:
            is_norm = isinstance(node.operation, op.BatchNorm) and node.level == "frame"
            if is_norm and node.name not in needs_offset:
                scale, offset = module_of(node).scale_and_offset(node.dim)
                self._layers[node.name], offsets[node.name] = scale.mul, offset.detach().numpy()
        for node in dense:
            parts = [np.zeros(graph.nodes[part[0].node].dim) for part in node.inputs]
            for total, part in zip(parts, node.inputs, strict=True):
                total += sum(term.scale * offsets.get(term.node, 0.0) for term in part)
            self._layers[node.name] = _quantised(module_of(node), np.concatenate(parts))

    def __contains__(self, node: Node) -> bool:
        return node.name in self._layers

    def compute(self, node: Node, frames: Tensor, spliced: Callable[[], Tensor]) -> Tensor:
        return self._layers[node.name](spliced())


def _quantised(layer: nn.Linear, input_offset: Float64s) -> Callable[[Tensor], Tensor]:
    """Return a function that applies the layer to its argument plus `input_offset`."""
    weights = {name: each.numpy() for name, each in layer.state_dict().items()}
    matrix = weights["weight"].T
    steps = weight_steps(matrix)
    levels = np.rint(matrix / steps).astype(np.int8)
    bias = weights.get("bias", 0) + input_offset @ levels * steps

    model = onnx.parser.parse_model(_PRODUCT)
    for name, array in {"levels": levels, "steps": steps, "bias": bias.astype(np.float32)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    # Each layer has threads of its own, which must not hold the cores while the next one runs.
    entries = {"session.force_spinning_stop": "1"}
    session = cpu_session(model.SerializeToString(), torch.get_num_threads(), entries)
    return lambda values: torch.from_numpy(session.run(None, {"x": values.numpy()})[0])
