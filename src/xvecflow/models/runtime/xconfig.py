"""The graph of an xconfig network. It follows the torch modules of `xconfig.interpreter`."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np

from xvecflow.formats.arrays import Arrays
from xvecflow.models.runtime import layers
from xvecflow.models.runtime.maps import Maps, batch_norm
from xvecflow.models.runtime.modules import Part
from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.descriptors import Term
from xvecflow.models.xconfig.nodes import Node, module_name, needed_for
from xvecflow.models.xconfig.spec import XconfigSpec


def build(spec: XconfigSpec, arrays: Arrays, features: Maps, names: Sequence[str]) -> list[Maps]:
    nodes, wanted = spec.graph.nodes, [spec.node(name).name for name in names]
    values = {spec.graph.input.name: features}
    for node in needed_for(wanted, nodes)[1:]:
        sums = ([_term(term, node, nodes, values) for term in part] for part in node.inputs)
        given = Maps.joined([reduce(Maps.plus, terms) for terms in sums])
        values[node.name] = _node(node, Part(arrays, module_name(node.name)), given)
    return [values[name] for name in wanted]


def _term(term: Term, node: Node, nodes: Mapping[str, Node], values: Mapping[str, Maps]) -> Maps:
    value, source = values[term.node], nodes[term.node]
    before = node.left + term.offset - source.left
    after = node.right - term.offset - source.right
    if source.level == "frame" and (before or after):
        value = value.frames(before, -after or None)
    return value if term.scale == 1 else value.scaled(term.scale)


def _node(node: Node, part: Part, given: Maps) -> Maps:
    match operation := node.operation:
        case op.Identity():
            return given.computed() if given.addend else given
        case op.Activation(function):
            return given.activated(function.capitalize())
        case op.Dropout(proportion, mask):
            return given.scaled(1 - proportion) if mask == "per-value" else given
        case op.BatchNorm(target_rms, learnt):
            return _batch_norm(part, given, learnt).scaled(target_rms)
        case op.Conv2d():
            weight = part["weight"].transpose(0, 3, 2, 1)
            strides = operation.band_stride, operation.time_stride
            return given.in_bands(operation.input_channels).convolved(weight, None, strides)
        case op.Pooling(last_frame):
            start = max(-node.left, 0) // node.input_stride
            stop = (last_frame - node.left) // node.input_stride + 1
            return _pooling(operation, part, given.frames(start, stop))
    return _in_one_band(operation, part, given.flattened())


def _in_one_band(operation: op.Operation, part: Part, given: Maps) -> Maps:
    match operation:
        case op.Affine():
            return part.conv(given)
        case op.ScaleOffset():
            return given.scaled(part["scale"], part["offset"])
        case op.Conv1d(dilation=dilation):
            return _conv1d(part, given, dilation)
        case op.Res2(groups, _, dilation):
            *convolved, kept = given.split(groups)
            each = [partial(_res2_layer, part, number, dilation) for number in range(groups - 1)]
            return Maps.joined([*layers.res2(convolved, each), kept])
        case op.SqueezeExcite():
            return layers.squeeze_and_excite(given, (part / "squeeze").conv, (part / "excite").conv)
        case op.MeanNorm(variance=False):
            return layers.less(given, given.pooled())
        case op.MeanNorm():
            mean, variance = layers.moments(given)
            deviation = layers.apply("Sqrt", layers.apply("Add", variance, op.EPSILON))
            return layers.times(layers.less(given, mean), layers.apply("Reciprocal", deviation))
    raise NotImplementedError(f"it has a layer of the kind {type(operation).__name__}")


def _batch_norm(part: Part, given: Maps, learnt: bool) -> Maps:
    epsilon = op.EPSILON if learnt else op.KALDI_EPSILON
    scale, offset = batch_norm(part["running_mean"], part["running_var"], epsilon)
    if learnt:
        scale, offset = scale * part["scale"], offset * part["scale"] + part["offset"]
    if given.channels % len(scale):
        given = given.flattened()
    return given.scaled(*(np.resize(each, given.channels) for each in (scale, offset)))


def _conv1d(part: Part, given: Maps, dilation: int) -> Maps:
    taps = part["weight"].reshape(len(part["bias"]), -1, given.channels)
    return given.convolved(taps.transpose(0, 2, 1), part["bias"], dilation=dilation)


def _res2_layer(part: Part, number: int, dilation: int, given: Maps) -> Maps:
    convolved = _conv1d(part / "convolutions" / number, given, dilation).activated()
    return _batch_norm(part / "norms" / number, convolved, learnt=True)


def _pooling(operation: op.Pooling, part: Part, frames: Maps) -> Maps:
    if isinstance(operation, op.StatsPooling):
        return layers.statistics(frames, op.VARIANCE_FLOOR) if operation.stddev else frames.pooled()
    assert isinstance(operation, op.AttentivePooling)
    if operation.global_context:
        plain = layers.statistics(frames, op.VARIANCE_FLOOR)
        context = plain.convolved(part["context.weight"], part["hidden.bias"])
        hidden = layers.with_context(frames, part["hidden.weight"], context)
    else:
        hidden = (part / "hidden").conv(frames)
    scores = part["score.weight"].repeat(frames.channels // operation.heads, axis=0)
    return layers.attended_statistics(frames, hidden.activated("Tanh"), scores, op.VARIANCE_FLOOR)
