"""A random microphone for each chunk: a smooth curve added to its log filterbanks.

It lets a network use a voice's long-term spectrum without learning to recognise the recording.
"""

import math

import numpy as np
from numpy.typing import NDArray

# Keeps these draws apart from others of the same seed and step.
_STREAM = 2
_COSINES = 12
# Real responses are mostly tilt and broad humps, so finer ripples are weaker.
_FALL = 0.7
_LOG_POWER_PER_DECIBEL = math.log(10) / 10


def draw_colouring(
    decibels: float, seed: int, step: int, chunks: int, bins: int
) -> NDArray[np.float32]:
    """Return [chunks, bins]. `decibels` is the deviation of the gain and of the broadest cosine."""
    orders = np.arange(_COSINES + 1)[:, None]
    cosines = np.cos(np.pi * orders * (np.arange(bins) + 0.5) / bins) / orders.clip(1) ** _FALL
    weights = np.random.default_rng([_STREAM, step, seed]).standard_normal((chunks, len(orders)))
    # Not a matrix product: BLAS would start threads beside torch's.
    curves: NDArray[np.float64] = np.einsum("co,ob->cb", weights, cosines)
    return (curves * decibels * _LOG_POWER_PER_DECIBEL).astype(np.float32)
