"""Each operation in ONNX, as `xvecflow.network` evaluates it on a batch with no padding."""

import numpy as np
from numpy.typing import NDArray

from xvecflow.formats.arrays import Arrays
from xvecflow.formats.onnx_builder import OnnxBuilder
from xvecflow.models.xconfig import operations as op
from xvecflow.models.xconfig.interpreter.layers import (
    EPSILON,
    KALDI_EPSILON,
    MEAN_SQUARE_FLOOR,
)
from xvecflow.models.xconfig.interpreter.pooling import VARIANCE_FLOOR
from xvecflow.models.xconfig.nodes import Node

# Torch orders an LSTM's gates input, forget, cell, output; ONNX input, output, forget, cell.
_GATES = [0, 3, 1, 2]


def add_operation(add: OnnxBuilder, node: Node, weights: Arrays, x: str) -> str:
    """`x` is [batch, time, dim], or [batch, dim] after the pooling."""
    match node.operation:
        case op.Affine():
            return _linear(add, weights, x)
        case op.Activation(function):
            return add(function.capitalize(), x)
        case op.Dropout(proportion, "per-value"):
            return add("Mul", x, 1.0 - proportion)
        case op.Identity() | op.Dropout():
            return x
        case op.BatchNorm(target_rms):
            return _batch_norm(add, weights, x, node.dim, target_rms)
        case op.Renorm():
            return _renorm(add, node.operation, x)
        case op.ScaleOffset():
            return add("Add", add("Mul", x, weights["scale"]), weights["offset"])
        case op.StatsPooling(stddev=stddev):
            return add("Flatten", _statistics(add, x) if stddev else _mean(add, x))
        case op.AttentivePooling():
            return _attentive_pooling(add, node.operation, weights, x)
    return _across_frames(add, node, weights, x)


def _across_frames(add: OnnxBuilder, node: Node, weights: Arrays, x: str) -> str:
    match node.operation:
        case op.MeanNorm(variance):
            centred = add("Sub", x, _mean(add, x))
            if not variance:
                return centred
            spread = add("Add", _mean(add, add("Mul", centred, centred)), EPSILON)
            return add("Div", centred, add("Sqrt", spread))
        case op.SqueezeExcite():
            hidden = add("Relu", _linear(add, _of(weights, "squeeze"), _mean(add, x)))
            return add("Mul", x, add("Sigmoid", _linear(add, _of(weights, "excite"), hidden)))
        case op.Conv1d(kernel=kernel, dilation=dilation):
            return _conv1d(add, weights, x, kernel, dilation)
        case op.Res2():
            return _res2(add, node.operation, weights, x, node.dim)
        case op.Conv2d():
            return _conv2d(add, node.operation, weights, x)
        case op.Lstm():
            return _lstm(add, node.operation, weights, x)
        case op.SelfAttention(heads):
            return _self_attention(add, weights, x, node.dim, heads)
    raise TypeError(f"no ONNX nodes compute {node.operation}")


def _of(weights: Arrays, part: str) -> Arrays:
    prefix = f"{part}."
    return {k.removeprefix(prefix): each for k, each in weights.items() if k.startswith(prefix)}


def _linear(add: OnnxBuilder, weights: Arrays, x: str) -> str:
    product = add("MatMul", x, weights["weight"].T)
    return add("Add", product, weights["bias"]) if "bias" in weights else product


def _mean(add: OnnxBuilder, x: str) -> str:
    return add("ReduceMean", x, axes=[1])


def add_stddev(add: OnnxBuilder, variance: str) -> str:
    return add("Sqrt", add("Max", variance, VARIANCE_FLOOR))


def _statistics(add: OnnxBuilder, x: str) -> str:
    mean = _mean(add, x)
    centred = add("Sub", x, mean)
    return add.concat([mean, add_stddev(add, _mean(add, add("Mul", centred, centred)))])


