"""The graphs of the built-in torch modules. Each function follows its module's `forward`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from typing import Any, TypeVar

import numpy as np

from xvecflow.arrays import Float32s
from xvecflow.formats.arrays import Arrays
from xvecflow.models.runtime import layers
from xvecflow.models.runtime.byte_maps import ByteMaps
from xvecflow.models.runtime.layers import apply
from xvecflow.models.runtime.maps import Maps, Pair
from xvecflow.models.runtime.quantised import mean_after_relu

_NORM_EPSILON, _POOLING_EPSILON, _SPEECHBRAIN_FLOOR = 1e-5, 1e-7, 1e-12
_SEGMENT_FRAMES = 100

Args = Mapping[str, Any]
AnyMaps = TypeVar("AnyMaps", Maps, ByteMaps)


@dataclass(frozen=True)
class Part:
    """The weights of a submodule. `part / "name"` is a submodule of that."""

    arrays: Arrays
    prefix: str = "module"

    def __truediv__(self, name: str | int) -> "Part":
        return Part(self.arrays, f"{self.prefix}.{name}")

    def __contains__(self, name: str) -> bool:
        return f"{self.prefix}.{name}" in self.arrays

    def __getitem__(self, name: str) -> Float32s:
        return self.arrays[f"{self.prefix}.{name}"]

    def numbered(self, stem: str, first: int, having: str) -> Iterator["Part"]:
        parts = (self / f"{stem}{number}" for number in count(first))
        return takewhile(lambda part: having in part, parts)

    def conv(
        self, maps: AnyMaps, strides: Pair = (1, 1), dilation: int = 1, pad: bool = True
    ) -> AnyMaps:
        """Apply a linear layer or a convolution."""
        bias = self.arrays.get(f"{self.prefix}.bias")
        return maps.convolved(self["weight"], bias, strides, dilation, pad)

    def wide(self, frames: Maps) -> Maps:
        """Apply a layer of many channels to each frame. It may be in int8."""
        return frames.multiplied(self["weight"], self.arrays.get(f"{self.prefix}.bias"))

    def wide_after(self, norm: "Part", frames: Maps) -> Maps:
        """Apply a batch norm, a ReLU, and then `wide`."""
        typical = mean_after_relu(norm["bias"], norm["weight"])
        return norm.norm(frames).activated().multiplied(self["weight"], None, typical)

    def norm(self, maps: AnyMaps) -> AnyMaps:
        maps = maps.normalised(self["running_mean"], self["running_var"], _NORM_EPSILON)
        return maps.scaled(self["weight"], self["bias"]) if "weight" in self else maps

    def conv_and_norm(self, number: int, maps: AnyMaps, strides: Pair = (1, 1)) -> AnyMaps:
        return (self / f"bn{number}").norm((self / f"conv{number}").conv(maps, strides))


def _resnet(part: Part, features: Maps, args: Args) -> Maps:
    frames = two_dimensional(part, features, [(1, 1), (2, 2), (2, 2), (2, 2)])
    pooled = _pooling(part / "pool", frames, args.get("pooling", "TSTP"))
    embedding = (part / "seg_1").conv(pooled)
    if "seg_2.weight" in part:
        return (part / "seg_2").conv((part / "seg_bn_1").norm(embedding.activated()))
    return embedding


def two_dimensional(part: Part, features: Maps, strides: Sequence[Pair]) -> Maps:
    """Apply a ResNet, or the head of CAM++, which ends in one more convolution."""

    def apply_to(maps: AnyMaps) -> Maps:
        maps = part.conv_and_norm(1, maps).activated()
        for stage, each in enumerate(strides, start=1):
            maps = _residual_blocks(part / f"layer{stage}", maps, each)
        if "conv2.weight" in part:
            maps = part.conv_and_norm(2, maps, (2, 1)).activated()
        return maps.flattened(by_band=False)

    bands = features.in_bands(1)
    return apply_to(ByteMaps.of(bands)) if features.graph.int8 else apply_to(bands)


def _residual_blocks(stage: Part, maps: AnyMaps, strides: Pair) -> AnyMaps:
    for block in stage.numbered("", 0, "conv1.weight"):
        if "conv3.weight" in block:
            branch = block.conv_and_norm(2, block.conv_and_norm(1, maps).activated(), strides)
            branch = block.conv_and_norm(3, branch.activated())
        else:
            branch = block.conv_and_norm(2, block.conv_and_norm(1, maps, strides).activated())
        if "shortcut.0.weight" in block:
            maps = (block / "shortcut.1").norm((block / "shortcut.0").conv(maps, strides))
        maps, strides = branch.plus(maps).activated(), (1, 1)
    return maps


def _pooling(part: Part, frames: Maps, name: str, epsilon: float = _POOLING_EPSILON) -> Maps:
    if name == "TAP":
        return frames.pooled()
    if name == "ASTP":
        hidden = _attention_input(part / "linear1", frames, partial(_pooling, part, name="TSTP"))
        return layers.attended_statistics(
            frames, hidden.activated("Tanh"), part["linear2.weight"], _POOLING_EPSILON
        )
    graph, (mean, variance) = frames.graph, layers.moments(frames)
    # The variance is unbiased, and that of one frame is zero.
    total, one = graph.add("Cast", layers.frame_count(frames), to=1), graph.constant(1)
    correction = graph.add("Div", total, graph.add("Max", graph.add("Sub", total, one), one))
    unbiased = variance.like(graph.add("Mul", variance.name, correction))
    deviation = apply("Sqrt", apply("Add", unbiased, epsilon))
    return deviation if name == "TSDP" else Maps.joined([mean, deviation])


def _attention_input(linear: Part, frames: Maps, statistics: layers.Layer) -> Maps:
    if linear["weight"].shape[1] == frames.channels:
        return linear.wide(frames)
    for_frames, for_context = np.split(linear["weight"], [frames.channels], axis=1)
    context = statistics(frames).convolved(for_context, linear["bias"])
    return layers.with_context(frames, for_frames, context)


def _campplus(part: Part, features: Maps, args: Args) -> Maps:
    maps, body = two_dimensional(part / "head", features, [(2, 1), (2, 1)]), part / "xvector"
    frames = _norm_and_relu(body / "tdnn.nonlinear", (body / "tdnn.linear").conv(maps, (1, 2)))
    graph = frames.graph
    segments = graph.add("Div", layers.frame_numbers(frames), graph.integers(_SEGMENT_FRAMES))
    for number, block in enumerate(body.numbered("block", 1, "tdnnd1.linear1.weight"), start=1):
        for layer in block.numbered("tdnnd", 1, "linear1.weight"):
            narrow = (layer / "linear1").wide_after(layer / "nonlinear1.batchnorm", frames)
            narrow = _norm_and_relu(layer / "nonlinear2", narrow)
            added = _masked_conv(layer / "cam_layer", narrow, segments, min(number, 2))
            frames = Maps.joined([frames, added])
        transit = body / f"transit{number}"
        frames = (transit / "linear").wide_after(transit / "nonlinear.batchnorm", frames)
    pooled = _pooling(
        body / "stats",
        _norm_and_relu(body / "out_nonlinear", frames),
        args.get("pooling", "TSTP"),
        args.get("pooling_epsilon", _POOLING_EPSILON),
    )
    return (body / "dense.nonlinear.batchnorm").norm((body / "dense.linear").conv(pooled))


def _norm_and_relu(part: Part, maps: Maps) -> Maps:
    return (part / "batchnorm").norm(maps).activated()


def _masked_conv(part: Part, frames: Maps, segments: str, dilation: int) -> Maps:
    """`segments` numbers each frame's segment. Padding does not count in the last one's mean."""
    window, padding = (1, _SEGMENT_FRAMES), (0, 0, 0, _SEGMENT_FRAMES - 1)
    means = frames.pooled("AveragePool", kernel_shape=window, strides=window, pads=padding)
    context = means.by_channel(frames.graph.constant(np.ones(frames.size)), frames.pooled().name)
    hidden = (part / "linear1").conv(context).activated()
    mask = (part / "linear2").conv(hidden).activated("Sigmoid").frames_at(segments)
    return apply("Mul", (part / "linear_local").conv(frames, dilation=dilation), mask)


def _wespeaker_ecapa(part: Part, features: Maps, args: Args) -> Maps:
    def tdnn(conv: Part, norm: Part, dilation: int, frames: Maps) -> Maps:
        return norm.norm(conv.conv(frames, dilation=dilation).activated())

    def wide(layer: Part, frames: Maps) -> Maps:
        return (layer / "bn").norm((layer / "conv").wide(frames).activated())

    outputs = [tdnn(part / "layer1.conv", part / "layer1.bn", 1, features)]
    for dilation in (2, 3, 4):
        first, res2, second, gate = (part / f"layer{dilation}.se_res2block.{n}" for n in range(4))
        *groups, kept = wide(first, outputs[-1]).split(8)
        each = [partial(tdnn, res2 / "convs" / n, res2 / "bns" / n, dilation) for n in range(7)]
        branch = Maps.joined([*layers.res2(groups, each), kept])
        branch = wide(second, branch)
        branch = layers.squeeze_and_excite(branch, (gate / "linear1").conv, (gate / "linear2").conv)
        outputs.append(outputs[-1].plus(branch).computed())
    frames = (part / "conv").wide(Maps.joined(outputs[1:])).activated()
    pooled = _pooling(part / "pool", frames, args.get("pooling", "ASTP"))
    embedding = (part / "linear").conv((part / "bn").norm(pooled))
    return (part / "bn2").norm(embedding) if "bn2.weight" in part else embedding


def _speechbrain_ecapa(part: Part, features: Maps, args: Args) -> Maps:
    graph, scale = features.graph, args.get("res2net_scale", 8)
    kernels = args.get("kernel_sizes", (5, 3, 3, 3, 1))
    first, *middle, last = dilations = args.get("dilations", (1, 2, 3, 4, 1))
    # The last frame is repeated until every layer can mirror its input.
    fewest = 1 + max(size // 2 * step for size, step in zip(kernels, dilations, strict=True))
    given = layers.frame_count(features)
    length = graph.add("Max", given, graph.constant(fewest, np.int64))
    last_given, last_frame = (graph.add("Sub", n, graph.integers(1)) for n in (given, length))
    features = features.frames_at(
        graph.add("Min", layers.frame_numbers(features, 0, length), last_given)
    )

    def tdnn(layer: Part, dilation: int, frames: Maps) -> Maps:
        if reach := layer["conv.weight"].shape[2] // 2 * dilation:
            stop = graph.add("Add", length, graph.constant(reach, np.int64))
            mirrored = graph.add("Abs", layers.frame_numbers(frames, -reach, stop))
            from_last = graph.add("Abs", graph.add("Sub", last_frame, mirrored))
            frames = frames.frames_at(graph.add("Sub", last_frame, from_last))
            frames = (layer / "conv").conv(frames, dilation=dilation, pad=False)
        else:
            frames = (layer / "conv").wide(frames)
        return (layer / "norm").norm(frames.activated())

    outputs = [tdnn(part / "blocks.0", first, features)]
    for number, dilation in enumerate(middle, start=1):
        block, frames = part / "blocks" / number, outputs[-1]
        kept, *groups = tdnn(block / "tdnn1", 1, frames).split(scale)
        each = [
            partial(tdnn, block / "res2net_block.blocks" / n, dilation) for n in range(scale - 1)
        ]
        branch = tdnn(block / "tdnn2", 1, Maps.joined([kept, *layers.res2(groups, each)]))
        gate = block / "se_block"
        branch = layers.squeeze_and_excite(branch, (gate / "conv1").conv, (gate / "conv2").conv)
        shortcut = (block / "shortcut").conv(frames) if "shortcut.weight" in block else frames
        outputs.append(shortcut.plus(branch).computed())
    frames = tdnn(part / "mfa", last, Maps.joined(outputs[1:]))
    statistics = partial(layers.statistics, floor=_SPEECHBRAIN_FLOOR)
    hidden = _attention_input(part / "asp.tdnn.conv", frames, statistics).activated()
    hidden = (part / "asp.tdnn.norm").norm(hidden).activated("Tanh")
    pooled = layers.attended_statistics(frames, hidden, part["asp.conv.weight"], _SPEECHBRAIN_FLOOR)
    return (part / "fc").conv((part / "asp_bn").norm(pooled))


GRAPHS: dict[str, Callable[[Part, Maps, Args], Maps]] = {
    "campplus": _campplus,
    "wespeaker-resnet": _resnet,
    "wespeaker-ecapa": _wespeaker_ecapa,
    "speechbrain-ecapa": _speechbrain_ecapa,
}
"""By the names in `modules.built_in`. The other networks run on torch."""
