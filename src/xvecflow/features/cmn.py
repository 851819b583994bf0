"""Kaldi's `apply-cmvn-sliding --center=true`, followed by `select-voiced-frames`."""

import numpy as np
from numpy.typing import NDArray

from xvecflow.arrays import Float32s

_BLOCK_FRAMES = 8192


def normalise_and_select(
    values: Float32s, window: int, keep: NDArray[np.bool_], level_only: bool = False
) -> Float32s:
    """Subtract the sliding mean of all frames, and return the frames to keep.

    With `level_only`, that is one mean for all bins, so the shape of the spectrum remains.
    The result overwrites `values`, so that a long recording is held only once.
    """
    step = max(_BLOCK_FRAMES, window)
    # A block's windows reach into the block before it, so each block is written one iteration late.
    waiting, written = values[:0], 0
    for first in range(0, len(values), step):
        rows = first + np.flatnonzero(keep[first : first + step])
        block = values.take(rows, axis=0)
        if window and len(rows):
            means = _sliding_means(values, rows, min(window, len(values)))
            block -= means.mean(axis=1, keepdims=True) if level_only else means
        values[written : written + len(waiting)] = waiting
        waiting, written = block, written + len(waiting)
    values[written : written + len(waiting)] = waiting
    return values[: written + len(waiting)]


def _sliding_means(values: Float32s, rows: NDArray[np.intp], window: int) -> Float32s:
    # Near the ends the window keeps its size and stops sliding.
    starts = np.minimum(np.maximum(rows - window // 2, 0), len(values) - window)
    covered = values[starts[0] : starts[-1] + window]
    sums = np.zeros((len(covered) + 1, values.shape[1]))
    sums[1:] = covered
    np.cumsum(sums, axis=0, out=sums)
    each = ((sums[window:] - sums[:-window]) / window).astype(np.float32)
    means: Float32s = each.take(starts - starts[0], axis=0)
    return means
