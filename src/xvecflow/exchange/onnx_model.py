"""The extractor as an ONNX model: a loop over chunks around the network.

It is written from the graph, not traced, so that it does not vary with torch's version.
"""

from collections.abc import Mapping

import onnx
from onnx import TensorProto, helper

from xvecflow.extraction.extractor import Extractor
from xvecflow.models.xconfig.nodes import Node
from xvecflow.models.xconfig.onnx.builder import IR_VERSION, OPSET, OnnxBuilder
from xvecflow.models.xconfig.onnx.network import add_network

INPUT = "features"
OUTPUT = "xvector"


def build_model(extractor: Extractor, metadata: Mapping[str, str]) -> onnx.ModelProto:
    """From [batch, frames, features] to the x-vectors of the extractor's one layer."""
    graph, (layer,) = extractor.network.graph, extractor.layers
    wanted = graph.nodes[graph.layers.get(layer, layer)]
    add = OnnxBuilder("utterance")
    frames = add("Gather", add("Shape", INPUT), 1)
    chunks = add("Add", add("Div", add("Sub", frames, 1), extractor.max_chunk), 1)
    shares = add("Loop", chunks, "", body=_chunk_graph(extractor, wanted, frames))
    add("ReduceSum", shares, [0], keepdims=0, name=OUTPUT)
    whole = add.graph(
        [_value(INPUT, TensorProto.FLOAT, ["batch", "frames", graph.input.dim])],
        [_value(OUTPUT, TensorProto.FLOAT, ["batch", wanted.dim])],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        whole, opset_imports=opsets, ir_version=IR_VERSION, producer_name="xvecflow"
    )
    helper.set_model_props(model, dict(metadata))
    return model


def _value(name: str, element: int, shape: list[str | int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element, shape)


def _chunk_graph(extractor: Extractor, wanted: Node, frames: str) -> onnx.GraphProto:
    """One chunk's x-vector, times its share of all the frames."""
    add = OnnxBuilder("chunk")
    start = add("Mul", "number", extractor.max_chunk)
    length = add("Min", add("Sub", frames, start), extractor.max_chunk)
    padded = add("Max", length, extractor.min_chunk)
    before = add("Div", add("Sub", padded, length), 2)
    times = add("Sub", add("Range", 0, padded, 1), before)
    times = add("Max", add("Min", times, add("Sub", length, 1)), 0)
    chunk = add("Gather", INPUT, add("Add", times, start), axis=1)
    (xvector,) = add_network(add, extractor.network, [wanted], chunk)
    share = add("Div", *(add("Cast", each, to=TensorProto.FLOAT) for each in (length, frames)))
    return add.graph(
        [_value("number", TensorProto.INT64, []), _value("going", TensorProto.BOOL, [])],
        [
            _value(add("Identity", "going"), TensorProto.BOOL, []),
            _value(add("Mul", xvector, share), TensorProto.FLOAT, ["batch", wanted.dim]),
        ],
    )
