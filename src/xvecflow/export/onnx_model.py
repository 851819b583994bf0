"""The extractor as an ONNX model: a loop over chunks around the network."""

from collections.abc import Mapping

import onnx
from onnx import TensorProto, helper

from xvecflow.extraction.extractor import Extractor
from xvecflow.formats.onnx_builder import OnnxBuilder

INPUT = "features"
WAVEFORM_INPUT = "samples"
OUTPUT = "xvector"


def build_model(
    extractor: Extractor, metadata: Mapping[str, str], waveform: bool = False
) -> onnx.ModelProto:
    """From [batch, frames, features] to the x-vectors of the extractor's one layer.

    A `waveform` model takes [batch, samples], and embeds them whole.
    """
    spec, (layer,) = extractor.network.spec, extractor.layers
    network, size = extractor.network.to_onnx(layer), spec.size_of(layer)
    add = OnnxBuilder("utterance")
    if waveform:
        given = _value(WAVEFORM_INPUT, TensorProto.FLOAT, ["batch", "samples"])
        add("Identity", add.call(network.graph, WAVEFORM_INPUT), name=OUTPUT)
    else:
        given = _value(INPUT, TensorProto.FLOAT, ["batch", "frames", spec.feature_dim])
        frames = add("Gather", add("Shape", INPUT), 1)
        chunks = add("Add", add("Div", add("Sub", frames, 1), extractor.max_chunk), 1)
        shares = add("Loop", chunks, "", body=_chunk_graph(extractor, network.graph, size, frames))
        add("ReduceSum", shares, [0], keepdims=0, name=OUTPUT)
    model = helper.make_model(
        add.graph([given], [_value(OUTPUT, TensorProto.FLOAT, ["batch", size])]),
        opset_imports=network.opset_import,
        ir_version=network.ir_version,
        functions=network.functions,
        producer_name="xvecflow",
    )
    helper.set_model_props(model, dict(metadata))
    return model


def _value(name: str, element: int, shape: list[str | int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element, shape)


def _chunk_graph(
    extractor: Extractor, network: onnx.GraphProto, size: int, frames: str
) -> onnx.GraphProto:
    """One chunk's x-vector, times its share of all the frames."""
    add = OnnxBuilder("chunk")
    start = add("Mul", "number", extractor.max_chunk)
    length = add("Min", add("Sub", frames, start), extractor.max_chunk)
    padded = add("Max", length, extractor.min_chunk)
    before = add("Div", add("Sub", padded, length), 2)
    times = add("Sub", add("Range", 0, padded, 1), before)
    times = add("Max", add("Min", times, add("Sub", length, 1)), 0)
    chunk = add("Gather", INPUT, add("Add", times, start), axis=1)
    xvector = add.call(network, chunk)
    share = add("Div", *(add("Cast", each, to=TensorProto.FLOAT) for each in (length, frames)))
    return add.graph(
        [_value("number", TensorProto.INT64, []), _value("going", TensorProto.BOOL, [])],
        [
            _value(add("Identity", "going"), TensorProto.BOOL, []),
            _value(add("Mul", xvector, share), TensorProto.FLOAT, ["batch", size]),
        ],
    )
