"""Products in 8-bit integers, by onnxruntime's quantised operators."""

import math

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s
from xvecflow.models.runtime.graph import Graph

_LARGEST_WEIGHT = 127
# AVX2 adds the products of each two neighbouring weights in 16 bits. With this limit on the sum of
# the two, it can overflow only if both inputs are in the top fifth of their range.
_LARGEST_PAIR = 160


def weight_steps(matrix: Float32s) -> Float32s:
    """Return what one level stands for, in each column of an [inputs, outputs] matrix."""
    pairs = np.add.reduceat(matrix, np.arange(0, len(matrix), 2))
    steps: Float32s = np.maximum(
        np.abs(matrix).max(axis=0) / _LARGEST_WEIGHT, np.abs(pairs).max(axis=0) / _LARGEST_PAIR
    )
    return steps.clip(min=1e-20)


def rounded(
    matrix: Float32s, steps: Float32s, typical: Float32s
) -> tuple[NDArray[np.int8], Float32s]:
    """Return the levels, and what rounding takes from the product of a `typical` input.

    That error is the same in every frame, so pooling does not average it out. It goes in the bias.
    """
    exact = matrix / steps
    levels = np.rint(exact)
    return levels.astype(np.int8), typical @ (exact - levels) * steps


def mean_after_relu(mean: Float32s, deviation: Float32s) -> Float32s:
    """Approximate it for a normal distribution. It is exact at a mean of zero."""
    size: Float32s = np.hypot(mean, deviation * math.sqrt(2 / math.pi))
    return (mean + size) / 2


def multiply(graph: Graph, rows: str, matrix: Float32s, bias: Float32s, typical: Float32s) -> str:
    """Multiply [frames, inputs] floats, which are quantised by their own range, by a matrix."""
    steps = weight_steps(matrix)
    levels, lost = rounded(matrix, steps, typical)
    weights = graph.constant(levels, np.int8), graph.constant(steps), ""
    return graph.add(
        "com.microsoft.DynamicQuantizeMatMul", rows, *weights, graph.constant(bias + lost)
    )