def scale_and_offset(weights: Arrays, dim: int, rms: float) -> list[NDArray[np.float64]]:
    """Return what a batch norm comes to, for each of `dim` values."""
    epsilon = EPSILON if "scale" in weights else KALDI_EPSILON
    scale = weights.get("scale", 1) / np.sqrt(weights["running_var"].astype(np.float64) + epsilon)
    offset = weights.get("offset", 0) - scale * weights["running_mean"]
    return [np.tile(rms * each, dim // len(each)) for each in (scale, offset)]


def _batch_norm(add: OnnxBuilder, weights: Arrays, x: str, dim: int, rms: float = 1.0) -> str:
    scale, offset = scale_and_offset(weights, dim, rms)
    return add("Add", add("Mul", x, scale), offset)


def _renorm(add: OnnxBuilder, operation: op.Renorm, x: str) -> str:
    rms = float(operation.target_rms)
    mean_square = add("Div", add("ReduceMean", add("Mul", x, x), axes=[-1]), rms**2)
    divisor = add("Sqrt", add("Max", mean_square, MEAN_SQUARE_FLOOR))
    log_stddev = [add("Log", add("Mul", divisor, rms))] if operation.add_log_stddev else []
    return add.concat([add("Div", x, divisor), *log_stddev])


def _attentive_pooling(
    add: OnnxBuilder, operation: op.AttentivePooling, weights: Arrays, x: str
) -> str:
    hidden = _linear(add, _of(weights, "hidden"), x)
    if operation.global_context:
        hidden = add("Add", hidden, _linear(add, _of(weights, "context"), _statistics(add, x)))
    scores = _linear(add, _of(weights, "score"), add("Tanh", hidden))
    shares = add("Unsqueeze", add("Softmax", scores, axis=1), [3])
    by_head = add("Reshape", x, [0, 0, operation.heads, -1])
    mean = add("ReduceSum", add("Mul", shares, by_head), [1])
    centred = add("Sub", by_head, mean)
    variance = add("ReduceSum", add("Mul", shares, add("Mul", centred, centred)), [1])
    return add.concat([add("Flatten", mean), add_stddev(add, add("Flatten", variance))])


def _conv1d(add: OnnxBuilder, weights: Arrays, x: str, kernel: int, dilation: int) -> str:
    if kernel == 1:
        return _linear(add, weights, x)
    bias, reach = weights["bias"], kernel // 2 * dilation
    filters = weights["weight"].reshape(len(bias), kernel, -1).transpose(0, 2, 1)
    turned = add("Transpose", x, perm=[0, 2, 1])
    result = add("Conv", turned, filters, bias, dilations=[dilation], pads=[reach, reach])
    return add("Transpose", result, perm=[0, 2, 1])


def _res2(add: OnnxBuilder, operation: op.Res2, weights: Arrays, x: str, dim: int) -> str:
    width, shape = dim // operation.groups, (operation.kernel, operation.dilation)
    results: list[str] = []
    for number in range(operation.groups - 1):
        group = add.slice(x, 2, number * width, (number + 1) * width)
        total = add("Add", group, results[-1]) if results else group
        hidden = add("Relu", _conv1d(add, _of(weights, f"convolutions.{number}"), total, *shape))
        results.append(_batch_norm(add, _of(weights, f"norms.{number}"), hidden, width))
    return add.concat([*results, add.slice(x, 2, dim - width, None)])


def _conv2d(add: OnnxBuilder, operation: op.Conv2d, weights: Arrays, x: str) -> str:
    bands = add("Reshape", x, [0, 0, -1, operation.input_channels])
    result = add(
        "Conv",
        add("Transpose", bands, perm=[0, 3, 1, 2]),
        weights["weight"].transpose(0, 3, 1, 2),
        strides=[operation.time_stride, operation.band_stride],
        pads=[operation.kernel // 2] * 4,
    )
    return add("Reshape", add("Transpose", result, perm=[0, 2, 3, 1]), [0, 0, -1])


def _lstm(add: OnnxBuilder, operation: op.Lstm, weights: Arrays, x: str) -> str:
    sides, cells = ["forwards", "backwards"][: operation.directions], operation.cell_dim
    rows = np.arange(4 * cells).reshape(4, cells)[_GATES].ravel()
    given, recurrent, *biases = (
        np.stack([weights[f"{side}.{key}_l0"][rows] for side in sides])
        for key in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    result = add(
        "LSTM",
        add("Transpose", x, perm=[1, 0, 2]),
        given,
        recurrent,
        np.hstack(biases),
        hidden_size=cells,
        direction="bidirectional" if len(sides) == 2 else "forward",
    )
    return add("Reshape", add("Transpose", result, perm=[2, 0, 1, 3]), [0, 0, -1])


def _self_attention(add: OnnxBuilder, weights: Arrays, x: str, dim: int, heads: int) -> str:
    projected = _linear(add, _of(weights, "project"), x)

    def by_head(third: int, order: list[int]) -> str:
        part = add.slice(projected, 2, third * dim, (third + 1) * dim)
        return add("Transpose", add("Reshape", part, [0, 0, heads, -1]), perm=order)

    query = add("Mul", by_head(0, [0, 2, 1, 3]), (heads / dim) ** 0.5)
    shares = add("Softmax", add("MatMul", query, by_head(1, [0, 2, 3, 1])), axis=-1)
    attended = add("Transpose", add("MatMul", shares, by_head(2, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    return _linear(add, _of(weights, "combine"), add("Reshape", attended, [0, 0, -1]))
