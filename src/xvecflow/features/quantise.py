"""One byte a value: 256 even steps between each column's extremes, per utterance."""

import numpy as np
from numpy.typing import NDArray

_ABREAST = 16


def quantise(values: NDArray[np.float32]) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Return the bytes, and the scale: a row of lowest values above a row of steps."""
    low, high = _extremes(values)
    step = (high - low) / np.float32(255)
    levels = values - low
    levels /= np.where(step > 0, step, np.float32(1))
    return np.rint(levels, out=levels).astype(np.uint8), np.stack([low, step])


def _extremes(values: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    # numpy is slow down narrow columns, so rows are first laid side by side.
    dim, whole = values.shape[1], len(values) // _ABREAST * _ABREAST
    if whole:
        wide = values[:whole].reshape(-1, _ABREAST * dim)
        folded = (each.reshape(-1, dim) for each in (wide.min(axis=0), wide.max(axis=0)))
        values = np.concatenate([*folded, values[whole:]])
    return values.min(axis=0), values.max(axis=0)


def expand(levels: NDArray[np.uint8], scale: NDArray[np.float32]) -> NDArray[np.float32]:
    values: NDArray[np.float32] = levels * scale[1]
    values += scale[0]
    return values
