"""Building the ONNX model: the network from `torch.onnx.export`, inside a loop over chunks."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import onnx
import torch
from torch import Tensor, nn

from xvecflow.extraction.extractor import Extractor
from xvecflow.models.embedder import Embedder
from xvecflow.models.modules.embedder import reporting_errors

_OPSET = 18
# The oldest that has this opset, so that older runtimes can load the file.
_IR_VERSION = 8
_EXAMPLE_FRAMES = 333

# What `Extractor` does around the network, whose nodes replace `Network`. It is written by hand
# because torch unrolls a Python loop for the example's length, and its `while_loop` is a prototype.
_CHUNK_LOOP = """
extractor (float[batch, frames, {feature_dim}] features) => (float[batch, {size}] xvector)
<int64 loop_0 = {{0}}, int64 loop_1 = {{1}}, int64 loop_2 = {{2}}, int64[1] loop_axis = {{0}},
 int64 loop_min = {{{min_chunk}}}, int64 loop_max = {{{max_chunk}}}>
{{
    loop_shape = Shape(features)
    loop_frames = Gather(loop_shape, loop_1)
    loop_last_frame = Sub(loop_frames, loop_1)
    loop_last_chunk = Div(loop_last_frame, loop_max)
    loop_chunks = Add(loop_last_chunk, loop_1)
    loop_terms = Loop(loop_chunks, "") <body = chunk (int64 loop_number, bool loop_running)
            => (bool loop_continue, float[batch, {size}] loop_term) {{
        loop_continue = Identity(loop_running)
        loop_start = Mul(loop_number, loop_max)
        loop_remaining = Sub(loop_frames, loop_start)
        loop_length = Min(loop_remaining, loop_max)

        # Pad a short chunk by repeating its first and last frames.
        loop_padded = Max(loop_length, loop_min)
        loop_missing = Sub(loop_padded, loop_length)
        loop_before = Div(loop_missing, loop_2)
        loop_positions = Range(loop_0, loop_padded, loop_1)
        loop_offsets = Sub(loop_positions, loop_before)
        loop_last = Sub(loop_length, loop_1)
        loop_capped = Min(loop_offsets, loop_last)
        loop_clipped = Max(loop_capped, loop_0)
        loop_rows = Add(loop_clipped, loop_start)
        loop_input = Gather <axis = 1> (features, loop_rows)
        loop_output = Network(loop_input)

        # Weight its x-vector by its share of the frames.
        loop_part = Cast <to = 1> (loop_length)
        loop_whole = Cast <to = 1> (loop_frames)
        loop_share = Div(loop_part, loop_whole)
        loop_term = Mul(loop_output, loop_share)
    }}>
    xvector = ReduceSum <keepdims = 0> (loop_terms, loop_axis)
}}
"""


def build_model(
    extractor: Extractor, metadata: Mapping[str, str], waveform: bool = False
) -> onnx.ModelProto:
    """Return a model from [batch, frames, features] to the x-vectors of the extractor's one layer.

    A `waveform` model takes [batch, samples] instead, and neither pads nor cuts them.
    """
    spec, (layer,) = extractor.network.spec, extractor.layers
    size, frames = spec.size_of(layer), max(2 * spec.min_frames, _EXAMPLE_FRAMES)
    example = torch.zeros(2, min(frames, spec.max_frames or frames), spec.feature_dim)
    if waveform:
        network = _trace(extractor.network, layer, example.flatten(1), "samples", "xvector")
        graph = body = onnx.parser.parse_graph(
            f"extractor (float[batch, samples] samples) => (float[batch, {size}] xvector) "
            "{ xvector = Network(samples) }"
        )
    else:
        network = _trace(extractor.network, layer, example, "loop_input", "loop_output")
        chunks = {"min_chunk": extractor.min_chunk, "max_chunk": extractor.max_chunk}
        text = _CHUNK_LOOP.format(feature_dim=spec.feature_dim, size=size, **chunks)
        graph = onnx.parser.parse_graph(text)
        (body,) = (node.attribute[0].g for node in graph.node if node.op_type == "Loop")
    _insert_network(body, network.graph)
    model = onnx.helper.make_model(
        graph,
        opset_imports=network.opset_import,
        ir_version=_IR_VERSION,
        functions=network.functions,
        producer_name="xvecflow",
    )
    onnx.helper.set_model_props(model, dict(metadata))
    return model


class _OneLayer(nn.Module):
    def __init__(self, network: Embedder, layer: str) -> None:
        super().__init__()
        self.network, self._layer = network, layer

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network.embed_for_export(inputs, self._layer)


def _trace(
    network: Embedder, layer: str, example: Tensor, input_name: str, output_name: str
) -> onnx.ModelProto:
    """Export one layer's x-vectors, for any batch size and length."""
    fix = "torch.onnx.export must be able to follow it for any batch size and length."
    with (
        _without_warnings(),
        reporting_errors(network.spec.origin, network.code, "cannot be exported to ONNX", fix),
    ):
        program = torch.onnx.export(
            _OneLayer(network, layer).eval(),
            (example,),
            input_names=[input_name],
            output_names=[output_name],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        # These hold stack traces, with the paths of the machine that exported.
        node.metadata_props.clear()
    model: onnx.ModelProto = program.model_proto
    return model


def _insert_network(graph: onnx.GraphProto, network: onnx.GraphProto) -> None:
    """Replace the graph's `Network` node by the network's nodes and weights."""
    nodes = [
        each
        for node in graph.node
        for each in (network.node if node.op_type == "Network" else [node])
    ]
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.initializer.extend(network.initializer)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Hide the exporter's warnings, which concern its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
